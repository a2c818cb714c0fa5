//! Internal to tightfit: operators, gradients, losses and optimizers.
