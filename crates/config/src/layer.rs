//! Lays one file over what the files before it have said.
//!
//! A file that is not trusted goes through the same code as any other. Each key says whether its
//! value narrows what is already there, and [`Layer::permits`] decides.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use outboard_policy::rules::{self, Rule};

use crate::error::{Problem, nearest, shown};
use crate::home::{Env, Home, user_dir};
use crate::keys::{self, Key, Kind, Shape};
use crate::yaml::{Entry, Node};
use crate::{Config, Error, text, units};

pub type Outcome = Result<(), Problem>;

/// What stays the same for every file.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub home: &'a Home,
    pub project_root: &'a Path,
    pub env: Env<'a>,
}

/// A configuration in the making.
#[derive(Clone, Default)]
pub struct Draft {
    pub config: Config,
    pub package_hosts: bool,
    /// A trusted file has written `sandbox.type` out.
    pub names_backend: bool,
    /// Each profile's name, file and keys. They go over the finished `sandbox`, so they wait.
    pub profiles: Vec<(String, PathBuf, Node)>,
    /// Names of profiles, with the file and line that use them.
    pub profile_uses: Vec<(String, PathBuf, usize)>,
    /// The default that trusted files have chosen.
    pub trusted_default: rules::Default,
    /// Ask rules that must not turn that default's denial into a question.
    pub untrusted_asks: Vec<Rule>,
}

impl Draft {
    /// For when every file has been laid, since only then is the trusted default known.
    pub fn place_untrusted_asks(&mut self) {
        let permissions = &mut self.config.permissions;
        match self.trusted_default {
            rules::Default::Deny => permissions.ask_if_allowed.append(&mut self.untrusted_asks),
            _ => permissions.ask.append(&mut self.untrusted_asks),
        }
    }
}

pub struct Layer<'a> {
    pub draft: &'a mut Draft,
    pub context: Context<'a>,
    pub path: &'a Path,
    pub trusted: bool,
    /// The key being read, such as `sandbox.memory`.
    key: String,
    /// The parts that have no effect for want of trust.
    pub withheld: Vec<String>,
    /// What the file's meaning depends on beyond its text. Trust covers this too.
    pub outside: blake3::Hasher,
}

impl<'a> Layer<'a> {
    pub fn new(draft: &'a mut Draft, context: Context<'a>, path: &'a Path, trusted: bool) -> Self {
        let (key, withheld, outside) = Default::default();
        Layer { draft, context, path, trusted, key, withheld, outside }
    }

    pub fn read(&mut self, keys: &[Key], node: &Node) -> Result<(), Error> {
        self.section(keys, node).map_err(|mut problem| {
            if !self.key.is_empty() {
                problem.message = format!("{}: {}", self.key, problem.message);
            }
            problem.in_file(self.path)
        })
    }

    /// Reads keys in the table's order. After a problem, `self.key` is where it was met.
    pub fn section(&mut self, keys: &[Key], node: &Node) -> Outcome {
        check_keys(node, keys.iter().map(|key| key.name))?;
        for key in keys {
            let Some(Entry { node: value, line, .. }) = node.entry(key.name) else { continue };
            self.within(key.name, |layer| match key.shape {
                // Taken as left out, a limit whose number was lost would be no limit.
                Shape::Value(Kind::Amount | Kind::Text | Kind::Switch | Kind::OneOf(_), _)
                    if value.is_null() =>
                {
                    Err(Problem { line: *line, message: "give a value, or remove the key".into() })
                }
                _ if value.is_null() => Ok(()),
                Shape::Section(_) if key.name == "memory" && value.parse(units::size).is_ok() => {
                    Err(value.problem("a limit on memory belongs at `sandbox.memory`"))
                }
                Shape::Section(keys) => layer.section(keys, value),
                Shape::Value(_, apply) => apply(layer, value),
            })?;
        }
        Ok(())
    }

    pub fn within(&mut self, name: &str, read: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        let length = self.key.len();
        if length > 0 {
            self.key.push('.');
        }
        self.key.extend(name.chars().take(120).flat_map(char::escape_debug));
        read(self)?;
        self.key.truncate(length);
        Ok(())
    }

    /// Whether `node` takes effect. If not, it is noted for the warning.
    pub fn permits(&mut self, node: &Node, only_narrows: bool) -> bool {
        if !self.trusted && !only_narrows {
            // A URL may hold a password.
            let value = node.text().ok().filter(|text| !text.contains('@')).map(shown);
            let value = value.map(|value| format!(" {value}")).unwrap_or_default();
            self.withheld.push(format!("{}{value} (line {})", self.key, node.line));
        }
        self.trusted || only_narrows
    }

    /// Sets a value that is narrower when `narrower(new, old)`.
    pub fn set_if<T>(
        &mut self,
        node: &Node,
        value: T,
        slot: fn(&mut Draft) -> &mut T,
        narrower: impl FnOnce(&T, &T) -> bool,
    ) -> Outcome {
        let only_narrows = narrower(&value, slot(self.draft));
        if self.permits(node, only_narrows) {
            *slot(self.draft) = value;
        }
        Ok(())
    }

    /// Sets a value that only a trusted file may change.
    pub fn set<T: PartialEq>(
        &mut self,
        node: &Node,
        value: T,
        slot: fn(&mut Draft) -> &mut T,
    ) -> Outcome {
        self.set_if(node, value, slot, T::eq)
    }

    /// Sets a value that any file may lower.
    pub fn lower<T: PartialOrd>(
        &mut self,
        node: &Node,
        parse: fn(&str) -> Result<T, String>,
        slot: fn(&mut Draft) -> &mut T,
    ) -> Outcome {
        self.set_if(node, node.parse(parse)?, slot, T::le)
    }

    /// Sets a limit that any file may lower, and that a trusted one may lift with `none`.
    pub fn limit<T: PartialOrd>(
        &mut self,
        node: &Node,
        parse: fn(&str) -> Result<T, String>,
        slot: fn(&mut Draft) -> &mut Option<T>,
    ) -> Outcome {
        self.set_if(node, optional(node, parse)?, slot, |new, old| match (new, old) {
            (Some(new), Some(old)) => new <= old,
            (_, old) => old.is_none(),
        })
    }

    /// A path as written in this file: `~` is the user's home, and a relative one starts here.
    pub fn locate(&self, text: &str) -> Result<PathBuf, String> {
        let path = match text.strip_prefix('~') {
            _ if text.is_empty() => return Err("a path is missing".to_owned()),
            Some(rest) if rest.is_empty() || rest.starts_with('/') => {
                let home =
                    user_dir(self.context.env).ok_or("`~` needs HOME; write the path out")?;
                home.join(rest.trim_start_matches('/'))
            }
            _ => self.path.parent().unwrap_or(Path::new("/")).join(text),
        };
        Ok(path.components().collect())
    }

    /// Makes trust depend on `bytes`.
    pub fn pin(&mut self, bytes: &[u8]) {
        self.outside.update(blake3::hash(bytes).as_bytes());
    }

    /// Makes trust depend on where `path` leads, since a symlink can change under the same text.
    pub fn pin_place(&mut self, path: &Path) -> std::io::Result<PathBuf> {
        let real = path.canonicalize()?;
        self.pin(real.as_os_str().as_bytes());
        Ok(real)
    }

    /// The path of a file whose content is part of the configuration.
    pub fn pinned_file(&mut self, node: &Node) -> Result<PathBuf, Problem> {
        let path = node.parse(|text| self.locate(text))?;
        if self.trusted {
            let missing = || node.problem(format!("there is no file {path:?}; correct the path"));
            let bytes = text::read_bytes(&path).map_err(|error| node.problem(error.to_string()))?;
            self.pin(&bytes.ok_or_else(missing)?);
        }
        Ok(path)
    }
}

pub fn optional<T>(
    node: &Node,
    parse: fn(&str) -> Result<T, String>,
) -> Result<Option<T>, Problem> {
    node.parse(|text| match text.to_lowercase().as_str() {
        "none" | "unlimited" => Ok(None),
        _ => parse(text).map(Some),
    })
}

/// Refuses the first key of `node` that is not among `known`, with the likely fix.
pub fn check_keys<'a>(node: &Node, known: impl Iterator<Item = &'a str> + Clone) -> Outcome {
    let is_known = |name: &str| known.clone().any(|known| known == name);
    let Some(entry) = node.entries()?.iter().find(|entry| !is_known(&entry.name)) else {
        return Ok(());
    };
    let name = &entry.name;
    let all = || known.clone().collect::<Vec<_>>().join(", ");
    let fix = match (keys::home_of(name), nearest(name, known.clone())) {
        _ if name.contains(':') => "put a space after the colon".to_owned(),
        (Some(home), _) => format!("it belongs at `{home}`. The keys here are {}", all()),
        (None, Some(near)) => format!("did you mean `{near}`?"),
        (None, None) => format!("the keys here are {}", all()),
    };
    Err(entry.problem(format!("unknown key {}; {fix}", shown(name))))
}
