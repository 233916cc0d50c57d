//! The keys that take more than a line to read.

mod modules;
mod permissions;
mod sandbox;
mod servers;
mod setup;

use outboard_core::memory::Access;
pub use permissions::*;
pub use sandbox::*;
pub use servers::*;
pub use setup::*;

use crate::error::{nearest, shown};
use crate::keys::{self, Field};
use crate::layer::{Layer, Outcome, check_keys};
use crate::yaml::Node;
use crate::{Price, SecretConfig, SecretSource, units};

/// Refuses a switch that is not at the one value that this release has.
pub fn only(node: &Node, value: bool, feature: &str) -> Outcome {
    if node.parse(units::switch)? == value {
        return Ok(());
    }
    Err(node.problem(format!("this release does not have {feature}; remove the key")))
}

pub fn word(text: &str) -> Result<String, String> {
    match text {
        "" => Err("a value is missing".to_owned()),
        _ if text.contains(char::is_control) => Err("write each value on one line".to_owned()),
        _ => Ok(text.to_owned()),
    }
}

pub fn variable(name: &str) -> Result<String, String> {
    let valid = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    match valid && name.starts_with(|c: char| !c.is_ascii_digit()) {
        true => Ok(name.to_owned()),
        false => {
            Err("a variable's name is letters, digits and `_`, with no digit first".to_owned())
        }
    }
}

pub fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let names = || choices.iter().map(|(name, _)| *name);
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    found.map(|(_, value)| *value).ok_or_else(|| match nearest(text, names()) {
        Some(near) => format!("{} is not known; did you mean `{near}`?", shown(text)),
        None => format!("{} is not one of {}", shown(text), names().collect::<Vec<_>>().join(", ")),
    })
}

pub fn check_fields(node: &Node, fields: &[Field]) -> Outcome {
    check_keys(node, fields.iter().map(|(name, ..)| *name))
}

/// Reads each entry of a map whose names the user chooses.
fn each_named(
    layer: &mut Layer,
    node: &Node,
    read: impl Fn(&mut Layer, &str, &Node) -> Outcome,
) -> Outcome {
    for entry in node.entries()? {
        layer.within(&entry.name, |layer| read(layer, entry.name.trim(), &entry.node))?;
    }
    Ok(())
}

/// A model is where the user's code and money go, so only a trusted file chooses it.
pub fn model(layer: &mut Layer, node: &Node) -> Outcome {
    let name = node.parse(|name| match name.strip_prefix("scripted/") {
        Some(file) => layer.locate(file).map(|path| format!("scripted/{}", path.display())),
        None => word(name),
    })?;
    layer.set(node, Some(name), |draft| &mut draft.config.model)
}

pub fn models(layer: &mut Layer, node: &Node) -> Outcome {
    let names: Vec<String> = node.parse_each(|name| match name.split_once('/') {
        Some(("anthropic" | "openai", id)) if !id.trim_end_matches('*').contains('*') => word(name),
        _ => Err("write anthropic/ID or openai/ID, with `*` only at the end".to_owned()),
    })?;
    let only_narrows = names.iter().all(|name| layer.draft.config.check_model(name).is_ok());
    layer.set_if(node, Some(names), |draft| &mut draft.config.models, |_, _| only_narrows)
}

pub fn profiles(layer: &mut Layer, node: &Node) -> Outcome {
    each_named(layer, node, |layer, name, profile| {
        if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c)) {
            return Err(profile.problem("a profile's name is letters, digits, `-`, `_` and `.`"));
        }
        try_profile(layer, profile)?;
        if layer.permits(profile, false) {
            layer.draft.profiles.push((name.to_owned(), layer.path.to_owned(), profile.clone()));
        }
        Ok(())
    })
}

/// A trial, so that a mistake is found, and its paths pinned, with the rest of this file.
fn try_profile(layer: &mut Layer, profile: &Node) -> Outcome {
    let (sandbox, package_hosts) = (layer.draft.config.sandbox.clone(), layer.draft.package_hosts);
    let withheld = layer.withheld.len();
    layer.section(keys::PROFILE, profile)?;
    layer.withheld.truncate(withheld);
    (layer.draft.config.sandbox, layer.draft.package_hosts) = (sandbox, package_hosts);
    Ok(())
}

pub fn secrets(layer: &mut Layer, node: &Node) -> Outcome {
    each_named(layer, node, |layer, name, secret| {
        // This message and the next never repeat what was typed: it may be the secret itself.
        let form = || secret.problem("write `{ from_env: NAME, hosts: [HOST] }`, or use from_file");
        secret.entries().map_err(|_| form())?;
        check_fields(secret, keys::SECRET)?;
        let name = variable(name).map_err(|message| secret.problem(message))?;
        let source = match (secret.get("from_env"), secret.get("from_file")) {
            (Some(from), None) => {
                SecretSource::Env(from.parse(|name| variable(name.trim_matches(['$', '{', '}'])))?)
            }
            (None, Some(from)) => SecretSource::File(from.parse(|text| layer.locate(text))?),
            _ => return Err(form()),
        };
        let hosts: Vec<_> = secret.get("hosts").ok_or_else(form)?.parse_each(str::parse)?;
        if hosts.is_empty() {
            return Err(form());
        }
        if let SecretSource::File(path) = &source
            && layer.trusted
            && path.starts_with(layer.context.project_root)
        {
            // One that is missing is reported when its value is needed.
            layer.pin_place(path).ok();
        }
        let value = SecretConfig { source, hosts };
        if layer.permits(secret, layer.draft.config.secrets.get(&name) == Some(&value)) {
            layer.draft.config.secrets.insert(name, value);
        }
        Ok(())
    })
}

/// A low price would stretch the budget, so only a trusted file sets one.
pub fn prices(layer: &mut Layer, node: &Node) -> Outcome {
    each_named(layer, node, |layer, model, fields| {
        check_fields(fields, keys::PRICE)?;
        let read = |name| fields.get(name).map(|node| node.parse(units::money)).transpose();
        let (Some(input), Some(output)) = (read("input")?, read("output")?) else {
            return Err(fields.problem("give both prices, as in `{ input: $3, output: $15 }`"));
        };
        let cache_read = read("cache_read")?.unwrap_or(input);
        let cache_write = read("cache_write")?.unwrap_or(input);
        let price = Price { input, output, cache_read, cache_write };
        if layer.permits(fields, layer.draft.config.prices.get(model) == Some(&price)) {
            layer.draft.config.prices.insert(model.to_owned(), price);
        }
        Ok(())
    })
}

pub fn access(text: &str) -> Result<Access, String> {
    use Access::{Off, ReadOnly, ReadWrite, Review};
    choice(text, &[("rw", ReadWrite), ("review", Review), ("ro", ReadOnly), ("off", Off)])
}

pub fn store_name(text: &str) -> Result<String, String> {
    const MAX_BYTES: usize = 400;
    match text.len() {
        ..=MAX_BYTES => word(text),
        _ => Err(format!("a name has at most {MAX_BYTES} bytes")),
    }
}

pub fn proxy_url(text: &str) -> Result<String, String> {
    let text = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    match url::Url::parse(&text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(text),
        _ => Err("write an HTTP proxy's address, as in http://proxy.example.com:3128".to_owned()),
    }
}
