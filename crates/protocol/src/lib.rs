//! The bodies and answers of a server's own routes, for the server, its client and the OpenAPI
//! document alike.

pub mod console;
pub mod laptop;
pub mod memory;
pub mod parcel;
pub mod sessions;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// In a schema: a part of the log's own format, which grows with each release.
type Object = serde_json::Map<String, serde_json::Value>;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}List")]
pub struct Page<T> {
    pub data: Vec<T>,
    /// Give it as `page` to get what follows. Null at the end.
    pub next_page: Option<String>,
}
