//! `outboard.yaml`: reading, layering and trust.

mod error;
mod home;
mod resolved;

pub use error::Error;
pub use home::{Env, Home};
pub use resolved::{
    Backend, Cache, Config, Flags, Limits, Price, ProxyConfig, SandboxConfig, SecretConfig,
    SecretSource, Volume,
};
