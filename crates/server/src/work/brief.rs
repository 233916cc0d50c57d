//! What a session may do today: its agent and environment, under the organisation's policy.

use std::collections::BTreeMap;

use outboard_config::{
    Config, SecretConfig, SecretSource, SecretValue, ServerConfig, ServerKind, WebConfig,
};
use outboard_core::memory::{Access, Mount};
use outboard_policy::net::HostPattern;
use outboard_runtime::hosted::{Brief, Record, Repository};
use serde::Deserialize;
use serde_json::Value;

use super::network;
use crate::agents::{session_record, tools};
use crate::native::laptop::{connect, usual_model};
use crate::objects::{Kind, items, text};
use crate::team::{Caller, FIRST_ORGANIZATION, organizations};
use crate::{App, Error, Result};

/// A cent, in the unit of budgets.
const CENT: u64 = 10_000;

/// The name in shared memory of a store of the API.
pub fn memory_store(id: &str) -> String {
    format!("store:{id}")
}

/// Outboard's name for an agent's model. With none, the server chooses by the keys that it has.
pub fn model_name(ceiling: &Config, id: &str) -> Result<Option<String>> {
    let name = if id.contains('/') { id.to_owned() } else { format!("anthropic/{id}") };
    match ceiling.check_model(&name) {
        _ if id == "default" && ceiling.models.is_some() => {
            usual_model(ceiling).map(Some).ok_or_else(|| {
                Error::forbidden("the policy has no usual model; name one of its `models`")
            })
        }
        _ if id == "default" => Ok(ceiling.model.clone()),
        // So a program that was written for one vendor runs on whatever the server has.
        Ok(()) if !id.contains('/') && connect(Some(&name)).is_err() => {
            Ok(usual_model(ceiling).or(Some(name)))
        }
        Ok(()) => Ok(Some(name)),
        Err(_) if ceiling.model.is_some() => Ok(ceiling.model.clone()),
        Err(refusal) => Err(Error::forbidden(refusal)),
    }
}

pub async fn brief(app: &App, owner: &Caller, session: &Record) -> Result<Brief> {
    if app.is_laptop() {
        return crate::laptop::brief(app, owner, session).await;
    }
    brief_under(app, owner, session, organizations::ceiling(app, &owner.organization).await?).await
}

pub async fn brief_under(
    app: &App,
    owner: &Caller,
    session: &Record,
    ceiling: Config,
) -> Result<Brief> {
    let (agent, native) =
        (&session.shown["agent"], session_record::native(session).unwrap_or_default());
    let ceiling = outboard_config::narrow(ceiling, app.host.home(), &native.settings)
        .map_err(outboard_runtime::Error::from)?
        .config;
    let mut config = ceiling.clone();
    config.model = model_name(&ceiling, text(&agent["model"]["id"]))?;
    if session.kept.get("native").is_none() {
        // An agent's own tools and servers do not turn it on.
        config.code_mode = Some(ceiling.code_mode.unwrap_or(ceiling.has_functions()));
    }
    config.memory.project_name = native.project.or(config.memory.project_name);
    let cents = text(&session.shown["budget"]["max_list_cost"]["amount"]).parse::<u64>().ok();
    config.limits.cost =
        cents.map(|cents| cents.saturating_mul(CENT)).into_iter().chain(ceiling.limits.cost).min();
    network::narrow(&mut config, &session.kept["networking"])?;

    let credentials = credentials(owner, session).await?;
    let unseal = |record: &Record| {
        app.sealer.unseal(&owner.organization, &record.id, &record.kept["sealed"])
    };
    for secret in owner.member.records().list(Kind::Secret.below("")).await? {
        if owner.organization != FIRST_ORGANIZATION {
            must_be_unused(&ceiling, &secret.id)?;
        }
        give(
            &mut config,
            &secret.id,
            unseal(&secret)?,
            Deserialize::deserialize(&secret.shown["hosts"])?,
        )?;
    }
    let mut given = Vec::new();
    for credential in &credentials {
        let auth = &credential.shown["auth"];
        // The first vault that has a name wins.
        if let Some(name) = auth["secret_name"].as_str().filter(|name| !given.contains(name)) {
            must_be_unused(&ceiling, name)?;
            give(
                &mut config,
                name,
                unseal(credential)?,
                Deserialize::deserialize(&auth["networking"]["allowed_hosts"])?,
            )?;
            given.push(name);
        }
    }
    for (index, server) in items(&agent["mcp_servers"]).iter().enumerate() {
        let credential = credentials
            .iter()
            .find(|it| is_same_address(&it.shown["auth"]["mcp_server_url"], &server["url"]));
        let token = credential
            .map(unseal)
            .transpose()?
            .map(|token| (format!("OUTBOARD_MCP_TOKEN_{index}"), token));
        let is_narrowed = session.kept["networking"]["allow_mcp_servers"] != true;
        add_server(&mut config, (&ceiling, is_narrowed), server, token)?;
    }

    let system = agent["system"].as_str().map(|system| format!("\n\n{system}")).unwrap_or_default();
    let mut brief = Brief {
        config,
        system,
        check: native.check,
        is_shared: !session.is_private,
        has_owners_secrets: session_record::has_owners_secrets(session),
        ..Brief::default()
    };
    crate::sandboxes::shape(session, &mut brief)?;
    tools::lay_out(agent, &mut brief);
    for resource in items(&session.shown["resources"]) {
        let path = text(&resource["mount_path"]);
        match text(&resource["type"]) {
            "memory_store" => mount(owner, resource, &mut brief).await?,
            "github_repository" => {
                brief.system +=
                    &format!("\n\nThe repository {} is at {path}.", text(&resource["url"]));
                // A policy that no longer allows the host leaves the clone as it is.
                let Ok(Repository { hosts, secret, url, .. }) =
                    repository(&ceiling, session, resource)
                else {
                    continue;
                };
                let allowed = &mut brief.config.sandbox.network.allowed_hosts;
                allowed.extend(Vec::from_iter(
                    hosts.into_iter().filter(|rule| !allowed.contains(rule)),
                ));
                if let Some(name) = secret {
                    let id = text(&resource["id"]);
                    let token =
                        app.sealer.unseal(&owner.organization, id, &session.kept["tokens"][id])?;
                    give(&mut brief.config, &name, token, vec![network::endpoint(&url)?.into()])?;
                }
            }
            _ => brief.system += &format!("\n\nThe user has attached {path}."),
        }
    }
    Ok(brief)
}

pub fn repository(ceiling: &Config, session: &Record, resource: &Value) -> Result<Repository> {
    let (id, url, checkout) =
        (text(&resource["id"]), text(&resource["url"]), &resource["checkout"]);
    Ok(Repository {
        hosts: network::rules_for(ceiling, &network::endpoint(url)?)?,
        url: url.to_owned(),
        path: text(&resource["mount_path"]).to_owned(),
        branch: checkout["name"].as_str().map(str::to_owned),
        commit: checkout["sha"].as_str().map(str::to_owned),
        secret: session.kept["tokens"]
            .get(id)
            .map(|_| format!("OUTBOARD_GIT_{}", id.to_ascii_uppercase())),
    })
}

/// Those of its vaults that are still open, in their order.
async fn credentials(owner: &Caller, session: &Record) -> Result<Vec<Record>> {
    let mut found = Vec::new();
    for vault in items(&session.shown["vault_ids"]) {
        found.extend(owner.member.records().list(Kind::Credential.below(text(vault))).await?);
    }
    Ok(found)
}

fn is_same_address(first: &Value, second: &Value) -> bool {
    text(first).trim_end_matches('/') == text(second).trim_end_matches('/')
}

fn secret(value: String, hosts: Vec<HostPattern>) -> SecretConfig {
    SecretConfig { source: SecretSource::Given(SecretValue(value)), hosts }
}

fn name_is_taken(name: &str) -> Error {
    Error::conflict(format!(
        "the secret {name} has a name that the organisation uses already; rename it"
    ))
}

/// A secret fills in `${NAME}` in a granted server's address or command, which only an operator
/// may choose.
fn must_be_unused(ceiling: &Config, name: &str) -> Result<()> {
    let is_used = ceiling.servers.values().any(|server| server.variables().contains(name));
    if is_used { Err(name_is_taken(name)) } else { Ok(()) }
}

/// Commands get a placeholder for it.
fn give(config: &mut Config, name: &str, value: String, hosts: Vec<HostPattern>) -> Result<()> {
    if config.secrets.contains_key(name) {
        return Err(name_is_taken(name));
    }
    config.secrets.insert(name.to_owned(), secret(value, hosts));
    config.sandbox.secrets.insert(name.to_owned());
    Ok(())
}

/// The server itself makes these requests, with no proxy to judge the path. So only an entry of
/// the ceiling that names the host, with no wildcard and no rules, allows one. A member's
/// environment can turn a wildcard into any name, so that only ever takes away.
fn add_server(
    config: &mut Config,
    (ceiling, is_narrowed): (&Config, bool),
    server: &Value,
    token: Option<(String, String)>,
) -> Result<()> {
    let (name, url) = (text(&server["name"]), text(&server["url"]));
    let (to, network) = (network::endpoint(url)?, &ceiling.sandbox.network);
    let is_named = network
        .allowed_hosts
        .iter()
        .any(|it| it.host.host().is_some() && it.host.matches(&to) && it.is_unrestricted());
    let reach = if is_narrowed { &config.sandbox.network } else { network };
    if !is_named || reach.judge(&to).is_err() {
        return Err(Error::forbidden(format!(
            "the MCP server {name} needs {to} among the environment's allowed hosts, and by name among those of the organisation's policy"
        )));
    }
    let (mut headers, public_only) = (BTreeMap::new(), !reach.lists_exactly(&to));
    if let Some((variable, token)) = token {
        headers.insert("Authorization".to_owned(), format!("Bearer ${{{variable}}}"));
        config.secrets.insert(variable, secret(token, vec![to.into()]));
    }
    let server = ServerConfig {
        direct: Some(true),
        ..ServerConfig::new(ServerKind::McpHttp(WebConfig {
            url: url.to_owned(),
            headers,
            public_only,
        }))
    };
    match config.servers.insert(name.to_owned(), server) {
        Some(_) => Err(Error::conflict(format!(
            "the organisation's policy has an MCP server {name}; give the agent's another name"
        ))),
        None => Ok(()),
    }
}

/// A store is shared like the team's memory, so `memory.team` is its ceiling.
async fn mount(owner: &Caller, resource: &Value, brief: &mut Brief) -> Result<()> {
    let (id, path) = (text(&resource["memory_store_id"]), text(&resource["mount_path"]));
    let Some(store) = owner.member.records().get(Kind::MemoryStore.name(), id).await? else {
        return Ok(());
    };
    let may_write = resource["access"] == "read_write" && store.archived.is_none();
    let access =
        brief.config.memory.team.min(if may_write { Access::ReadWrite } else { Access::ReadOnly });
    if access == Access::Off {
        return Err(Error::forbidden(
            "the organisation's policy turns shared memory off (memory.team)",
        ));
    }
    brief.stores.push(Mount {
        path: path.to_owned(),
        aliases: Vec::new(),
        store: memory_store(id),
        access,
    });
    for about in [&resource["description"], &resource["instructions"]]
        .map(text)
        .into_iter()
        .filter(|it| !it.is_empty())
    {
        brief.system += &format!("\n\nAbout {path}: {about}");
    }
    Ok(())
}
