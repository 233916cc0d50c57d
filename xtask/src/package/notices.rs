//! The licences of all that is in the binary: crates, the console's npm packages, and the toolchain's.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::read;
use crate::shell::{cargo, checkout, output};

const RULE: &str =
    "================================================================================";
const FILE_NAMES: [&str; 6] = ["licen", "unlicen", "copying", "copyright", "notice", "third"];
const NOT_BUILT: [&str; 6] = ["node_modules", "tests", "test", "testdata", "examples", "benches"];

struct Part {
    name: String,
    licence: String,
    source: String,
    authors: String,
    dir: PathBuf,
}

/// Each text stands once, below the names of all who have it.
pub fn gather(work: &Path) -> Result<String> {
    let mut notices = include_str!("notices.txt").to_owned();
    let mut texts = BTreeMap::<String, BTreeSet<String>>::new();
    let lgpl = read(Path::new("/usr/share/common-licenses/LGPL-2.1"))?;
    texts.entry(lgpl).or_default().insert("the GNU C Library".to_owned());
    for (title, parts) in [("Crates", crates()?), ("npm packages", npm_packages(work)?)] {
        writeln!(notices, "\n{title}\n")?;
        for Part { name, licence, source, authors, dir } in parts {
            writeln!(notices, "  {name}: {licence}; {source}")?;
            let files = licence_files(&dir)?;
            if files.is_empty() {
                writeln!(notices, "    It comes with no text of its licence. Authors: {authors}")?;
            }
            for file in files {
                let text = read(&file)?.replace('\r', "");
                texts.entry(text.trim_matches('\n').to_owned()).or_default().insert(name.clone());
            }
        }
    }
    for (text, names) in texts {
        writeln!(notices, "\n{RULE}\n{}\n{RULE}\n\n{text}", Vec::from_iter(names).join("\n"))?;
    }
    Ok(notices)
}

/// Those that are linked into the binary or its guest. `cargo deny` judges their licences.
fn crates() -> Result<Vec<Part>> {
    let mut tree = cargo(&["tree", "--locked", "--edges=normal,no-proc-macro", "--prefix=none"]);
    let tree = output(tree.args(["--package=outboard", "--package=outboard-guest"]))?;
    let linked = BTreeSet::from_iter(tree.lines().map(|line| line.trim_end_matches(" (*)")));
    let host = output(Command::new("rustc").arg("--print=host-tuple"))?;
    let mut metadata = cargo(&["metadata", "--locked", "--format-version=1", "--filter-platform"]);
    let metadata: Value = serde_json::from_str(&output(metadata.arg(host.trim()))?)?;
    let part = |package: &Value| {
        let name = format!("{} v{}", text(&package["name"]), text(&package["version"]));
        let dir = Path::new(&text(&package["manifest_path"])).parent()?.to_owned();
        let (licence, source) = (text(&package["license"]), text(&package["repository"]));
        let authors = Vec::from_iter(package["authors"].as_array()?.iter().map(text));
        let authors = if authors.is_empty() { text(&Value::Null) } else { authors.join(", ") };
        // The lines of our own crates end with their paths.
        linked.contains(name.as_str()).then_some(Part { name, licence, source, authors, dir })
    };
    let packages = metadata["packages"].as_array().context("cargo lists no packages")?;
    Ok(packages.iter().filter_map(part).collect())
}

/// Those of the console and of its bundler, whose licences must be allowed in `deny.toml` too.
fn npm_packages(work: &Path) -> Result<Vec<Part>> {
    let copy = work.join("console");
    fs::create_dir_all(&copy)?;
    for name in ["package.json", "package-lock.json", ".npmrc"] {
        fs::copy(checkout().join("console").join(name), copy.join(name))?;
    }
    let flags = "--omit=dev --omit=optional --ignore-scripts --no-audit --no-fund --prefer-offline";
    output(Command::new("npm").arg("ci").args(flags.split(' ')).current_dir(&copy))?;
    let lock: Value = serde_json::from_str(&read(&copy.join("package-lock.json"))?)?;
    let (policy, mut parts) = (read(&checkout().join("deny.toml"))?, Vec::new());
    for (path, package) in lock["packages"].as_object().context("npm's lock has no packages")? {
        let dir = copy.join(path);
        let Some((_, name)) = path.rsplit_once("node_modules/").filter(|_| dir.exists()) else {
            continue;
        };
        let (name, licence) =
            (format!("{name} {}", text(&package["version"])), text(&package["license"]));
        ensure!(
            is_allowed(&licence, &policy),
            "{name} is under {licence:?}, which deny.toml does not allow"
        );
        let about: Value = serde_json::from_str(&read(&dir.join("package.json"))?)?;
        let source = text(about["repository"].get("url").unwrap_or(&about["repository"]));
        let authors = text(about["author"].get("name").unwrap_or(&about["author"]));
        parts.push(Part { name, licence, source, authors, dir });
    }
    Ok(parts)
}

/// An expression with both AND and OR passes only if all its licences do.
fn is_allowed(expression: &str, policy: &str) -> bool {
    let is_listed =
        |name: &str| policy.lines().any(|line| line.trim().starts_with(&format!("{name:?},")));
    let words = expression.split([' ', '(', ')']);
    let mut names = words.filter(|word| !["", "AND", "OR"].contains(word));
    if expression.contains(" AND ") { names.all(is_listed) } else { names.any(is_listed) }
}

/// Also from below, where a crate keeps the C library that it builds.
fn licence_files(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    let is_of_licences = dir.file_name().is_some_and(|name| name.eq_ignore_ascii_case("licenses"));
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        let is_code =
            [".rs", ".js", ".mjs", ".ts", ".map", ".c", ".h"].iter().any(|it| name.ends_with(it));
        let is_named = FILE_NAMES.iter().any(|it| name.starts_with(it)) && !is_code;
        match entry.file_type()?.is_dir() {
            true if NOT_BUILT.contains(&name.as_str()) => {}
            true => files.extend(licence_files(&entry.path())?),
            false => files.extend((is_named || is_of_licences).then(|| entry.path())),
        }
    }
    Ok(files)
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or("not stated").to_owned()
}
