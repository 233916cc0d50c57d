//! Entries of `sandbox.hide`. They are in `.gitignore` syntax, where a path as people type it,
//! such as `./key.pem`, would match nothing.

use std::path::Path;

use crate::error::shown;
use crate::layer::Layer;
use crate::{Config, SecretSource};

/// The patterns that one entry stands for.
pub fn patterns(layer: &Layer, entry: &str) -> Result<Vec<String>, String> {
    let (sign, text) = entry.strip_prefix('!').map_or(("", entry), |text| ("!", text));
    if text.split_once('{').is_some_and(|(_, rest)| rest.contains(',') && rest.contains('}')) {
        return Err(format!("{} has a {{list}}; write an entry for each name", shown(entry)));
    }
    let root = layer.context.project_root;
    let in_project = |path: &Path| Some(format!("/{}", path.strip_prefix(root).ok()?.to_str()?));
    let outside = || {
        let entry = shown(entry);
        format!("{entry} is outside the project, and `hide` covers only the project; remove it")
    };
    let found = if text.starts_with("../") {
        return Err(outside());
    } else if text.starts_with("~/") {
        vec![in_project(&layer.locate(text)?).ok_or_else(outside)?]
    } else if let Some(rest) = text.strip_prefix("./") {
        vec![format!("/{rest}")]
    } else {
        // A leading `/` is the project's top, so a full path can be read in two ways.
        let inside = text.strip_prefix("/workspace/").map(|rest| format!("/{rest}"));
        inside.or_else(|| in_project(Path::new(text))).into_iter().chain([text.into()]).collect()
    };
    Ok(found.into_iter().map(|pattern| format!("{sign}{pattern}")).collect())
}

/// A secret's file in the project would otherwise be copied into the sandbox with the rest.
pub fn add_secret_files(config: &mut Config, project_root: &Path) {
    for secret in config.secrets.values() {
        if let SecretSource::File(path) = &secret.source
            && let (Ok(path), Ok(root)) = (path.canonicalize(), project_root.canonicalize())
            && let Ok(inside) = path.strip_prefix(root)
        {
            let mut pattern = String::from("/");
            for c in inside.to_string_lossy().chars() {
                pattern.extend("\\*?[ ".contains(c).then_some('\\').into_iter().chain([c]));
            }
            config.sandbox.hide.push(pattern);
        }
    }
}
