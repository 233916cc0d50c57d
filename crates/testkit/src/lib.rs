//! Stand-ins and helpers for Outboard's tests.

pub mod engine;
pub mod oci;
pub mod postgres;
pub mod provider;
pub mod s3;
pub mod web;
