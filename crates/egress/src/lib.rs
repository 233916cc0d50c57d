//! The proxy that is the only way out of a sandbox.
//!
//! It listens on nothing: it is handed the byte streams that a guest relays. Each destination
//! becomes a `Route` (judged, admitted, resolved, checked), and only a route can dial. Requests
//! are then forwarded one by one (`conversation`), or bytes are passed on unread (`tunnel`).

mod admit;
mod body;
mod conversation;
mod environment;
mod error;
mod fetch;
mod forward;
pub mod hop;
pub mod limits;
mod network;
mod origin;
mod proxy;
mod reply;
mod route;
mod secret;
mod stream;
mod throttle;
mod tls;
mod tunnel;
mod upstream;

pub use admit::{Access, Admit, Ticket};
pub use environment::Inside;
pub use error::{Error, FetchError};
pub use fetch::Page;
pub use network::{Network, SystemNetwork};
pub use proxy::{Options, Proxy};
pub use secret::Secret;
