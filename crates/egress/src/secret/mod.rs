//! Placeholders become real values on the way out, and real values placeholders on the way back.

mod forms;
mod mask;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, OnceLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::{AUTHORIZATION, HOST, HeaderMap, HeaderValue};
use outboard_policy::net::{Endpoint, HostPattern};
use percent_encoding::utf8_percent_encode;
use ring::digest::{SHA256, digest};

use crate::error::Error;
use crate::limits::{MAX_SECRET_BYTES, MIN_SECRET_BYTES};
pub use mask::{Mask, MaskedStream, Swap};

/// Where a secret goes when its host names no port.
pub const DEFAULT_PORT: u16 = 443;

#[derive(Clone)]
pub struct Secret {
    pub name: String,
    pub value: String,
    pub hosts: Vec<HostPattern>,
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct("Secret");
        shown.field("name", &self.name).field("hosts", &self.hosts).finish_non_exhaustive()
    }
}

#[derive(Clone)]
pub struct Held {
    pub secret: Secret,
    /// Says nothing about the value, not even its length, and so outlives a rotation.
    pub placeholder: String,
    /// If not, it is only masked.
    usable: bool,
}

impl Held {
    fn new(mut secret: Secret, seed: u64) -> Result<Self, Error> {
        // A value read from a file usually ends in a newline.
        secret.value = secret.value.trim().to_owned();
        let fits = (MIN_SECRET_BYTES..=MAX_SECRET_BYTES).contains(&secret.value.len());
        if !fits || secret.value.contains(char::is_control) {
            return Err(Error::Secret(secret.name));
        }
        let hash = digest(&SHA256, format!("{seed}:{}", secret.name).as_bytes());
        let tag: String = hash.as_ref()[..12].iter().map(|byte| format!("{byte:02x}")).collect();
        Ok(Held { secret, placeholder: format!("outboard_secret_{tag}"), usable: true })
    }

    fn is_for(&self, to: &Endpoint) -> bool {
        let mut hosts = self.secret.hosts.iter();
        self.usable
            && hosts.any(|host| host.matches(to) && host.port().unwrap_or(DEFAULT_PORT) == to.port)
    }
}

pub struct Secrets {
    pub held: Vec<Held>,
    mask: OnceLock<Result<Arc<Mask>, Error>>,
}

impl Secrets {
    pub fn new(secrets: Vec<Secret>, seed: u64) -> Result<Self, Error> {
        let held = secrets.into_iter().map(|secret| Held::new(secret, seed));
        Ok(Secrets { held: held.collect::<Result<_, _>>()?, mask: OnceLock::new() })
    }

    pub fn only(&self, names: &BTreeSet<String>) -> Secrets {
        let narrowed = |held: &Held| Held {
            usable: held.usable && names.contains(&held.secret.name),
            ..held.clone()
        };
        Secrets { held: self.held.iter().map(narrowed).collect(), mask: self.mask.clone() }
    }

    pub fn usable(&self) -> impl Iterator<Item = &Held> {
        self.held.iter().filter(|held| held.usable)
    }

    pub fn any_for(&self, to: &Endpoint) -> bool {
        self.held.iter().any(|held| held.is_for(to))
    }

    /// Masks every secret.
    pub fn mask(&self) -> Result<Arc<Mask>, Error> {
        self.mask.get_or_init(|| self.mask_with(None)).clone()
    }

    /// Masks every secret, and also undoes `extra`.
    pub fn mask_with(&self, extra: Option<Swap>) -> Result<Arc<Mask>, Error> {
        let forms = |held: &Held| forms::swaps(&held.secret.value, &held.placeholder);
        Mask::new(self.held.iter().flat_map(forms).chain(extra).collect()).map(Arc::new)
    }

    /// Header names arrive in lower case, where the mask would not know a value.
    pub fn is_in_name(&self, name: &str) -> bool {
        let mut values = self.held.iter().map(|held| &held.secret.value);
        values.any(|value| value.len() <= name.len() && name.contains(&value.to_ascii_lowercase()))
    }

    pub fn reveal_in_query(&self, to: &Endpoint, query: &str) -> String {
        self.held.iter().filter(|held| held.is_for(to)).fold(query.to_owned(), |query, held| {
            let value = utf8_percent_encode(&held.secret.value, forms::RESERVED).to_string();
            query.replace(&held.placeholder, &value)
        })
    }

    /// Returns the swap that undoes a change to Basic credentials, if there was one.
    pub fn reveal_in_headers(&self, to: &Endpoint, headers: &mut HeaderMap) -> Option<Swap> {
        let mut undo = None;
        for (name, value) in headers.iter_mut().filter(|(name, _)| *name != HOST) {
            let Ok(text) = str::from_utf8(value.as_bytes()) else { continue };
            let revealed = match basic_credentials(text).filter(|_| name == AUTHORIZATION) {
                Some((encoded, pair)) => self.reveal(to, &pair).map(|pair| {
                    let real = BASE64_STANDARD.encode(pair);
                    undo = Some(Swap::new(&real, encoded));
                    format!("Basic {real}")
                }),
                None => self.reveal(to, text),
            };
            // No secret holds a control character, so the value is still a valid one.
            if let Some(Ok(revealed)) = revealed.map(HeaderValue::try_from) {
                *value = revealed;
            }
        }
        undo
    }

    fn reveal(&self, to: &Endpoint, text: &str) -> Option<String> {
        let present = |held: &&Held| text.contains(&held.placeholder) && held.is_for(to);
        self.held.iter().filter(present).fold(None, |done: Option<String>, held| {
            Some(done.as_deref().unwrap_or(text).replace(&held.placeholder, &held.secret.value))
        })
    }
}

/// The credentials of a Basic header, as sent and decoded.
fn basic_credentials(header: &str) -> Option<(&str, String)> {
    let (scheme, encoded) = header.split_once(' ')?;
    let encoded = Some(encoded.trim()).filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    Some((encoded, String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?))
}
