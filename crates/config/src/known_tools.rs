//! What each MCP server's tools looked like when they were trusted, which is at first sight or by
//! `outboard trust`.

use std::collections::BTreeMap;
use std::path::Path;

use outboard_core::Hash;
use outboard_core::function::Contract;
use serde_json::{Map, Value, json};

use crate::home::process_env;
use crate::layer::Context;
use crate::{Error, Home, trust};

const RECORD: &str = "tools.json";

/// The tools that are new or have changed since the server was trusted, each with how.
pub fn changed_tools(
    home: &Home,
    project_root: &Path,
    server: &str,
    contracts: &[Contract],
) -> Result<Vec<String>, Error> {
    let context = Context { home, project_root, env: &process_env };
    // A description is text that the model acts on, so it counts too.
    let print = |it: &Contract| json!([it.shape(), Hash::of(it.description.as_bytes())]);
    let seen: Value = contracts.iter().map(|it| (it.name.clone(), print(it))).collect();
    let mut servers = read(context)?;
    let trusted = servers.get(server).map_or(&seen, |known| &known["trusted"]);
    let entry = json!({ "trusted": trusted, "seen": seen });
    let changes = changes(&entry);
    if servers.insert(server.to_owned(), entry.clone()) != Some(entry) {
        trust::write_record(RECORD, json!({ "servers": servers }), context)?;
    }
    Ok(changes)
}

/// Accepts the tools as they were last seen. Returns the changes that this accepts, by server.
pub(crate) fn accept(context: Context) -> Result<BTreeMap<String, Vec<String>>, Error> {
    let (mut servers, mut accepted) = (read(context)?, BTreeMap::new());
    for (name, entry) in &mut servers {
        accepted.insert(name.clone(), changes(entry));
        *entry = json!({ "trusted": entry["seen"], "seen": entry["seen"] });
    }
    accepted.retain(|_, changes: &mut Vec<String>| !changes.is_empty());
    if !accepted.is_empty() {
        trust::write_record(RECORD, json!({ "servers": servers }), context)?;
    }
    Ok(accepted)
}

fn read(context: Context) -> Result<Map<String, Value>, Error> {
    let record = trust::read_record(RECORD, context)?;
    Ok(record.and_then(|record| record["servers"].as_object().cloned()).unwrap_or_default())
}

fn changes(entry: &Value) -> Vec<String> {
    let change = |(name, now): (&String, &Value)| {
        let how = match &entry["trusted"][name] {
            then if then == now => return None,
            Value::Null => "new",
            then if then[0] == now[0] => "description",
            _ => "schema",
        };
        Some(format!("{} ({how})", outboard_core::text::headline(name, 80)))
    };
    entry["seen"].as_object().into_iter().flatten().filter_map(change).collect()
}
