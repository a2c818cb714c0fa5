//! Internal to tightfit: the instruction set and its interpreter.
