//! One entry of `allowed_hosts`, written as a string or as a map.

use std::fmt;
use std::str::FromStr;

use serde::de::value::MapAccessDeserializer;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{HostPattern, ParseError, path};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostRule {
    pub host: HostPattern,
    /// Empty: any.
    pub methods: Vec<String>,
    /// Globs, where `*` stays within a segment and `**` does not. Empty: any.
    pub paths: Vec<String>,
}

impl HostRule {
    /// Checks methods and paths, and puts methods in upper case.
    pub fn new(
        host: HostPattern,
        mut methods: Vec<String>,
        paths: Vec<String>,
    ) -> Result<Self, ParseError> {
        for method in &mut methods {
            if method.is_empty() || !method.bytes().all(|b| b.is_ascii_alphabetic() || b == b'-') {
                return Err(ParseError::new(method, "a method", "list them, as in [GET, HEAD]"));
            }
            method.make_ascii_uppercase();
        }
        match paths.iter().find(|path| !path.starts_with('/') || path.contains(['?', '#'])) {
            Some(path) => {
                Err(ParseError::new(path, "a path", "start with / and leave out the query"))
            }
            None => Ok(HostRule { host, methods, paths }),
        }
    }

    pub fn is_unrestricted(&self) -> bool {
        self.methods.is_empty() && self.paths.is_empty()
    }

    /// Whether this entry surely grants all that `other` does.
    pub fn covers(&self, other: &HostRule) -> bool {
        self.host.covers(&other.host) && self.covers_requests(other)
    }

    pub(super) fn covers_requests(&self, other: &HostRule) -> bool {
        let within = |ours: &[String], theirs: &[String]| {
            ours.is_empty() || !theirs.is_empty() && theirs.iter().all(|item| ours.contains(item))
        };
        within(&self.methods, &other.methods) && within(&self.paths, &other.paths)
    }

    pub(super) fn allows(&self, method: &str, path: &str) -> bool {
        // To a server `GeT` is another method, and some take any that they do not know for a POST.
        let by_method = self.methods.iter().any(|ours| ours == method);
        let by_path = || path::is_plain(path) && self.paths.iter().any(|p| path::matches(p, path));
        (self.methods.is_empty() || by_method) && (self.paths.is_empty() || by_path())
    }
}

impl From<HostPattern> for HostRule {
    fn from(host: HostPattern) -> Self {
        HostRule { host, methods: Vec::new(), paths: Vec::new() }
    }
}

impl FromStr for HostRule {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        text.parse::<HostPattern>().map(HostRule::from)
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.host)?;
        for list in [&self.methods, &self.paths] {
            if !list.is_empty() {
                write!(f, " [{}]", list.join(" "))?;
            }
        }
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Map {
    host: HostPattern,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    methods: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    paths: Vec<String>,
}

impl Serialize for HostRule {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.is_unrestricted() {
            return self.host.serialize(serializer);
        }
        let HostRule { host, methods, paths } = self.clone();
        Map { host, methods, paths }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for HostRule {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(StringOrMap)
    }
}

/// An untagged enum would do, but for losing the message that says what is wrong.
struct StringOrMap;

impl<'de> de::Visitor<'de> for StringOrMap {
    type Value = HostRule;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a host, or a map with host, methods and paths")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<HostRule, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<HostRule, A::Error> {
        let Map { host, methods, paths } = Map::deserialize(MapAccessDeserializer::new(map))?;
        HostRule::new(host, methods, paths).map_err(de::Error::custom)
    }
}
