//! Content-addressed trees, working copies, diff and apply.
