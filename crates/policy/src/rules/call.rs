//! A call taken apart into the commands that it runs and the files that it names.

use serde_json::Value;

use super::path::Access;
use super::set::RuleSet;
use super::shell::{Command, Script};
use super::{BASH, EXEC, Places, Rule, Subject, binding};

/// How much of a command or a path is quoted in a reason, in characters.
const MAX_QUOTED: usize = 200;
/// How many directories a script's `cd` commands are followed into.
const MAX_DIRECTORIES: usize = 64;
/// The longest of those directories, in bytes.
const MAX_DIRECTORY_BYTES: usize = 4096;

pub struct Call<'a> {
    subject: &'a Subject<'a>,
    places: &'a Places,
    cwd: Vec<&'a str>,
    /// Empty for other tools, and where no rule could bear on it.
    script: Script,
    files: Vec<File>,
}

pub struct File {
    pub access: Access,
    /// Absolute and canonical.
    pub path: String,
    /// False where it depends on something that the shell computes.
    certain: bool,
}

/// Something that needs a rule of its own where the default is not allow.
pub enum Part<'a> {
    Whole,
    Command(&'a Command),
    File(&'a File),
}

impl<'a> Call<'a> {
    pub fn new(
        subject: &'a Subject<'a>,
        places: &'a Places,
        needs_parsing: impl Fn(&str) -> bool,
    ) -> Call<'a> {
        let text = |name| subject.input.get(name).and_then(Value::as_str);
        let script = match subject.tool {
            BASH => text("command").filter(|source| needs_parsing(source)).map(Script::parse),
            EXEC => subject.input.get("argv").and_then(Value::as_array).and_then(|argv| {
                let argv: Vec<&str> = argv.iter().filter_map(Value::as_str).collect();
                needs_parsing(&argv.concat()).then(|| Script::of_argv(&argv))
            }),
            _ => None,
        };
        let script = script.unwrap_or_default();
        let cwd = places.canonical(&[], subject.cwd);
        let start = places.resolve(&[], subject.cwd);
        let mut files = redirected_files(&script, places, &start);
        if let Some(access) = Access::of_tool(subject.tool) {
            let path = text("file_path").or(text("notebook_path")).or(text("path")).unwrap_or(".");
            let mut add = |names: Vec<&str>| {
                files.push(File { access, path: format!("/{}", names.join("/")), certain: true });
            };
            match text("pattern").filter(|_| subject.tool == "Glob") {
                Some(pattern) => add(places.canonical(&places.resolve(&start, path), pattern)),
                None => add(places.canonical(&start, path)),
            }
        }
        Call { subject, places, cwd, script, files }
    }

    pub fn tool(&self) -> &str {
        self.subject.tool
    }

    fn names<'f>(&'f self, file: &'f File) -> Vec<&'f str> {
        self.places.resolve(&[], &file.path)
    }

    /// A deny or ask rule that matches any part, and a description of that part.
    pub fn restricted_by<'s>(&self, set: &'s RuleSet, denies: bool) -> Option<(&'s Rule, String)> {
        let whole = || Some((set.find(self.subject)?, self.describe(&Part::Whole)));
        let command = || {
            let mut sightings = self.script.sightings.iter();
            sightings.find_map(|seen| Some((set.commands.find(seen)?, quote(&seen.text))))
        };
        let compound = || {
            let mut sources = self.script.sources.iter();
            sources.find_map(|text| Some((set.commands.find_compound(text)?, quote(text))))
        };
        let file = || {
            self.files.iter().find_map(|file| {
                let names = self.names(file);
                let mut indexes = binding(set, file.access, denies);
                let id = indexes.find_map(|index| index.find(&names, Some(&self.cwd)))?;
                Some((id, self.describe(&Part::File(file))))
            })
        };
        let (id, what) = whole().or_else(command).or_else(compound).or_else(file)?;
        Some((set.rule(id), what))
    }

    /// A deny or ask rule that may match what cannot be read off the call, and why it cannot.
    pub fn doubted_by<'s>(&self, set: &'s RuleSet) -> Option<(&'s Rule, String)> {
        let command = || {
            let doubt = self.script.doubt.as_ref()?;
            let hidden_write = set.edits.first_rule().filter(|_| self.script.unreadable);
            Some((set.commands.first_rule().or(hidden_write)?, doubt.clone()))
        };
        let subcommand = || {
            self.script.sightings.iter().find_map(|seen| {
                let id = set.commands.find_possible(seen)?;
                Some((id, format!("the subcommand in {} is computed", quote(&seen.text))))
            })
        };
        let file = || {
            self.files.iter().find(|file| !file.certain && file.access == Access::Edit)?;
            Some((set.edits.first_rule()?, "the target of a redirect is computed".to_owned()))
        };
        let (id, why) = command().or_else(subcommand).or_else(file)?;
        Some((set.rule(id), why))
    }

    /// Whether a rule matches the call as a whole.
    pub fn is_named_by(&self, set: &RuleSet) -> bool {
        set.find(self.subject).is_some()
            || self.script.sources.first().is_some_and(|source| set.commands.has_verbatim(source))
    }

    /// Never empty.
    pub fn parts(&self) -> Vec<Part<'_>> {
        let is_command = matches!(self.subject.tool, BASH | EXEC);
        // Reading through `<` is no more than the command could do by itself.
        let files = self.files.iter().filter(|file| !is_command || file.access == Access::Edit);
        let commands = self.script.commands.iter().map(Part::Command);
        let mut parts: Vec<Part> = commands.chain(files.map(Part::File)).collect();
        if parts.is_empty() || self.script.doubt.is_some() {
            parts.push(Part::Whole);
        }
        parts
    }

    pub fn grants(&self, set: &RuleSet, part: &Part) -> bool {
        match part {
            Part::Whole => false,
            Part::Command(command) => command.is_bare_cd || set.commands.grants(command),
            Part::File(file) => {
                let is_redirect = Access::of_tool(self.subject.tool).is_none();
                is_redirect && (set.has_bare("Edit") || set.has_bare("Write"))
                    || file.certain
                        && set.paths(file.access).find(&self.names(file), None).is_some()
            }
        }
    }

    /// Whether the call does nothing but what a profile's rules name.
    pub fn is_wholly_in(&self, set: &RuleSet) -> bool {
        if self.is_named_by(set) {
            return true;
        }
        if !matches!(self.subject.tool, BASH | EXEC) {
            return self.parts().iter().all(|part| self.grants(set, part));
        }
        let mut commands = self.script.commands.iter().filter(|cmd| !cmd.is_bare_cd).peekable();
        // After a `cd`, `./install.sh` is another file.
        let moved = !self.script.directories.is_empty();
        !self.script.elaborate
            && self.script.doubt.is_none()
            && commands.peek().is_some()
            && commands.all(|cmd| set.commands.grants(cmd) && !(moved && cmd.is_relative))
    }

    pub fn describe(&self, part: &Part) -> String {
        match part {
            Part::Whole => format!("This {} call", self.subject.tool),
            Part::Command(command) => quote(command.text.trim_end()),
            Part::File(File { access: Access::Read, path, .. }) => {
                format!("Reading {}", quote(path))
            }
            Part::File(File { path, .. }) => format!("Writing {}", quote(path)),
        }
    }
}

/// Any `cd` may fail or be skipped, so a relative target is tried in every directory reached.
fn redirected_files(script: &Script, places: &Places, start: &[&str]) -> Vec<File> {
    if script.redirects.is_empty() {
        return Vec::new();
    }
    let mut directories = vec![start.to_vec()];
    let mut followed = script.directories.len() <= MAX_DIRECTORIES;
    for target in script.directories.iter().take(MAX_DIRECTORIES) {
        let reached: Vec<_> = directories.iter().map(|d| places.resolve(d, &target.text)).collect();
        let is_short = |names: &Vec<&str>| {
            names.iter().map(|n| n.len() + 1).sum::<usize>() <= MAX_DIRECTORY_BYTES
        };
        followed &= reached.iter().all(is_short);
        directories.extend(reached.into_iter().filter(is_short));
        directories.sort_unstable();
        directories.dedup();
        if target.is_computed() || directories.len() > MAX_DIRECTORIES {
            followed = false;
            directories.truncate(MAX_DIRECTORIES);
        }
    }
    let mut files = Vec::new();
    for (access, target) in &script.redirects {
        let absolute = target.text.starts_with(['/', '~']);
        let certain = !target.is_computed() && (absolute || followed);
        for directory in directories.iter().take(if absolute { 1 } else { usize::MAX }) {
            let path = format!("/{}", places.canonical(directory, &target.text).join("/"));
            if !matches!(path.as_str(), "/dev/null" | "/dev/stdout" | "/dev/stderr") {
                files.push(File { access: *access, path, certain });
            }
        }
    }
    files
}

fn quote(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED) {
        Some((cut, _)) => format!("`{}…`", &text[..cut]),
        None => format!("`{text}`"),
    }
}
