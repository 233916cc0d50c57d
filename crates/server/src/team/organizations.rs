//! Organisations and their ceilings.
//!
//! Host paths, ports, programs and variables belong to whoever runs the server. So only an
//! operator's text can grant them: the first organisation's policy, and the `grants` of each other.

use outboard_config::{Config, Policy};
use outboard_runtime::hosted::{Change, Record};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{FIRST_ORGANIZATION, HOST_USER, Role, check_name, keys, users};
use crate::call::Call;
use crate::objects::{Kind, joined, show, text};
use crate::{App, Error, Result, paging};

pub const FIRST_ADMIN: &str = "admin";
const MAX_POLICY_BYTES: usize = 256 << 10;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewOrganization {
    name: String,
    /// The name of its first admin.
    admin: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PolicyText {
    /// In the form of `outboard.yaml`.
    yaml: String,
    /// The text that was read before. If another has been stored since, nothing changes.
    replaces: Option<String>,
}

pub async fn load(app: &App, name: &str) -> Result<Record> {
    let found = app.directory()?.records().get(Kind::Organization.name(), name).await?;
    found.ok_or_else(|| Error::missing("organization", name))
}

/// The most that a session of the organisation may have.
pub async fn ceiling(app: &App, name: &str) -> Result<Config> {
    ceiling_of(app, &load(app, name).await?)
}

fn ceiling_of(app: &App, organization: &Record) -> Result<Config> {
    let policy =
        |name, is_trusted| Policy { name, text: text(&organization.kept[name]), is_trusted };
    let layers =
        vec![policy("grants", true), policy("policy", organization.id == FIRST_ORGANIZATION)];
    Ok(app.host.ceiling(&layers)?)
}

/// The admin comes first, so an organisation that exists has one.
async fn found(app: &App, name: &str, admin: &str, key: Option<Record>) -> Result<Record> {
    let (tenant, user) =
        (app.host.member(name, HOST_USER)?, users::record(admin, Role::Admin, Default::default())?);
    if tenant.records().get(Kind::User.name(), admin).await?.is_none() {
        tenant.records().change(vec![Change::Put(user)]).await?;
    }
    let organization =
        Record { id: name.to_owned(), ..Kind::Organization.record(HOST_USER, json!({})) };
    let changes = [organization.clone()].into_iter().chain(key).map(Change::Put).collect();
    app.directory()?.records().change(changes).await?;
    Ok(organization)
}

pub async fn found_first(app: &App) -> Result<()> {
    while app
        .directory()?
        .records()
        .get(Kind::Organization.name(), FIRST_ORGANIZATION)
        .await?
        .is_none()
    {
        match found(app, FIRST_ORGANIZATION, FIRST_ADMIN, None).await {
            Err(error) if !error.has_lost_a_race() => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

pub async fn create(call: &Call) -> Result<Value> {
    let (NewOrganization { name, admin }, secret) = (call.json()?, keys::new_secret());
    check_name(&name)?;
    if call.app.directory()?.records().get(Kind::Organization.name(), &name).await?.is_some() {
        return Err(Error::conflict(format!("there is an organisation {name} already")));
    }
    let key = keys::made_by(&call.caller, keys::record(&name, &admin, "first key", &secret));
    let organization = found(&call.app, &name, &admin, Some(key)).await?;
    Ok(joined(show(&organization), json!({ "admin": admin, "key": secret })))
}

pub async fn list(call: &Call) -> Result<Value> {
    let (found, next) =
        paging::records(call, call.app.directory()?.records(), Kind::Organization.below(""))
            .await?;
    Ok(paging::page(found.iter().map(show), next))
}

/// The text of the grants is the operator's, and may hold what they would not show a tenant.
pub async fn policy(call: &Call) -> Result<Value> {
    Ok(
        json!({ "type": "policy", "yaml": text(&load(&call.app, &call.caller.organization).await?.kept["policy"]) }),
    )
}

pub async fn set_policy(call: &Call) -> Result<Value> {
    set(call, &call.caller.organization, "policy").await
}

pub async fn grants(call: &Call) -> Result<Value> {
    let organization = load(&call.app, call.parameter("organization_id")).await?;
    Ok(json!({ "type": "grants", "yaml": text(&organization.kept["grants"]) }))
}

pub async fn grant(call: &Call) -> Result<Value> {
    set(call, call.parameter("organization_id"), "grants").await
}

/// What the ceiling would be under this policy.
pub async fn ceiling_under(app: &App, name: &str, policy: &str) -> Result<Config> {
    check_text(policy, "policy")?;
    let mut organization = load(app, name).await?;
    organization.kept["policy"] = policy.into();
    ceiling_of(app, &organization)
}

fn check_text(yaml: &str, layer: &str) -> Result<()> {
    if yaml.len() > MAX_POLICY_BYTES {
        return Err(Error::too_large(format!("a policy has at most {MAX_POLICY_BYTES} bytes")));
    }
    // A failed export leaves an empty file, and taking that would lift every rule.
    if yaml.trim_start_matches('\u{feff}').trim().is_empty() {
        return Err(Error::invalid(format!("the text is empty; to clear the {layer}, write {{}}")));
    }
    Ok(())
}

async fn set(call: &Call, name: &str, layer: &str) -> Result<Value> {
    let mut organization = load(&call.app, name).await?;
    let PolicyText { yaml, replaces } = call.json()?;
    check_text(&yaml, layer)?;
    if replaces.is_some_and(|read| read != text(&organization.kept[layer])) {
        return Err(Error::conflict(format!(
            "someone has changed the {layer} since you read it; read it again, and redo your change"
        )));
    }
    organization.kept[layer] = yaml.as_str().into();
    // An operator can always take a grant back. A policy that relied on it then stops all work.
    let mut checked = organization.clone();
    if layer == "grants" {
        checked.kept["policy"] = Value::Null;
    }
    ceiling_of(&call.app, &checked)?;
    call.app.directory()?.records().change(vec![Change::Put(organization)]).await?;
    call.app.rights_changed(name).await?;
    Ok(json!({ "type": layer, "yaml": yaml }))
}
