//! The first process of every sandbox.
