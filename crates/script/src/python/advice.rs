//! What a script's author is told of a failure. Much of Python is missing here, and Monty's own
//! words do not say where to turn.

use std::collections::BTreeSet;

use monty_types::{ExcType, MontyException};

use crate::{End, Limits};

const RESTRICTED: &str = "This is a restricted Python. For what it lacks, run python3 with Bash.";
const GATHER: &str = "To keep going when a call fails, gather async functions of your own that \
    catch its exception.";
const EXIT: &str = "To end early, `raise SystemExit`. To fail, raise any other exception.";
const DENIAL: &str = "json.loads(str(e)) is a dict with code, reason and allowed.";
const TEXT: &str = "Built-in tools return a str. If it holds JSON, use json.loads.";
/// Monty's words for an operator or an argument that it does not have.
const LACKS: [&str; 3] =
    ["for %: 'str'", "argument is not supported", "coder.__init__() got an unexpected"];
const MODULES: [&str; 8] =
    ["asyncio", "json", "re", "math", "datetime", "collections", "itertools", "functools"];
/// A message can hold a whole result, and a traceback a whole line of code.
const MAX_TRACEBACK_BYTES: usize = 20_000;

pub fn judge(error: &MontyException, limits: &Limits, names: &BTreeSet<String>) -> End {
    let (message, traceback) = (error.message().unwrap_or_default(), shorten(error.to_string()));
    let named = message.split('\'').nth(1).unwrap_or_default();
    let advice = match error.exc_type() {
        ExcType::SystemExit if matches!(message, "" | "0") => return End::Returned,
        ExcType::TimeoutError if message.starts_with("time limit exceeded") => {
            return End::Stopped(format!("{traceback}\n{}", limits.out_of_time()));
        }
        ExcType::MemoryError if message.starts_with("memory limit exceeded") => {
            return End::Stopped(format!("{traceback}\n{}", limits.out_of_memory()));
        }
        ExcType::NameError if matches!(named, "exit" | "quit") => EXIT,
        ExcType::AttributeError if message.ends_with("'sys' has no attribute 'exit'") => EXIT,
        ExcType::AttributeError if named == "PermissionError" => DENIAL,
        ExcType::AttributeError if named == "str" && message.contains("'std") => TEXT,
        ExcType::TypeError if message.starts_with("str indices must be integers") => TEXT,
        ExcType::NameError if MODULES.contains(&named) => &format!("Add `import {named}`."),
        ExcType::NameError => match nearest(named, names) {
            Some(name) => &format!("Did you mean {name}?"),
            None => RESTRICTED,
        },
        ExcType::NotImplementedError if message.starts_with("gather()") => GATHER,
        ExcType::TypeError | ExcType::AttributeError if message.contains("coroutine") => {
            "Tools and functions are async: is an `await` missing?"
        }
        ExcType::TypeError if LACKS.iter().any(|words| message.contains(words)) => RESTRICTED,
        ExcType::NotImplementedError
        | ExcType::ImportError
        | ExcType::ModuleNotFoundError
        | ExcType::AttributeError => RESTRICTED,
        _ => return End::Raised(traceback),
    };
    End::Raised(format!("{traceback}\n{advice}"))
}

pub fn no_system(operation: &str) -> MontyException {
    let message = format!(
        "{operation} is not available: a script has no files or environment of its own. Await \
         Read, Write, Glob or Bash."
    );
    MontyException::new(ExcType::OSError, Some(message))
}

pub fn never_awaited(name: &str) -> String {
    format!("RuntimeError: {name}() was never awaited, so it did not run. Write `await {name}(…)`.")
}

fn nearest<'a>(typed: &str, names: &'a BTreeSet<String>) -> Option<&'a String> {
    let typed = format!("{typed:.200}").to_lowercase();
    let distance = |name: &String| match name.to_lowercase() {
        // A function's own name, without that of its server.
        name if name.ends_with(&format!("__{typed}")) => 0,
        name => strsim::osa_distance(&typed, &name),
    };
    let (distance, name) = names.iter().map(|name| (distance(name), name)).min()?;
    (distance <= typed.len() / 5).then_some(name)
}

fn shorten(text: String) -> String {
    if text.len() <= MAX_TRACEBACK_BYTES {
        return text;
    }
    let head = text.floor_char_boundary(MAX_TRACEBACK_BYTES / 2);
    let tail = text.ceil_char_boundary(text.len() - MAX_TRACEBACK_BYTES / 2);
    format!("{} […] {}", &text[..head], &text[tail..])
}
