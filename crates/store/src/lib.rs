//! The log and its blobs.
