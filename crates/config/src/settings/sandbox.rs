//! The keys under `sandbox`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use outboard_policy::net::HostRule;

use super::{check_fields, choice, variable, word};
use crate::error::{Problem, nearest, shown};
use crate::home::absolute;
use crate::layer::{Layer, Outcome, optional};
use crate::yaml::{Node, Value};
use crate::{Backend, Cache, Volume, keys, text, units, volume};

const MAX_PARALLEL: u64 = 4096;
/// The most that a model may ask for where no `timeout` is set. A longer one widens.
const UNSET_TIMEOUT: Duration = Duration::from_mins(10);

pub fn timeout(layer: &mut Layer, node: &Node) -> Outcome {
    let narrower = |new: &Option<Duration>, old: &Option<Duration>| match new {
        Some(new) => *new <= old.unwrap_or(UNSET_TIMEOUT),
        None => old.is_none(),
    };
    layer.set_if(
        node,
        optional(node, units::duration)?,
        |d| &mut d.config.sandbox.timeout,
        narrower,
    )
}

/// It becomes an argument of `ssh`, which may put its parts into a proxy's shell command.
pub fn ssh_host(text: &str) -> Result<String, String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-+@:[]%".contains(c);
    let is_part = |part: &str| !part.is_empty() && !part.starts_with('-');
    let name = text.strip_prefix("ssh://").unwrap_or(text);
    match name.chars().all(is_plain) && name.split('@').all(is_part) {
        true => Ok(text.to_owned()),
        false => {
            Err("write an alias from your ssh config, or USER@HOST:PORT; options go in that config"
                .to_owned())
        }
    }
}

/// Any file may lower it, but only a trusted one has ignored files sent to another machine.
pub fn ignored_limit(layer: &mut Layer, node: &Node) -> Outcome {
    layer.draft.config.sandbox.sends_ignored |= layer.trusted;
    layer.lower(node, units::size, |d| &mut d.config.sandbox.ignored_limit)
}

pub fn backend(text: &str) -> Result<Backend, String> {
    choice(text, &Backend::ALL.iter().map(|it| (it.name(), *it)).collect::<Vec<_>>())
}

pub fn accel(text: &str) -> Result<crate::Accel, String> {
    choice(text, &[("kvm", crate::Accel::Kvm), ("emulated", crate::Accel::Emulated)])
}

pub fn parallelism(text: &str) -> Result<usize, String> {
    match units::count(text)? {
        count @ ..=MAX_PARALLEL => Ok(count as usize),
        _ => Err(format!("the most is {MAX_PARALLEL}")),
    }
}

pub fn drop_capabilities(_: &mut Layer, node: &Node) -> Outcome {
    let names: Vec<String> = node.parse_each(word)?;
    match names.iter().any(|name| name.eq_ignore_ascii_case("all")) {
        true => Ok(()),
        false => Err(node.problem("this release always drops every capability; write ALL")),
    }
}

/// A time zone grants nothing, so any file may choose it.
pub fn timezone(layer: &mut Layer, node: &Node) -> Outcome {
    let database = absolute(layer.context.env, "TZDIR").unwrap_or("/usr/share/zoneinfo".into());
    layer.draft.config.sandbox.timezone = Some(node.parse(|name| zone(name, &database))?);
    Ok(())
}

fn zone(name: &str, database: &Path) -> Result<String, String> {
    if name.eq_ignore_ascii_case("UTC") {
        return Ok("UTC".to_owned());
    }
    let is_zone = || text::read_bytes(&database.join(name)).ok().flatten();
    let stays_inside = !name.starts_with('/') && !name.contains('.');
    if stays_inside && is_zone().is_some_and(|bytes| bytes.starts_with(b"TZif")) {
        return Ok(name.to_owned());
    }
    let table = text::read(&database.join("zone.tab")).ok().flatten().unwrap_or_default();
    let zones = table.lines().filter_map(|line| line.split('\t').nth(2));
    let in_city =
        |zone: &&str| zone.rsplit('/').next().is_some_and(|c| c.eq_ignore_ascii_case(name));
    let fix = match zones.clone().find(in_city).or_else(|| nearest(name, zones)) {
        Some(near) => format!("did you mean `{near}`?"),
        None if database.is_dir() => "write one such as Europe/Berlin or UTC".to_owned(),
        None => "install the tzdata package".to_owned(),
    };
    Err(format!("{} is not a time zone on this machine; {fix}", shown(name)))
}

/// A variable such as `BASH_ENV` runs code in every command, so only a trusted file sets any.
pub fn env(layer: &mut Layer, node: &Node) -> Outcome {
    let mut set = |name: &str, value: &str, line: usize| {
        let at = Node { line, ..Node::default() };
        layer.within(name, |layer| {
            let name = variable(name).map_err(|message| at.problem(message))?;
            if name == "PATH" && (value.contains("$PATH") || value.contains("${PATH}")) {
                return Err(at.problem("variables are not expanded; write out the whole list"));
            }
            let same = layer.draft.config.sandbox.env.get(&name).is_some_and(|old| old == value);
            if layer.permits(&at, same) {
                layer.draft.config.sandbox.env.insert(name, value.to_owned());
            }
            Ok(())
        })
    };
    let Value::Map(entries) = &node.value else {
        return node.items().iter().try_for_each(|item| {
            let pair = item.text()?.split_once('=');
            let (name, value) = pair.ok_or_else(|| item.problem("write `NAME: value`"))?;
            set(name, value, item.line)
        });
    };
    entries.iter().try_for_each(|entry| {
        let missing = || entry.problem(format!("{} has no value; write \"\"", shown(&entry.name)));
        let value = Some(&entry.node).filter(|node| !node.is_null()).ok_or_else(missing)?;
        set(&entry.name, value.text()?, entry.line)
    })
}

pub fn hide(layer: &mut Layer, node: &Node) -> Outcome {
    const MAX_ENTRIES: usize = 2000;
    if node.items().len() > MAX_ENTRIES {
        return Err(node.problem(format!("it has over {MAX_ENTRIES} entries; join them with `*`")));
    }
    for item in node.items() {
        let entry = item.parse(word)?;
        let patterns = item.parse(|_| crate::hide::patterns(layer, &entry))?;
        if !layer.permits(item, !entry.starts_with('!')) {
            continue;
        }
        for pattern in patterns {
            let hide = &mut layer.draft.config.sandbox.hide;
            match hide.iter().position(|old| Some(old.as_str()) == pattern.strip_prefix('!')) {
                Some(at) => drop(hide.remove(at)),
                None if hide.contains(&pattern) => {}
                None => hide.push(pattern),
            }
        }
    }
    Ok(())
}

pub fn workspace(layer: &mut Layer, node: &Node) -> Outcome {
    let modes = [("rw", false), ("ro", true), ("read-write", false), ("read-only", true)];
    let read_only = node.parse(|text| choice(text, &modes))?;
    layer.set_if(node, read_only, |d| &mut d.config.sandbox.workspace_read_only, PartialOrd::ge)
}

pub fn caches(layer: &mut Layer, node: &Node) -> Outcome {
    let caches = node.parse_each(|text| choice(text, &Cache::ALL.map(|c| (c.name(), c))))?;
    layer.set_if(node, caches, |draft| &mut draft.config.sandbox.caches, BTreeSet::is_subset)
}

pub fn volumes(layer: &mut Layer, node: &Node) -> Outcome {
    let mut targets = BTreeSet::new();
    for item in node.items() {
        let (host, inside, writable) = volume::split(item.text()?).map_err(|m| item.problem(m))?;
        let host = item.parse(|_| layer.locate(host))?;
        if !layer.permits(item, false) {
            continue;
        }
        let inside = inside.map_or(host.as_path(), Path::new);
        let inside = item.parse(|_| volume::target(inside, layer.context.project_root))?;
        if !targets.insert(inside.clone()) {
            return Err(item.problem(format!("two volumes are at {}; move one", shown(&inside))));
        }
        let host = item.parse(|_| volume_source(layer, &host, writable))?;
        let volumes = &mut layer.draft.config.sandbox.volumes;
        volumes.retain(|old| old.inside != inside);
        volumes.push(Volume { host, inside, writable });
        // A parent is mounted before what goes inside it.
        volumes.sort_by(|a, b| a.inside.cmp(&b.inside));
    }
    Ok(())
}

fn volume_source(layer: &mut Layer, host: &Path, writable: bool) -> Result<PathBuf, String> {
    let real = layer
        .pin_place(host)
        .map_err(|cause| format!("cannot use {host:?}: {cause}; create it or correct the path"))?;
    let home = layer.context.home;
    for own in [&home.config_dir, &home.state_dir] {
        let own = own.canonicalize().unwrap_or_else(|_| own.clone());
        if real.starts_with(&own) || writable && own.starts_with(&real) {
            return Err(format!(
                "{host:?} would expose Outboard's own {own:?}; share another path"
            ));
        }
    }
    Ok(real)
}

/// A later list replaces an earlier one. An untrusted one counts only if all of it was allowed.
pub fn allowed_hosts(layer: &mut Layer, node: &Node) -> Outcome {
    let rules: Vec<HostRule> = node.items().iter().map(host_rule).collect::<Result<_, _>>()?;
    let mut permitted = true;
    for (rule, item) in rules.iter().zip(node.items()) {
        let old = &layer.draft.config.sandbox.network.allowed_hosts;
        let only_narrows = !layer.trusted && old.iter().any(|old| old.covers(rule));
        permitted &= layer.permits(item.get("host").unwrap_or(item), only_narrows);
    }
    if permitted {
        // An empty list means no network, unless this same file goes on to say `package_hosts`.
        layer.draft.package_hosts &= !rules.is_empty();
        layer.draft.config.sandbox.network.allowed_hosts = rules;
    }
    Ok(())
}

fn host_rule(node: &Node) -> Result<HostRule, Problem> {
    if !matches!(node.value, Value::Map(_)) {
        return node.parse(str::parse);
    }
    check_fields(node, keys::HOST_RULE)?;
    let host = node.get("host").ok_or_else(|| node.problem("`host` is missing"))?;
    let list = |name| match node.entry(name) {
        None => Ok(Vec::new()),
        Some(entry) if entry.node.items().is_empty() => {
            Err(entry.problem(format!("`{name}` is empty; list some, or remove it to allow any")))
        }
        Some(entry) => entry.node.parse_each(word),
    };
    HostRule::new(host.parse(str::parse)?, list("methods")?, list("paths")?)
        .map_err(|error| node.problem(error.to_string()))
}

pub fn blocked_ports(layer: &mut Layer, node: &Node) -> Outcome {
    let ports = &mut layer.draft.config.sandbox.network.blocked_ports;
    ports.append(&mut node.parse_each(units::port)?);
    ports.sort_unstable();
    ports.dedup();
    Ok(())
}
