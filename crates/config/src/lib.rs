//! `outboard.yaml`: reading, layering and trust.
//!
//! A file becomes a tree of nodes that know their lines (`yaml`). One table (`keys`) says what each
//! key means, how it may narrow, and how it appears in the JSON Schema. `load` lays the files over
//! each other with that table.

pub mod backend;
mod claude;
pub mod desktop;
mod error;
mod hide;
mod home;
mod hosted;
mod init;
mod keys;
mod known_tools;
pub mod kubernetes;
mod layer;
mod load;
mod mcp_json;
mod narrow;
mod registries;
mod resolved;
mod save;
mod schema;
mod servers;
mod settings;
mod source;
mod text;
mod trust;
mod units;
mod unreachable;
mod volume;
mod yaml;

pub use backend::Backend;
pub use error::Error;
pub use home::{Env, Home};
pub use hosted::{Policy, load_hosted, package_hosts};
pub use init::{Initial, init};
pub use known_tools::changed_tools;
pub use load::{Loaded, load, load_with_env, load_with_settings};
pub use narrow::narrow;
pub use resolved::{
    Accel, Cache, Config, Flags, Limits, MemoryConfig, Price, ProxyConfig, SandboxConfig,
    SecretConfig, SecretSource, SecretValue, Setup, Volume,
};
pub use save::save_allowed_host;
pub use schema::json_schema;
pub use servers::{
    EndpointConfig, ModuleCall, ModuleConfig, ProgramConfig, ServerConfig, ServerKind, WebConfig,
};
pub use source::{FILE_NAME, PROJECT_FILES};
pub use text::{MAX_FILE_BYTES, decode_text, read_text};
pub use trust::{Trusted, trust};
pub use units::{count as parse_count, duration as parse_duration, size as parse_size};
