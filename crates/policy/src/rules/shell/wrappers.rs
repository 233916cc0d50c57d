//! Programs that run other commands, and where in their arguments those commands are.

use super::word::{self, Word};

/// What a command runs in its turn.
pub enum Inner {
    Command(Vec<Word>),
    /// The command of a wrapper that changes nothing about what runs, and so needs no rule itself.
    Same(Vec<Word>),
    /// Shell source.
    Source(Word),
    /// A shell script in a file, with its arguments.
    File(Vec<Word>),
    /// Commands that cannot be seen, and why.
    Unseen(&'static str),
}

/// A wrapper's short and long options that take a value, and how many operands precede the command.
struct Syntax(&'static str, &'static [&'static str], usize);

fn syntax(name: &str) -> Option<Syntax> {
    Some(match name {
        "nohup" | "command" | "builtin" | "noglob" | "setsid" | "busybox" | "unbuffer"
        | "chronic" | "fakeroot" | "coproc" => Syntax("", &[], 0),
        // The parser takes these for arguments when they follow `time` or `coproc`.
        "!" | "{" | "if" | "then" | "elif" | "else" | "while" | "until" | "do" => {
            Syntax("", &[], 0)
        }
        "exec" => Syntax("a", &[], 0),
        "time" => Syntax("fo", &["format", "output"], 0),
        "timeout" => Syntax("ks", &["kill-after", "signal"], 1),
        "nice" => Syntax("n", &["adjustment"], 0),
        "ionice" => Syntax("cn", &["class", "classdata"], 0),
        "stdbuf" => Syntax("ioe", &["input", "output", "error"], 0),
        "env" => Syntax("uCSa", &["unset", "chdir", "split-string", "argv0"], 0),
        "sudo" | "doas" => Syntax(
            "ugpCDRTUrt",
            &["user", "group", "prompt", "chdir", "chroot", "role", "type", "command-timeout"],
            0,
        ),
        "xargs" => Syntax(
            "adEILnPs",
            &["arg-file", "delimiter", "max-args", "max-procs", "max-chars", "process-slot-var"],
            0,
        ),
        "watch" => Syntax("nq", &["interval", "equexit"], 0),
        "parallel" => Syntax("jnNaIP", &["jobs", "max-args", "arg-file"], 0),
        "flock" => Syntax("wE", &["wait", "timeout", "conflict-exit-code"], 1),
        "chroot" => Syntax("", &["userspec", "groups"], 1),
        "chrt" | "taskset" => Syntax("", &[], 1),
        "unshare" => Syntax("RwSG", &["root", "wd", "setuid", "setgid", "map-user"], 0),
        "strace" | "ltrace" => Syntax("abeEIoOpPsSuUX", &["output", "trace"], 0),
        _ => return None,
    })
}

/// A wrapper's arguments, split where its command starts.
struct Split<'a> {
    /// Each option's letter or long name, with its value.
    options: Vec<(&'a str, Word)>,
    own: &'a [Word],
    rest: &'a [Word],
}

impl<'a> Split<'a> {
    fn new(args: &'a [Word], Syntax(short, long, operands): &Syntax) -> Split<'a> {
        let mut options = Vec::new();
        let mut words = args.iter();
        while let Some(word) = words.as_slice().first().filter(|word| word.text.starts_with('-')) {
            words.next();
            let attached = |text: &str| Word {
                text: text.to_owned(),
                computed_at: word.computed_at.map(|_| 0),
            };
            if word.text == "--" {
                break;
            } else if let Some(option) = word.text.strip_prefix("--") {
                let (name, value) = option.split_once('=').unzip();
                let name = name.unwrap_or(option);
                // A long option may be cut short.
                let valued = long.iter().copied().find(|full| full.starts_with(name));
                let value =
                    value.map(attached).or_else(|| valued.and_then(|_| words.next().cloned()));
                options.push((valued.unwrap_or(name), value.unwrap_or_default()));
                continue;
            }
            for (at, letter) in word.text.char_indices().skip(1) {
                let (name, value) = word.text[at..].split_at(letter.len_utf8());
                if short.contains(letter) {
                    let value = match value {
                        "" => words.next().cloned().unwrap_or_default(),
                        _ => attached(value),
                    };
                    options.push((name, value));
                    break;
                }
                options.push((name, Word::default()));
            }
        }
        let (own, rest) = args.split_at(args.len().min(args.len() - words.len() + operands));
        Split { options, own, rest }
    }

    fn option(&self, names: &[&str]) -> Option<&Word> {
        self.options.iter().find(|(name, _)| names.contains(name)).map(|(_, value)| value)
    }
}

/// What the program `name`, with no directory, runs when given `args`.
pub fn inner(name: &str, args: &[Word]) -> Vec<Inner> {
    let operands = if args.first().is_some_and(|arg| arg.text == "--") { &args[1..] } else { args };
    let inner = match name {
        "sh" | "bash" | "dash" | "ash" | "zsh" | "ksh" | "mksh" | "fish" => shell(args),
        "source" | "." => Some(script_file(operands)),
        "eval" => Some(Inner::Source(word::join(operands))),
        "trap" => operands.first().filter(|w| !w.text.starts_with('-')).cloned().map(Inner::Source),
        "su" | "runuser" | "script" => command_option(args),
        "hash" if args.iter().any(|arg| arg.text.starts_with("-p")) => {
            Some(Inner::Unseen("`hash -p` renames a program"))
        }
        "alias" if args.iter().any(|arg| arg.text.contains('=')) => {
            Some(Inner::Unseen("an alias renames a command"))
        }
        "find" => return find_actions(args),
        _ => syntax(name).and_then(|syntax| wrapped(name, &Split::new(args, &syntax))),
    };
    inner.into_iter().collect()
}

fn wrapped(name: &str, split: &Split) -> Option<Inner> {
    let mut rest = split.rest.to_vec();
    let computed = split.own.iter().any(Word::is_computed);
    match name {
        "command" if split.option(&["v", "V"]).is_some() => return None,
        "watch" | "parallel" => return Some(Inner::Source(word::join(&rest))),
        "flock" if rest.first().is_some_and(|word| word.text.starts_with('-')) => {
            return command_option(&rest);
        }
        "env" if let Some(string) = split.option(&["S", "split-string"]) => {
            rest.splice(..0, [Word::literal("env"), string.clone()]);
            return Some(Inner::Source(word::join(&rest)));
        }
        "env" | "sudo" => drop(rest.drain(..rest.iter().take_while(is_setting).count())),
        "coproc" if rest.get(1).is_some_and(|word| word.text == "{") => drop(rest.remove(0)),
        "xargs" if !rest.is_empty() => match split.option(&["I", "i", "replace"]) {
            Some(marker) if marker.text.is_empty() => mark_replaced(&mut rest, "{}"),
            Some(marker) => mark_replaced(&mut rest, &marker.text),
            // Stands for the arguments that it adds.
            None => rest.push(Word { text: String::new(), computed_at: Some(0) }),
        },
        _ => {}
    }
    if rest.is_empty() {
        let opens_shell = name == "sudo" && split.option(&["s", "i", "shell", "login"]).is_some();
        return (computed || opens_shell)
            .then_some(Inner::Unseen("a wrapper's command is not given"));
    }
    let changes_nothing = match name {
        "timeout" | "nice" | "nohup" | "stdbuf" | "command" | "builtin" | "noglob" => true,
        "time" => split.option(&["o", "output"]).is_none(),
        "xargs" => split.own.is_empty(),
        _ => false,
    };
    Some(if changes_nothing && !computed { Inner::Same(rest) } else { Inner::Command(rest) })
}

fn is_setting(word: &&Word) -> bool {
    word.text.find('=').is_some_and(|equals| word.computed_at.is_none_or(|at| at > equals))
}

/// `find` and `xargs` put their input wherever `marker` stands.
fn mark_replaced(words: &mut [Word], marker: &str) {
    for word in words {
        word.computed_at = word.text.find(marker).into_iter().chain(word.computed_at).min();
    }
}

fn shell(args: &[Word]) -> Option<Inner> {
    let (mut has_source, mut reads_stdin) = (false, false);
    let mut words = args.iter();
    while let Some(word) = words.as_slice().first().filter(|w| w.text.starts_with(['-', '+'])) {
        words.next();
        match word.text.as_str() {
            _ if word.is_computed() => return Some(Inner::Unseen("a shell's option is computed")),
            "-" | "--" => break,
            "--version" | "--help" => return None,
            "--rcfile" | "--init-file" => drop(words.next()),
            long if long.starts_with("--") => {}
            letters => {
                has_source |= letters.contains('c');
                reads_stdin |= letters.contains('s');
                letters.matches(['o', 'O']).for_each(|_| _ = words.next());
            }
        }
    }
    Some(match words.as_slice() {
        [source, ..] if has_source => Inner::Source(source.clone()),
        [file, ..] if file.computed_at == Some(0) && !file.text.contains('/') => {
            Inner::Unseen("a shell's argument is computed")
        }
        _ if reads_stdin => script_file(&[]),
        operands => script_file(operands),
    })
}

fn script_file(words: &[Word]) -> Inner {
    let is_stream = |path: &str| ["/dev/", "/proc/", "<("].iter().any(|s| path.starts_with(s));
    match words.first() {
        Some(file) if !is_stream(&file.text) => Inner::File(words.to_vec()),
        _ => Inner::Unseen("a shell reads its commands from a stream"),
    }
}

/// The value of `-c` or `--command`, wherever it stands.
fn command_option(args: &[Word]) -> Option<Inner> {
    args.iter().enumerate().find_map(|(index, arg)| {
        let is_short = arg.text.starts_with('-') && !arg.text.starts_with("--");
        let source = match arg.text.strip_prefix("--command=") {
            Some(text) => Word { text: text.to_owned(), ..arg.clone() },
            None if arg.text == "--command" || is_short && arg.text.ends_with('c') => {
                args.get(index + 1)?.clone()
            }
            None => return None,
        };
        Some(Inner::Source(source))
    })
}

fn find_actions(args: &[Word]) -> Vec<Inner> {
    let starts = |word: &Word| matches!(&*word.text, "-exec" | "-execdir" | "-ok" | "-okdir");
    let mut actions = Vec::new();
    let mut words = args.iter();
    while words.any(starts) {
        let mut command: Vec<Word> = Vec::new();
        for word in words.by_ref() {
            if word.text == ";"
                || word.text == "+" && command.last().is_some_and(|w| w.text == "{}")
            {
                break;
            }
            command.push(word.clone());
        }
        mark_replaced(&mut command, "{}");
        actions.push(Inner::Command(command));
    }
    actions
}
