//! Finds every command that a piece of shell source would run.

mod heredoc;
mod parser;
mod tree;
mod word;
mod wrappers;

use super::path::Access;
use word::Word;
use wrappers::Inner;

/// The longest script that is read, in bytes. A longer one counts as unparsable.
pub const MAX_SCRIPT_BYTES: usize = 256 << 10;
/// How deep substitutions, wrappers and `bash -c` are followed. Deeper counts as unparsable.
pub const MAX_NESTING: usize = 24;
/// Nested source is parsed again at each level; this bounds the sum.
const MAX_PARSED_BYTES: usize = 2 * MAX_SCRIPT_BYTES;

/// Variables that cannot make a program run other code, so that allow rules look past them.
const SAFE_VARIABLES: [&str; 21] = [
    "CARGO_TERM_COLOR",
    "CGO_ENABLED",
    "CI",
    "COLUMNS",
    "FORCE_COLOR",
    "GO111MODULE",
    "GOARCH",
    "GOOS",
    "LANG",
    "LANGUAGE",
    "LC_ALL",
    "LC_CTYPE",
    "LC_TIME",
    "NODE_ENV",
    "NO_COLOR",
    "PYTHONDONTWRITEBYTECODE",
    "PYTHONUNBUFFERED",
    "RUST_BACKTRACE",
    "RUST_LOG",
    "TERM",
    "TZ",
];

/// One way to read a command, for deny and ask rules.
#[derive(Debug)]
pub struct Sighting {
    pub text: String,
    /// The start of `text`, if the rest is computed.
    pub known: Option<String>,
}

/// A command as allow and profile rules must name it.
#[derive(Debug, Default)]
pub struct Command {
    pub text: String,
    /// How much of `text` a rule must spell out: unknown assignments and a program's directory.
    pub spelled: usize,
    pub is_bare_cd: bool,
    /// The program is named by a relative path.
    pub is_relative: bool,
}

#[derive(Debug, Default)]
pub struct Script {
    /// The call's own source first, then what it hands to `eval` and its like.
    pub sources: Vec<String>,
    pub sightings: Vec<Sighting>,
    pub commands: Vec<Command>,
    pub redirects: Vec<(Access, Word)>,
    /// The targets of `cd`, in order.
    pub directories: Vec<Word>,
    /// Why the script may run more than was found.
    pub doubt: Option<String>,
    /// Not even its redirects are known.
    pub unreadable: bool,
    /// It holds more than commands, lists, pipes, redirects and plain variables.
    pub elaborate: bool,
    parsed_bytes: usize,
}

impl Script {
    pub fn parse(source: &str) -> Script {
        let mut script = Script::default();
        script.read_source(source, 0);
        script
    }

    pub fn of_argv(argv: &[&str]) -> Script {
        let mut script = Script::default();
        script.read_command(&[], &argv.iter().map(|arg| Word::literal(arg)).collect::<Vec<_>>(), 0);
        // So that a rule for a whole script does not match what `sh -c` is given.
        script.sources.insert(0, String::new());
        script
    }

    fn suspect(&mut self, why: impl Into<String>) {
        self.doubt.get_or_insert_with(|| why.into());
    }

    fn give_up(&mut self, why: impl Into<String>) {
        self.unreadable = true;
        self.suspect(why);
    }

    fn is_too_deep(&mut self, depth: usize) -> bool {
        if depth > MAX_NESTING {
            self.give_up(format!("the command nests over {MAX_NESTING} levels deep"));
        }
        depth > MAX_NESTING
    }

    fn read_source(&mut self, source: &str, depth: usize) {
        self.parsed_bytes += source.len();
        if source.len() > MAX_SCRIPT_BYTES || self.parsed_bytes > MAX_PARSED_BYTES {
            return self.give_up(format!("the command is over {MAX_SCRIPT_BYTES} bytes long"));
        }
        if self.is_too_deep(depth) {
            return;
        }
        self.sources.push(source.to_owned());
        // Many commands are just words, and need no parser.
        if source.bytes().all(|byte| byte.is_ascii_alphanumeric() || b" -_./:,@".contains(&byte)) {
            let words: Vec<Word> = source.split_whitespace().map(Word::literal).collect();
            return self.read_command(&[], &words, depth);
        }
        tree::read(self, source, depth);
    }

    fn read_command(&mut self, assignments: &[Word], words: &[Word], depth: usize) {
        // The parser takes assignments for arguments when they follow `time` or `coproc`.
        let late = words.iter().take_while(|word| word.assigned_name().is_some()).count();
        let assignments = [assignments, &words[..late]].concat();
        let words = &words[late..];
        let Some((name, args)) = words.split_first() else {
            return self.require(&assignments, words);
        };
        if self.is_too_deep(depth) {
            return;
        }
        if name.is_computed() {
            self.suspect("a command's name is computed");
        }
        if !assignments.is_empty() {
            self.sight(word::join(&[&assignments, words].concat()));
        }
        let program = self.sight_program(words);
        if matches!(program, "cd" | "pushd") {
            let target = args.iter().find(|arg| !arg.text.starts_with('-'));
            self.directories.push(target.cloned().unwrap_or_else(|| Word::literal("~")));
        }
        let inner = wrappers::inner(program, args);
        if let [Inner::Same(command)] = inner.as_slice()
            && program == name.text
        {
            return self.read_command(&assignments, command, depth + 1);
        }
        self.require(&assignments, words);
        for inner in inner {
            match inner {
                Inner::Command(words) | Inner::Same(words) => {
                    self.read_command(&[], &words, depth + 1);
                }
                Inner::Source(source) => {
                    if source.is_computed() {
                        self.suspect(format!("what `{program}` runs is computed"));
                    }
                    self.read_source(&source.text, depth + 1);
                }
                Inner::File(words) => _ = self.sight_program(&words),
                Inner::Unseen(why) => self.suspect(why),
            }
        }
    }

    fn sight(&mut self, command: Word) {
        let known = command.computed_at.and_then(|at| command.text.get(..at)).map(str::to_owned);
        self.sightings.push(Sighting { text: command.text.trim_end().to_owned(), known });
    }

    /// Notes a command under each name of its program, and returns the shortest.
    fn sight_program<'a>(&mut self, words: &'a [Word]) -> &'a str {
        let Some((name, args)) = words.split_first() else { return "" };
        let program = name.text.rsplit('/').next().unwrap_or_default();
        self.sight(word::join(words));
        let mut names = vec![&*name.text, name.text.trim_start_matches("./"), program];
        names.dedup();
        for name in &names[1..] {
            self.sight(word::join(&[&[Word::literal(name)], args].concat()));
        }
        let subcommand = if program == "git" { skip_git_options(args) } else { args };
        if subcommand.len() < args.len() {
            self.sight(word::join(&[&[Word::literal(program)], subcommand].concat()));
        }
        program
    }

    /// Notes a command that must be allowed.
    fn require(&mut self, assignments: &[Word], words: &[Word]) {
        let is_safe = |word: &Word| {
            !word.is_computed() && word.assigned_name().is_some_and(|n| SAFE_VARIABLES.contains(&n))
        };
        let shown = if assignments.iter().all(is_safe) { &[] } else { assignments };
        if shown.is_empty() && words.is_empty() {
            return;
        }
        let name = words.first().map_or("", |name| &name.text);
        let name_starts = shown.iter().map(|word| word.text.len() + 1).sum::<usize>();
        let directory = name.rfind('/').map_or(0, |slash| slash + 1);
        let text = word::join(&[shown, words].concat()).text;
        // `"npm install"` as one word is some other program than `npm`.
        let spelled = match name.contains(' ') {
            true => usize::MAX,
            false => text.len().min(name_starts + directory),
        };
        self.commands.push(Command {
            text,
            spelled,
            is_bare_cd: shown.is_empty()
                && matches!(words, [_, target] if name == "cd" && !target.is_computed()),
            is_relative: directory > 0 && !name.starts_with('/'),
        });
    }
}

/// `git -C dir push` is a `git push`.
fn skip_git_options(mut args: &[Word]) -> &[Word] {
    const VALUED: [&str; 6] =
        ["-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env"];
    while let Some(option) = args.first().filter(|arg| arg.text.starts_with('-')) {
        args = args.get(1 + usize::from(VALUED.contains(&&*option.text))..).unwrap_or_default();
    }
    args
}
