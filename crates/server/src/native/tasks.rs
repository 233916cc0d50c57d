//! Beginning a session with one request, and what a client should know before it does.

use outboard_core::input::Input;
use outboard_protocol::console::{About, Mode, Repository, Task};
use serde_json::{Value, json};

use super::laptop::usual_model;
use super::sessions::present_new;
use crate::agents::resources::{self, Checkout, Resource};
use crate::agents::session_record::{self, Native};
use crate::call::Call;
use crate::objects::text;
use crate::team::organizations;
use crate::{Error, Result};

fn directory(call: &Call) -> Option<String> {
    call.app.host.directory().map(|dir| dir.to_string_lossy().into_owned())
}

pub async fn about(call: &Call) -> Result<Value> {
    // A policy that cannot be used must not keep its admin from signing in to mend it.
    let ceiling = organizations::ceiling(&call.app, &call.caller.organization).await.ok();
    Ok(json!(About {
        mode: if call.app.is_laptop() { Mode::Laptop } else { Mode::Server },
        version: env!("CARGO_PKG_VERSION").to_owned(),
        organization: call.caller.organization.clone(),
        user: call.caller.name.clone(),
        role: text(&json!(call.caller.role)).to_owned(),
        directory: directory(call),
        model: ceiling.as_ref().and_then(usual_model),
        models: ceiling.and_then(|it| it.models).unwrap_or_default(),
    }))
}

pub async fn begin(call: &Call) -> Result<Value> {
    let Task { text, model, check, repository } = call.json()?;
    if text.trim().is_empty() {
        return Err(Error::invalid("a task must hold some text"));
    }
    if check.as_ref().is_some_and(|command| command.trim().is_empty()) {
        return Err(Error::invalid("check is empty, so it would always pass"));
    }
    let root = directory(call);
    if let Some(root) = root.as_ref().filter(|_| repository.is_some()) {
        return Err(Error::invalid(format!("sessions work on {root} here; name no repository")));
    }
    if !call.app.is_laptop() {
        let ceiling = organizations::ceiling(&call.app, &call.caller.organization).await?;
        model.iter().try_for_each(|name| ceiling.check_model(name)).map_err(Error::forbidden)?;
    }
    let mut session =
        session_record::draft(call, Native { model, check, root, ..Native::default() })?;
    let clone = repository.map(|Repository { url, branch }| Resource::GithubRepository {
        url,
        authorization_token: None,
        checkout: branch.map(|name| Checkout::Branch { name }),
        mount_path: Some("/workspace".to_owned()),
    });
    let seed = resources::attach(call, &mut session, clone.into_iter().collect()).await?;
    let inputs = vec![Input::Message { texts: vec![text] }];
    let session = session_record::store(call, session, seed, inputs).await?;
    Ok(json!(present_new(call, &session).await?))
}
