//! `${NAME}` in a server's config, and keeping what it stood for out of the log.

use std::collections::BTreeMap;

use outboard_config::{Config, WebConfig};
use outboard_core::redact::{MASK, Secret};
use outboard_functions::Web;
use outboard_policy::rules::fetched_endpoint;
use serde_json::{Value, json};

use crate::native::read_secret;

/// A variable or a header with one of these in its name is taken to hold a credential.
const TELLTALES: [&str; 8] = ["AUTH", "COOKIE", "CRED", "KEY", "PASS", "SECRET", "TOKEN", "_PAT"];

/// The credentials that one server was given.
#[derive(Default)]
pub struct Credentials {
    masked: Vec<Secret>,
    /// Also true for those that are too short to mask.
    has_any: bool,
    /// The entries of `secrets` whose real value was used.
    named: Vec<String>,
}

fn is_telltale(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    TELLTALES.iter().any(|word| name.contains(word)) && !name.ends_with("PATH")
}

impl Credentials {
    /// Fills in `${NAME}` and `${NAME:-default}`: from `placeholders`, else from `secrets`, else
    /// from Outboard's environment. `key` is the header or the variable that the text is for.
    pub fn expand(
        &mut self,
        key: &str,
        template: &str,
        config: &Config,
        placeholders: &BTreeMap<String, String>,
    ) -> Result<String, String> {
        let (mut text, mut rest) = (String::new(), template);
        while let Some((before, after)) = rest.split_once("${")
            && let Some((inside, after)) = after.split_once('}')
        {
            let (name, default) =
                inside.split_once(":-").map_or((inside, None), |(a, b)| (a, Some(b)));
            let value = match (placeholders.get(name), config.secrets.get(name)) {
                (Some(placeholder), _) => Some(placeholder.clone()),
                (None, Some(secret)) => {
                    self.named.push(name.to_owned());
                    Some(self.keep(read_secret(name, secret).map_err(|it| it.to_string())?.value))
                }
                (None, None) => match std::env::var(name).ok().filter(|it| !it.is_empty()) {
                    Some(value) if is_telltale(name) || is_telltale(key) => Some(self.keep(value)),
                    other => other,
                },
            };
            let unset =
                || format!("the variable {name:?} is not set; set it, or list it under `secrets`");
            text.extend([before, value.as_deref().or(default).ok_or_else(unset)?]);
            rest = after;
        }
        if text.is_empty() && is_telltale(key) {
            // Written out in the config, perhaps after a word such as `Bearer`.
            self.keep(rest.split_whitespace().last().unwrap_or_default().to_owned());
        }
        Ok(text + rest)
    }

    /// The address and its headers, filled in. A secret goes to its own hosts only.
    pub fn web(&mut self, web: &WebConfig, config: &Config) -> Result<Web, String> {
        let mut expand = |key: &str, text: &str| self.expand(key, text, config, &BTreeMap::new());
        let url = expand("", &web.url)?;
        let headers =
            web.headers.iter().map(|(name, text)| Ok((name.clone(), expand(name, text)?)));
        let headers: Vec<_> = headers.collect::<Result<_, String>>()?;
        let to = fetched_endpoint(&json!({ "url": url }));
        let is_for_it = |name: &String| {
            to.as_ref().is_some_and(|to| config.secrets[name].hosts.iter().any(|it| it.matches(to)))
        };
        match self.named.iter().find(|name| !is_for_it(name)) {
            Some(name) => Err(format!("its host is not among secrets.{name}.hosts; add it there")),
            None => Web::new(&url, &headers, self.has_any, &config.proxy),
        }
    }

    /// The first of `secrets` whose real value was used.
    pub fn first_named(&self) -> Option<&str> {
        self.named.first().map(String::as_str)
    }

    pub fn mask(&self, text: &str) -> String {
        self.masked.iter().fold(text.to_owned(), |text, secret| secret.mask(&text))
    }

    pub fn mask_value(&self, value: Value) -> Value {
        self.masked.iter().fold(value, |value, secret| match secret.scrub(&value) {
            Ok(masked) => masked.unwrap_or(value),
            Err(_) => MASK.into(),
        })
    }

    fn keep(&mut self, value: String) -> String {
        self.has_any = true;
        self.masked.extend(Secret::new(&value));
        value
    }
}
