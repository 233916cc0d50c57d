//! Who is calling, and what they may do.

pub mod keys;
pub mod organizations;
pub mod private;
pub mod quota;
pub mod rights;
pub mod secrets;
pub mod shapes;
pub mod sign_in;
pub mod users;

use std::sync::Arc;

use outboard_runtime::hosted::{Member, Record};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::objects::Kind;
use crate::routes::Need;
use crate::{App, Error, Result};

/// It shares its tenant with the commands that run on the server's machine.
pub const FIRST_ORGANIZATION: &str = "local";
/// Holds organisations and keys. No organisation can have this name.
pub const SERVER_TENANT: &str = "(server)";
/// The person at the server's machine. No user can have this name.
pub const HOST_USER: &str = "(host)";
/// Whoever calls a route that needs no key, and their tenant, which holds nothing.
const NOBODY: &str = "(nobody)";

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Viewer,
    #[default]
    Member,
    Admin,
}

#[derive(Clone)]
pub struct Caller {
    pub organization: String,
    pub name: String,
    pub role: Role,
    pub quota: quota::Quota,
    /// `None` for the person at the server's machine.
    pub key: Option<Record>,
    pub member: Arc<Member>,
}

impl App {
    /// For what belongs to no organisation.
    fn directory(&self) -> Result<Arc<Member>> {
        Ok(self.host.member(SERVER_TENANT, HOST_USER)?)
    }
}

pub async fn authenticate(app: &App, key: Option<&str>) -> Result<Caller> {
    let none =
        || Error::unauthenticated("send a key as `Authorization: Bearer KEY` or `X-Api-Key: KEY`");
    let key = key.ok_or_else(none)?;
    match &app.settings.private {
        Some(private) => private.authenticate(app, key),
        None => holder(app, keys::find(app, key).await?).await,
    }
}

async fn holder(app: &App, key: Option<Record>) -> Result<Caller> {
    let refused = || {
        Error::unauthenticated("the key is unknown, revoked or expired; ask an admin for a new one")
    };
    let key = key.filter(keys::is_valid).ok_or_else(refused)?;
    let user = Caller::named(app, &key.parent, &key.owner).await?.ok_or_else(refused)?;
    Ok(Caller { key: Some(key), ..user })
}

impl Caller {
    /// `None` if there is no such user, or they were offboarded.
    pub async fn named(app: &App, organization: &str, name: &str) -> Result<Option<Caller>> {
        if app.settings.private.is_some() {
            return Ok(Some(private::person(app)?).filter(|person| person.name == name));
        }
        if check_name(name).is_err() {
            return Ok(None);
        }
        let tenant = app.host.member(organization, HOST_USER)?;
        let user = tenant.records().get(Kind::User.name(), name).await?;
        let Some(user) = user.filter(|user| user.archived.is_none()) else { return Ok(None) };
        Ok(Some(Caller {
            organization: organization.to_owned(),
            name: name.to_owned(),
            role: Role::deserialize(&user.shown["role"])?,
            quota: Deserialize::deserialize(&user.shown["quota"])?,
            key: None,
            member: app.host.member(organization, name)?,
        }))
    }

    pub async fn at_host(app: &App, organization: &str) -> Result<Caller> {
        organizations::load(app, organization).await?;
        Caller::host(app, organization)
    }

    /// The same, for an organisation that is known to exist.
    pub fn host(app: &App, organization: &str) -> Result<Caller> {
        Ok(Caller {
            organization: organization.to_owned(),
            name: HOST_USER.to_owned(),
            role: Role::Admin,
            quota: Default::default(),
            key: None,
            member: app.host.member(organization, HOST_USER)?,
        })
    }

    pub fn nobody(app: &App) -> Result<Caller> {
        Ok(Caller {
            organization: NOBODY.to_owned(),
            name: NOBODY.to_owned(),
            role: Role::Viewer,
            quota: Default::default(),
            key: None,
            member: app.host.member(NOBODY, NOBODY)?,
        })
    }

    /// The same caller as the database has them now.
    pub async fn again(&self, app: &App) -> Result<Caller> {
        let Some(key) = &self.key else { return Ok(self.clone()) };
        holder(app, app.directory()?.records().get(Kind::Key.name(), &key.id).await?).await
    }

    pub fn is_admin(&self) -> bool {
        self.role == Role::Admin
    }

    /// Whether they may grant what belongs to the server's machine.
    pub fn is_operator(&self) -> bool {
        self.name == HOST_USER || self.is_admin() && self.organization == FIRST_ORGANIZATION
    }

    pub fn owns(&self, record: &Record) -> bool {
        self.is_admin() || record.owner == self.name
    }

    pub fn sees(&self, record: &Record) -> bool {
        !record.is_private || self.owns(record)
    }

    pub fn may(&self, need: Need, record: Option<&Record>) -> Result<()> {
        let (may, who) = match need {
            Need::Anyone | Need::Key | Need::Viewer => return Ok(()),
            Need::Member => (self.role >= Role::Member, "a member or an admin"),
            Need::Owner => (
                self.role >= Role::Member && record.is_some_and(|it| self.owns(it)),
                "the member who made it, or an admin,",
            ),
            Need::Admin => (self.is_admin(), "an admin"),
            Need::Operator => (self.is_operator(), "an admin of the server's first organisation"),
        };
        if may { Ok(()) } else { Err(Error::forbidden(format!("only {who} may do this"))) }
    }

    pub fn must_have_scope(&self, area: &str, writes: bool) -> Result<()> {
        let scope = format!("{area}:{}", if writes { "write" } else { "read" });
        match self.key.as_ref().is_none_or(|key| keys::covers(key, &scope)) {
            true => Ok(()),
            false => Err(Error::forbidden(format!("this key lacks the scope {scope}"))),
        }
    }
}

/// Of a user or an organisation. It is an id in paths too.
fn check_name(name: &str) -> Result<()> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "._-+@".contains(c);
    match name.len() <= 100
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(is_plain)
    {
        true => Ok(()),
        false => Err(Error::invalid(
            "a name has up to 100 small letters, digits and `._-+@`, and begins with a letter or a digit",
        )),
    }
}
