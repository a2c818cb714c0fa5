//! Train and run neural networks in the memory you have.
