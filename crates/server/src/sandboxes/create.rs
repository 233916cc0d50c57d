//! Making a sandbox.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use outboard_core::memory::{Access, check_store};
use outboard_runtime::hosted::{Brief, Change, Record, Seed};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::network::{self, Network};
use super::templates::{self, Template};
use super::tenancy::{self, Lifecycle, Secrets, Tenancy};
use super::turn::Turn;
use super::{copies, places, pool, snapshots};
use crate::agents::session_record::{self, Native};
use crate::call::{Call, Reply};
use crate::objects::{check_count, check_length, items};
use crate::team::organizations;
use crate::{Error, Result, work};

pub const VOLUMES: &str = "E2B's volumes; an admin can grant directories with sandbox.volumes";
/// Of all variables together, and of all settings.
const MAX_BYTES: usize = 64 << 10;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct NewSandbox {
    #[serde(rename = "templateID")]
    template: Option<String>,
    /// In seconds.
    timeout: Option<u32>,
    metadata: Option<BTreeMap<String, String>>,
    env_vars: Option<BTreeMap<String, String>>,
    cpu_count: Option<std::num::NonZeroU16>,
    #[serde(rename = "memoryMB")]
    memory_mb: Option<std::num::NonZeroU32>,
    auto_pause: Option<bool>,
    auto_pause_memory: Option<bool>,
    auto_resume: Option<AutoResume>,
    paused_retention_seconds: Option<u32>,
    #[serde(rename = "allow_internet_access")]
    allows_internet: Option<bool>,
    network: Option<Network>,
    #[serde(default)]
    volume_mounts: Value,
    /// Every sandbox needs its token.
    #[serde(rename = "secure")]
    _secure: Option<bool>,
    /// The SDK itself starts a gateway for these, if the sandbox has one.
    #[serde(default, rename = "mcp")]
    _mcp: Value,
    outboard: Option<ForAgent>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct AutoResume {
    enabled: bool,
}

/// For a sandbox in which an agent is to work later. It has the usual home of a session.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct ForAgent {
    model: Option<String>,
    /// A command that must pass before a task is done.
    check: Option<String>,
    /// The name of the project's memory.
    project: Option<String>,
    /// The client's directory. It is only shown.
    root: Option<String>,
    /// Texts in the form of `outboard.yaml`, each after its name. They can only narrow.
    settings: Vec<(String, String)>,
    /// Whether shared memory is mounted.
    memory: bool,
}

/// How a sandbox's session differs from others. Its record keeps this, and so do its forks'.
#[derive(Serialize, Deserialize)]
struct Shape {
    has_account: bool,
    has_memory: bool,
    /// Each narrows the network further.
    hosts: Vec<Vec<String>>,
}

pub fn shape(session: &Record, brief: &mut Brief) -> Result<()> {
    let Some(shape) = Option::<Shape>::deserialize(&session.kept["sandbox"])? else {
        return Ok(());
    };
    brief.has_account = shape.has_account && brief.config.sandbox.backend.is_native();
    if !shape.has_memory {
        let memory = &mut brief.config.memory;
        [memory.project, memory.team, memory.user, memory.skills] = [Access::Off; 4];
        // It has nothing to lose by being shared, so its processes need not end.
        brief.is_shared = false;
    }
    shape
        .hosts
        .iter()
        .try_for_each(|hosts| work::narrow(&mut brief.config, &network::limited(hosts)))
}

/// The scope `sandboxes` alone reaches no memory, no vault and no file of the agent API.
pub(super) fn must_reach(call: &Call, session: &Record) -> Result<()> {
    let shape = Option::<Shape>::deserialize(&session.kept["sandbox"])?;
    let is_plain = shape.is_some_and(|shape| !shape.has_memory)
        && ["vault_ids", "resources"].iter().all(|list| items(&session.shown[list]).is_empty());
    if is_plain { Ok(()) } else { call.caller.must_have_scope("sessions", true) }
}

pub async fn create(call: &Call) -> Result<Reply> {
    let (app, owner, mut asked) = (&call.app, &call.caller, call.json::<NewSandbox>()?);
    let (seconds, rights) =
        (tenancy::timeout(asked.timeout)?, app.rights.subscribe(&owner.organization));
    asked.check()?;
    let template =
        templates::find(call, asked.template.as_deref().unwrap_or(templates::BASE)).await?;
    let (mut session, warnings) = draft(call, &mut asked, &template).await?;
    must_reach(call, &session)?;
    let brief = work::brief(app, owner, &session).await?;
    let terms = asked.terms(&template, &brief)?;
    let place = places::find_for_new(app, &owner.organization, &owner.name).await?;

    let mut access = if let Template::Snapshot(snapshot) = &template {
        let fork = copies::of(call, snapshots::log(snapshot)?, &session).await?;
        copies::start(call, &fork, terms, place, seconds).await?
    } else if app.settings.private.is_some() {
        // Its workspace is its program's directory, so it cannot have been started before.
        let seed = Seed { is_bare: true, ..Seed::default() };
        Box::pin(owner.member.begin(work::log_id(&session)?, &brief, seed)).await?;
        call.records().change(vec![Change::Put(session.clone())]).await?;
        copies::start(call, &Record { revision: 1, ..session }, terms, place, seconds).await?
    } else {
        let warm = pool::take(app, owner, &brief).await?;
        session.id = work::record_id(warm.id());
        let mut turn = Turn::begin(app, &owner.organization, &session, terms, place)?;
        let opened = work::Opened::new(app, owner, warm, brief, rights).await?;
        turn.entrust(owner);
        turn.tenancy.run_for(seconds);
        if let Err(error) = turn.save_with(vec![Change::Put(session)]).await {
            opened.close().await;
            return Err(error);
        }
        opened.run();
        turn.access(call)
    };
    if !warnings.is_empty() {
        access["warnings"] = warnings.into();
    }
    Ok(Reply::Status(StatusCode::CREATED, access))
}

/// The session's record, not yet stored, and what its settings ask for in vain.
async fn draft(
    call: &Call,
    asked: &mut NewSandbox,
    template: &Template,
) -> Result<(Record, Vec<String>)> {
    let (network, has_account) = (asked.network.get_or_insert_default(), asked.outboard.is_none());
    let hosts = network.hosts(asked.allows_internet)?;
    let ForAgent { model, check, project, root, settings, memory } =
        asked.outboard.take().unwrap_or_default();
    let mut warnings = Vec::new();
    if model.is_some() || !settings.is_empty() || hosts.as_ref().is_some_and(|it| !it.is_empty()) {
        let ceiling = organizations::ceiling(&call.app, &call.caller.organization).await?;
        model.iter().try_for_each(|name| ceiling.check_model(name)).map_err(Error::forbidden)?;
        work::check_within(&ceiling, hosts.as_deref().unwrap_or_default())?;
        let narrowed = outboard_config::narrow(ceiling, call.app.host.home(), &settings);
        warnings = narrowed.map_err(|error| Error::invalid(error.to_string()))?.warnings;
    }
    let (mut session, mut shape) = match template {
        Template::Snapshot(_) if !has_account => {
            return Err(Error::invalid("a snapshot has its own settings, so leave `outboard` out"));
        }
        Template::Snapshot(snapshot) => {
            let session = snapshots::session(snapshot);
            let shape = Option::<Shape>::deserialize(&session.kept["sandbox"])?;
            (
                session,
                shape.unwrap_or(Shape { has_account: false, has_memory: true, hosts: Vec::new() }),
            )
        }
        _ => {
            let native = Native { model, check, project, root, settings, ..Native::default() };
            let shape = Shape { has_account, has_memory: memory, hosts: Vec::new() };
            (session_record::draft(call, native)?, shape)
        }
    };
    if let Template::Environment(environment) = template {
        session.shown["environment_id"] = environment.id.as_str().into();
        session.kept["networking"] = environment.shown["config"]["networking"].clone();
    }
    // As for any session in which an agent works.
    if !shape.has_account {
        network.allow_public_traffic.get_or_insert(false);
    }
    shape.hosts.extend(hosts.filter(|hosts| !shape.hosts.contains(hosts)));
    session.kept["sandbox"] = json!(shape);
    if let Some(limits) = asked.limits() {
        let mut native = session_record::native(&session).unwrap_or_default();
        native.settings.push(("cpuCount and memoryMB".to_owned(), limits));
        session.kept["native"] = json!(native);
    }
    Ok((session, warnings))
}

impl NewSandbox {
    fn check(&self) -> Result<()> {
        if !self.volume_mounts.is_null() && self.volume_mounts != json!([]) {
            return Err(Error::unserved(VOLUMES));
        }
        check_count("metadata", self.metadata.iter().flatten().count(), 64)?;
        for (key, value) in self.metadata.iter().flatten() {
            check_length("a key of metadata", key, 1..=256)?;
            check_length("a value of metadata", value, 0..=4096)?;
        }
        let env = || self.env_vars.iter().flatten();
        if env().any(|(name, value)| {
            name.is_empty() || name.contains(['=', '\0']) || value.contains('\0')
        }) {
            return Err(Error::invalid(
                "envVars: a name cannot be empty or hold `=`, and nothing can hold a NUL",
            ));
        }
        check_size("envVars", env())?;
        let Some(agent) = &self.outboard else { return Ok(()) };
        check_count("settings", agent.settings.len(), 8)?;
        check_size("settings", agent.settings.iter().map(|(name, text)| (name, text)))?;
        check_length("root", agent.root.as_deref().unwrap_or_default(), 0..=4096)?;
        if let Some(project) = &agent.project {
            check_length("project", project, 1..=400)?;
            check_store(&format!("project:{project}"))
                .map_err(|refusal| Error::invalid(format!("project: {refusal}")))?;
        }
        match agent.check.as_ref().is_some_and(|command| command.trim().is_empty()) {
            true => Err(Error::invalid("check is empty, so it would always pass")),
            false => Ok(()),
        }
    }

    /// In the form of `outboard.yaml`.
    fn limits(&self) -> Option<String> {
        let cpus = self.cpu_count.map(|count| format!("  cpus: {count}\n"));
        let memory = self.memory_mb.map(|size| format!("  memory: {size}m\n"));
        let lines = String::from_iter(cpus.into_iter().chain(memory));
        (!lines.is_empty()).then(|| format!("sandbox:\n{lines}"))
    }

    fn terms(self, template: &Template, brief: &Brief) -> Result<(Tenancy, Secrets)> {
        let rights = &brief.config.sandbox;
        let is_cut = |asked: Option<f64>, given: Option<f64>| {
            asked.zip(given).is_some_and(|(asked, given)| given < asked)
        };
        let memory = self.memory_mb.map(|size| f64::from(size.get()) * f64::from(1 << 20));
        if is_cut(self.cpu_count.map(|count| count.get().into()), rights.cpus)
            || is_cut(memory, rights.memory.map(|bytes| bytes as f64))
        {
            return Err(Error::forbidden(
                "cpuCount or memoryMB is over what the policy, or the snapshot, allows; ask for less",
            ));
        }
        let lifecycle = Lifecycle {
            pauses: self.auto_pause.unwrap_or(false),
            with_memory: self.auto_pause_memory.unwrap_or(true),
            resumes: self.auto_resume.is_some_and(|it| it.enabled),
            retention: tenancy::retention(self.paused_retention_seconds)?,
        };
        if lifecycle.resumes && !lifecycle.with_memory {
            return Err(Error::invalid("autoResume needs autoPauseMemory"));
        }
        let mut tenancy = Tenancy::new(brief);
        (tenancy.template, tenancy.alias) =
            (template.id().to_owned(), template.name().map(str::to_owned));
        (tenancy.lifecycle, tenancy.metadata) = (lifecycle, self.metadata.unwrap_or_default());
        (tenancy.network, tenancy.allows_internet) =
            (self.network.unwrap_or_default(), self.allows_internet);
        let secrets = Secrets::new(&tenancy.network, self.env_vars.unwrap_or_default());
        Ok((tenancy, secrets))
    }
}

fn check_size<'a>(
    field: &str,
    pairs: impl Iterator<Item = (&'a String, &'a String)>,
) -> Result<()> {
    match pairs.map(|(name, text)| name.len() + text.len()).sum::<usize>() > MAX_BYTES {
        true => Err(Error::too_large(format!(
            "{field} can have at most {} KiB in all",
            MAX_BYTES >> 10
        ))),
        false => Ok(()),
    }
}
