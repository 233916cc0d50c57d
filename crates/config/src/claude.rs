//! Claude Code's settings files. Their deny and ask rules hold here too.

use std::path::{Path, PathBuf};

use outboard_policy::rules::{BadRule, Rule};
use serde_json::{Map, Value};

use crate::error::Problem;
use crate::home::{absolute, user_dir};
use crate::layer::{Context, Draft};
use crate::{Error, text};

pub const SHARED: &str = ".claude/settings.json";
pub const LOCAL: &str = ".claude/settings.local.json";

pub struct Settings {
    path: PathBuf,
    text: String,
    pub keys: Map<String, Value>,
}

impl Settings {
    /// A broken file is an error, since going on would drop the rules that it was meant to hold.
    pub fn read(path: &Path) -> Result<Option<Settings>, Error> {
        let Some(text) = text::read(path)?.filter(|text| !text.trim().is_empty()) else {
            return Ok(None);
        };
        let keys = serde_json::from_str(&text).map_err(|error| {
            let message = format!(
                "this is not a valid JSON object ({error}); its deny rules would be lost, so \
                 correct it or move it away"
            );
            Problem { line: error.line().max(1), message }.in_file(path)
        })?;
        Ok(Some(Settings { path: path.to_owned(), text, keys }))
    }

    /// An error at the line where `value` first stands.
    fn problem(&self, value: &str, message: String) -> Error {
        let at = self.text.find(&Value::from(value).to_string()).unwrap_or_default();
        Problem { line: 1 + self.text[..at].matches('\n').count(), message }.in_file(&self.path)
    }

    /// The texts in `permissions.<list>`.
    pub fn list(&self, list: &str) -> Result<Vec<&str>, Error> {
        let wrong =
            |key| self.problem(key, format!("`permissions.{list}` must be a list of rules"));
        let permissions = match self.keys.get("permissions") {
            None | Some(Value::Null) => return Ok(Vec::new()),
            Some(permissions) => permissions.as_object().ok_or_else(|| wrong("permissions"))?,
        };
        match permissions.get(list) {
            None | Some(Value::Null) => Ok(Vec::new()),
            Some(Value::Array(items)) => {
                items.iter().map(|item| item.as_str().ok_or_else(|| wrong(list))).collect()
            }
            Some(_) => Err(wrong(list)),
        }
    }

    /// `base` is what a leading `/` stands for, if not the project.
    fn rules(&self, list: &str, base: Option<&str>) -> Result<Vec<Rule>, Error> {
        let read = |text: &str| {
            let rule: Rule = text.parse()?;
            match (base, rule.specifier().filter(|_| rule.is_about_paths())) {
                (Some(base), Some(path)) if path.starts_with('/') && !path.starts_with("//") => {
                    format!("{}({base}{path})", rule.tool()).parse()
                }
                _ => Ok(rule),
            }
        };
        let placed = |text| read(text).map_err(|e: BadRule| self.problem(text, e.to_string()));
        self.list(list)?.into_iter().map(placed).collect()
    }
}

pub fn add_rules(draft: &mut Draft, context: Context) -> Result<(), Error> {
    let own_dir = absolute(context.env, "CLAUDE_CONFIG_DIR")
        .or_else(|| Some(user_dir(context.env)?.join(".claude")));
    let permissions = &mut draft.config.permissions;
    if let Some(dir) = own_dir
        && let Some(settings) = Settings::read(&dir.join("settings.json"))?
    {
        let base = format!("/{}", dir.display());
        permissions.deny.extend(settings.rules("deny", Some(&base))?);
        permissions.ask.extend(settings.rules("ask", Some(&base))?);
    }
    for name in [SHARED, LOCAL] {
        if let Some(settings) = Settings::read(&context.project_root.join(name))? {
            permissions.deny.extend(settings.rules("deny", None)?);
            draft.untrusted_asks.extend(settings.rules("ask", None)?);
        }
    }
    Ok(())
}
