//! From the files and flags to a [`Config`].

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;

use outboard_policy::net::HostRule;

use crate::error::{Problem, nearest, shown};
use crate::home::{Env, process_env};
use crate::layer::{Context, Draft, Layer};
use crate::registries::Registries;
use crate::settings::SETUP_PROFILE;
use crate::source::{FILE_NAME, Source};
use crate::yaml::Node;
use crate::{
    Config, Error, Flags, Home, SandboxConfig, backend, claude, hide, keys, mcp_json, settings,
    trust, unreachable,
};

/// What messages call a program's own settings.
const SETTINGS: &str = "(options)";

/// How many of an untrusted file's parts a warning names.
const MAX_NAMED: usize = 100;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Loaded {
    pub config: Config,
    pub warnings: Vec<String>,
}

/// Flags override `--config`, which overrides the project's file, which overrides the user's.
pub fn load(home: &Home, project_root: &Path, flags: &Flags) -> Result<Loaded, Error> {
    load_with_env(home, project_root, flags, &process_env)
}

/// [`load`], with `env` in place of this process's environment.
pub fn load_with_env(
    home: &Home,
    project_root: &Path,
    flags: &Flags,
    env: Env,
) -> Result<Loaded, Error> {
    load_under(home, project_root, flags, env, None)
}

/// [`load`], with a program's own settings over `--config`. Their paths start at this directory.
pub fn load_with_settings(
    home: &Home,
    project_root: &Path,
    flags: &Flags,
    settings: &str,
) -> Result<Loaded, Error> {
    let path = std::path::absolute(SETTINGS).map_err(Error::io("find", Path::new(".")))?;
    let settings = Source::new(path, settings.as_bytes())?;
    load_under(home, project_root, flags, &process_env, Some(&settings))
}

fn load_under(
    home: &Home,
    project_root: &Path,
    flags: &Flags,
    env: Env,
    settings: Option<&Source>,
) -> Result<Loaded, Error> {
    let project_root =
        &std::path::absolute(project_root).map_err(Error::io("find", project_root))?;
    let context = Context { home, project_root, env };
    let named = flags.config.as_deref().map(Source::named).transpose()?;
    let (mut draft, user) = start(context)?;
    let own_retention = draft.config.retention;
    let mut warnings = Vec::new();
    let is_new = |project: &Source| !user.iter().chain(&named).any(|other| project.is(other));
    if let Some(project) = Source::find(project_root)?.filter(is_new) {
        warnings.extend(lay_project(&project, &mut draft, context)?);
    }
    for named in named.iter().chain(settings) {
        named.lay_over(&mut draft, context, true)?;
    }
    claude::add_rules(&mut draft, context)?;
    let names_backend = draft.names_backend || flags.sandbox.is_some();
    let mut config = finish(draft, context)?;
    mcp_json::add_servers(&mut config, context)?;
    if let Some(name) = flags.model.as_ref().filter(|_| config.models.is_some()) {
        config.check_model(name).map_err(|message| Error::Flag { flag: "--model", message })?;
    }
    apply_flags(&mut config, flags)?;
    // So that changing the type is enough. With no type at all, it was probably forgotten.
    if names_backend && !config.sandbox.backend.supports(backend::HOST) {
        config.all_rights_mut().for_each(|rights| rights.host = None);
    }
    crate::desktop::settle(&mut config);
    hide::add_secret_files(&mut config, project_root);
    warnings.extend(unreachable::secrets(&config));
    warnings.extend(unreachable::hosts(&config));
    if config.retention != own_retention {
        let own = home.config_dir.join(FILE_NAME);
        warnings.push(format!(
            "`retention` covers every project's sessions, so it counts only in {}.",
            own.display()
        ));
    }
    Ok(Loaded { config, warnings })
}

/// The defaults with the user's own file over them, and that file.
pub(crate) fn start(context: Context) -> Result<(Draft, Option<Source>), Error> {
    let either = |upper: &str| {
        let set = |name: &str| (context.env)(name).filter(|value| !value.trim().is_empty());
        set(upper).or_else(|| set(&upper.to_lowercase()))
    };
    let mut draft = Draft::default();
    draft.config.proxy.upstream = either("HTTPS_PROXY");
    let direct = either("NO_PROXY").unwrap_or_default();
    let direct = direct.split([',', ' ']).filter(|host| !host.is_empty());
    draft.config.proxy.no_upstream = direct.map(str::to_owned).collect();
    let user = Source::find(&context.home.config_dir)?;
    if let Some(user) = &user {
        user.lay_over(&mut draft, context, true)?;
    }
    Ok((draft, user))
}

fn lay_project(
    project: &Source,
    draft: &mut Draft,
    context: Context,
) -> Result<Option<String>, Error> {
    let state = match trust::examine(project, draft, context)? {
        trust::Standing::Trusted(with_project) => {
            *draft = *with_project;
            return Ok(None);
        }
        trust::Standing::Changed => "or a file that it names has changed since it was trusted",
        trust::Standing::Unknown => "is not trusted",
    };
    let mut parts = project.lay_over(draft, context, false)?.withheld;
    if parts.len() > MAX_NAMED {
        let more = parts.drain(MAX_NAMED..).count();
        parts.push(format!("and {more} more"));
    }
    Ok((!parts.is_empty()).then(|| {
        format!(
            "{} {state}, so these have no effect: {}. Read it, then run `outboard trust`.",
            project.path.display(),
            parts.join(", ")
        )
    }))
}

pub(crate) fn finish(mut draft: Draft, context: Context) -> Result<Config, Error> {
    let mut profiles: BTreeMap<String, Draft> = BTreeMap::new();
    for (name, path, node) in &draft.profiles {
        let profile = profiles.entry(name.clone()).or_insert_with(|| Draft {
            config: Config { sandbox: draft.config.sandbox.clone(), ..Config::default() },
            package_hosts: draft.package_hosts
                || name == SETUP_PROFILE && node.get("network").is_none(),
            ..Draft::default()
        });
        profile.config.sandbox.profile = Some(name.clone());
        Layer::new(profile, context, path, true).read(keys::PROFILE, node)?;
        for item in node.get("secrets").map(Node::items).unwrap_or_default() {
            let name = item.text().unwrap_or_default().trim();
            check_defined("secret", name, &draft.config.secrets, item.line, path)?;
        }
    }
    for (name, path, line) in &draft.profile_uses {
        check_defined("profile", name, &profiles, *line, path)?;
    }

    let is_reserved =
        |name: &&String| profiles.values().any(|p| p.config.sandbox.secrets.contains(*name));
    let shared: BTreeSet<String> =
        draft.config.secrets.keys().filter(|n| !is_reserved(n)).cloned().collect();
    let wanted = draft.package_hosts || profiles.values().any(|profile| profile.package_hosts);
    let registries = wanted.then(|| Registries::discover(context.env)).transpose()?;
    for each in profiles.values_mut().chain([&mut draft]) {
        each.config.sandbox.secrets.extend(shared.iter().cloned());
        if let Some(registries) = registries.as_ref().filter(|_| each.package_hosts) {
            registries.add_to(&mut each.config.sandbox);
        }
    }

    draft.place_untrusted_asks();
    let mut config = draft.config;
    if let Some((setup, profile)) = config.setup.as_mut().zip(profiles.remove(SETUP_PROFILE)) {
        setup.rights = SandboxConfig { profile: None, ..profile.config.sandbox };
    }
    config.profiles = profiles.into_iter().map(|(name, p)| (name, p.config.sandbox)).collect();
    let permissions = &mut config.permissions;
    for list in [&mut permissions.deny, &mut permissions.ask, &mut permissions.allow] {
        let mut seen = HashSet::new();
        list.retain(|rule| seen.insert(rule.clone()));
    }
    Ok(config)
}

fn check_defined<T>(
    kind: &str,
    name: &str,
    defined: &BTreeMap<String, T>,
    line: usize,
    path: &Path,
) -> Result<(), Error> {
    if defined.contains_key(name) {
        return Ok(());
    }
    let fix = match nearest(name, defined.keys().map(String::as_str)) {
        Some(near) => format!("did you mean `{near}`?"),
        None => format!("define it under `{kind}s`"),
    };
    let message = format!("there is no {kind} {}; {fix}", shown(name));
    Err(Problem { line, message }.in_file(path))
}

pub(crate) fn apply_flags(config: &mut Config, flags: &Flags) -> Result<(), Error> {
    if let Some(model) = &flags.model {
        config.model = Some(model.clone());
    }
    let backend = flags.sandbox.as_deref().map(settings::backend).transpose();
    let backend = backend.map_err(|message| Error::Flag { flag: "--sandbox", message })?;
    let hosts = flags.allow_hosts.iter().flat_map(|list| list.split(',')).map(str::parse);
    let hosts = hosts.collect::<Result<Vec<HostRule>, _>>();
    let hosts = hosts.map_err(|e| Error::Flag { flag: "--allow-host", message: e.to_string() })?;
    for sandbox in config.all_rights_mut() {
        sandbox.backend = backend.unwrap_or(sandbox.backend);
        for host in &hosts {
            if !sandbox.network.allowed_hosts.contains(host) {
                sandbox.network.allowed_hosts.push(host.clone());
            }
        }
    }
    Ok(())
}
