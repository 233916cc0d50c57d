//! A first `outboard.yaml`, from what is already in the project.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use outboard_policy::net::HostPattern;
use serde_json::Value;

use crate::claude::{self, Settings};
use crate::error::shown;
use crate::{Cache, Error, settings, text};

const MARKERS: [(Cache, &[&str]); 3] = [
    (Cache::Npm, &["package-lock.json", "yarn.lock", "pnpm-lock.yaml", "bun.lock", "package.json"]),
    (Cache::Pip, &["requirements.txt", "uv.lock", "poetry.lock", "Pipfile.lock", "pyproject.toml"]),
    (Cache::Cargo, &["Cargo.lock", "Cargo.toml"]),
];
/// How many of the project's top-level entries are searched for those.
const MAX_SEARCHED: usize = 1000;
/// Variables with these in their names are not copied into a file that is meant to be committed.
const SECRET_WORDS: [&str; 7] = ["KEY", "TOKEN", "SECRET", "PASS", "AUTH", "CREDENTIAL", "DSN"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Initial {
    pub text: String,
    /// Each setting that was found and left out, with the reason.
    pub not_carried: Vec<String>,
}

#[derive(Default)]
struct Findings {
    caches: BTreeSet<Cache>,
    hosts: BTreeSet<HostPattern>,
    env: BTreeMap<String, String>,
    /// By the name of their list.
    rules: BTreeMap<&'static str, Vec<String>>,
    denies_by_default: bool,
    not_carried: Vec<String>,
}

/// Writes nothing.
pub fn init(project_root: &Path) -> Result<Initial, Error> {
    let path = project_root.join(crate::source::OTHER_NAME);
    if path.exists() {
        return Err(Error::File {
            path,
            message: "it exists; edit it, or move it away first".into(),
        });
    }
    let mut found = Findings { hosts: remote_hosts(project_root), ..Findings::default() };
    let entries = fs::read_dir(project_root).map_err(Error::io("read", project_root))?;
    let below = entries.flatten().take(MAX_SEARCHED).map(|entry| entry.path());
    for dir in below.chain([project_root.to_owned()]).filter(|path| path.is_dir()) {
        let used = MARKERS.iter().filter(|(_, names)| names.iter().any(|n| dir.join(n).is_file()));
        found.caches.extend(used.map(|(cache, _)| *cache));
    }
    for name in [claude::SHARED, claude::LOCAL] {
        if let Some(settings) = Settings::read(&project_root.join(name))? {
            found.carry(name, &settings)?;
        }
    }
    Ok(Initial { text: found.render(), not_carried: found.not_carried })
}

impl Findings {
    fn skip(&mut self, file: &str, what: &str, why: &str) {
        self.not_carried.push(format!("{file}: {}: {why}", shown(what)));
    }

    fn carry(&mut self, file: &str, settings: &Settings) -> Result<(), Error> {
        for list in ["deny", "ask", "allow"] {
            for text in settings.list(list)? {
                self.carry_rule(file, list, text);
            }
        }
        for (key, value) in &settings.keys {
            let fields = value.as_object().into_iter().flatten();
            match key.as_str() {
                "$schema" => {}
                "env" => fields.for_each(|(name, value)| self.carry_variable(file, name, value)),
                "permissions" | "sandbox" => {
                    fields.for_each(|(name, value)| {
                        self.carry_field(file, &format!("{key}.{name}"), value)
                    });
                }
                "model" => self.skip(file, key, "set `model` to anthropic/ID"),
                _ => self.skip(file, key, "Outboard has no such setting"),
            }
        }
        Ok(())
    }

    fn carry_rule(&mut self, file: &str, list: &'static str, text: &str) {
        let rule = match settings::rule(text) {
            Ok(rule) if settings::TOOLS.contains(&rule.tool()) || rule.is_about_paths() => rule,
            Ok(rule) if rule.tool().contains('*') || rule.tool().starts_with("mcp__") => rule,
            Ok(_) => return self.skip(file, text, "Outboard has no such tool"),
            Err(why) => return self.skip(file, text, &why),
        };
        if list == "allow" {
            let domain = rule.specifier().and_then(|specifier| specifier.strip_prefix("domain:"));
            self.hosts.extend(domain.and_then(|domain| domain.parse().ok()));
            // These are one person's past approvals, and commands in them often hold tokens.
            if file == claude::LOCAL && domain.is_none() {
                let note = format!(
                    "{file}: its allow rules are personal, and calls are allowed by default"
                );
                if !self.not_carried.contains(&note) {
                    self.not_carried.push(note);
                }
                return;
            }
        }
        let rules = self.rules.entry(list).or_default();
        if !rules.contains(&rule.to_string()) {
            rules.push(rule.to_string());
        }
    }

    fn carry_variable(&mut self, file: &str, name: &str, value: &Value) {
        let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let upper = name.to_uppercase();
        let why = if SECRET_WORDS.iter().any(|word| upper.contains(word)) || value.contains('@') {
            "it may be a credential; add it under `secrets`, with its hosts"
        } else if ["CLAUDE_", "ANTHROPIC_", "DISABLE_", "OTEL_"].iter().any(|s| name.starts_with(s))
        {
            "it is for Claude Code itself"
        } else if file == claude::LOCAL {
            "it is personal; put it in your own outboard.yaml"
        } else if settings::variable(name).is_err() || value.contains('\0') {
            "it is not a valid variable"
        } else {
            self.env.insert(name.to_owned(), value);
            return;
        };
        self.skip(file, &format!("env.{name}"), why);
    }

    fn carry_field(&mut self, file: &str, key: &str, value: &Value) {
        match key {
            "permissions.deny" | "permissions.ask" | "permissions.allow" | "sandbox.enabled" => {}
            "permissions.defaultMode" if value == "dontAsk" => self.denies_by_default = true,
            "permissions.defaultMode" => self.skip(file, key, "see `permissions.default`"),
            "permissions.additionalDirectories" => self.skip(file, key, "see `sandbox.volumes`"),
            "sandbox.network" => {
                for (name, value) in value.as_object().into_iter().flatten() {
                    self.carry_field(file, &format!("{key}.{name}"), value);
                }
            }
            "sandbox.network.allowedDomains" => {
                for domain in value.as_array().into_iter().flatten().filter_map(Value::as_str) {
                    match domain.parse() {
                        Ok(host) => _ = self.hosts.insert(host),
                        Err(_) => self.skip(file, domain, "it is not a host"),
                    }
                }
            }
            _ => self.skip(file, key, "Outboard has no such setting"),
        }
    }

    fn render(&self) -> String {
        // A JSON string is a YAML string too.
        let quote = |text: &str| Value::from(text).to_string();
        let mut lines: Vec<String> = Vec::new();
        let mut add = |line: &str| lines.push(line.to_owned());
        add("# Outboard's settings for this project. Every key is optional.");
        add("# What widens the agent's rights counts only after `outboard trust`.\n");
        add("sandbox:");
        add("  # memory: 4g");
        add("  # timeout: 10m             # the most that one command may take");
        let unread = self.rules.get("deny").into_iter().flatten().filter_map(|it| hide_entry(it));
        let unread: Vec<_> = unread.map(quote).collect();
        if !unread.is_empty() {
            // Left to the user, as such rules often name build output that commands need.
            add("  # Read rules do not stop commands such as cat. For untracked files, this does:");
            add(&format!("  # hide: [{}]", unread.join(", ")));
        }
        if !self.caches.is_empty() {
            let names: Vec<_> = self.caches.iter().map(|cache| cache.name()).collect();
            add(&format!("  caches: [{}]  # downloads outlive the sandbox", names.join(", ")));
        }
        if !self.env.is_empty() {
            add("  env:");
            self.env
                .iter()
                .for_each(|(name, value)| add(&format!("    {}: {}", quote(name), quote(value))));
        }
        add("  network:");
        let off = |is_off: bool| if is_off { "# " } else { "" };
        add(&format!(
            "    {}package_hosts: true  # your npm, pip and cargo registries",
            off(self.caches.is_empty())
        ));
        match self.hosts.is_empty() {
            true => add("    # allowed_hosts: [\"github.com\"]"),
            false => add("    allowed_hosts:"),
        }
        self.hosts.iter().for_each(|host| add(&format!("      - \"{host}\"")));
        add("\n# Deny beats ask beats allow.");
        add("permissions:");
        if self.denies_by_default {
            add("  default: deny");
        }
        for (list, example) in
            [("deny", "Read(secrets/**)"), ("ask", "Bash(git push:*)"), ("allow", "")]
        {
            match self.rules.get(list) {
                Some(rules) => {
                    add(&format!("  {list}:"));
                    rules.iter().for_each(|rule| add(&format!("    - {}", quote(rule))));
                }
                None if example.is_empty() => {}
                None => add(&format!("  # {list}: [\"{example}\"]")),
            }
        }
        add("\n# Inside, a secret is a placeholder. Only its hosts are sent the real value.");
        add("# secrets:");
        add("#   GITHUB_TOKEN: { from_env: GITHUB_TOKEN, hosts: [\"github.com\"] }\n");
        add("# limits: { turns: 200, time: 1h }\n");
        lines.join("\n")
    }
}

/// The path of a `Read` rule, if `hide` can take it as it is.
fn hide_entry(rule: &str) -> Option<&str> {
    let path = rule.strip_prefix("Read(")?.strip_suffix(')')?;
    let is_outside = ["~", "//", "../"].iter().any(|start| path.starts_with(start));
    (!is_outside && !path.contains('{')).then_some(path)
}

/// Read from the file, since running git in a repository can run that repository's code.
fn remote_hosts(project_root: &Path) -> BTreeSet<HostPattern> {
    let read = |path: &Path| text::read(path).ok().flatten().unwrap_or_default();
    let mut git = project_root.join(".git");
    if let Some(linked) = read(&git).trim().strip_prefix("gitdir:") {
        git = project_root.join(linked.trim());
        git = git.join(read(&git.join("commondir")).trim());
    }
    let mut hosts = BTreeSet::new();
    let mut in_remote = false;
    for line in read(&git.join("config")).lines().map(str::trim) {
        if line.starts_with('[') {
            in_remote = line.starts_with("[remote ") || line.starts_with("[submodule ");
        } else if let Some((key, address)) = line.split_once('=')
            && in_remote
            && matches!(key.trim(), "url" | "pushurl")
        {
            hosts.extend(remote_host(address.trim().trim_matches('"')));
        }
    }
    hosts
}

fn remote_host(address: &str) -> Option<HostPattern> {
    if !address.contains("://") {
        let (login, _) = address.split_once(':').filter(|(login, _)| !login.contains('/'))?;
        return login.rsplit('@').next()?.parse().ok();
    }
    let url = url::Url::parse(address).ok()?;
    // An SSH remote is reached over HTTPS, so its port says nothing.
    match url.port().filter(|_| url.scheme().starts_with("http")) {
        Some(port) => format!("{}:{port}", url.host_str()?).parse().ok(),
        None => url.host_str()?.parse().ok(),
    }
}
