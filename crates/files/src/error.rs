//! Why a file tool failed, in words that tell the model what to try next.

use std::io;

use outboard_wire::file::MAX_SCRIPT_BYTES;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", explain(.0))]
    Io(#[from] io::Error),
    #[error("The call was cancelled.")]
    Cancelled,
    #[error(
        "This leads to a path that a permission rule keeps from this tool, so nothing was done."
    )]
    Guarded,
    #[error("The path is empty. Give a file's absolute path.")]
    EmptyPath,
    #[error("HOME is not set, so `~` has no meaning. Give an absolute path.")]
    NoHome,
    #[error("No such file or directory.{hint}")]
    Missing { hint: String },
    #[error("This is a directory, not a file. List it with Glob, or with `ls` in Bash.")]
    Directory,
    #[error("This is not a directory. Give a directory as `path`, or Read the file.")]
    NotDirectory,
    #[error("This is a {0}, not a regular file. Use Bash, with a timeout, if you need it.")]
    Special(&'static str),
    #[error("This is a binary file. Use Bash: `file`, `xxd`, `strings` or `grep -a`.")]
    Binary,
    #[error(
        "This is a PDF. Use Bash: `pdftotext FILE -` for its text, `pdftoppm -png` for images."
    )]
    Pdf,
    #[error("The image is over {0} MB. Scale it down with Bash and Read the copy.")]
    ImageTooLarge(usize),
    #[error("Edit handles files up to {0} MiB. Use `sed` or a script in Bash.")]
    TooLargeToEdit(usize),
    #[error(
        "The answer is over {} MiB, the most that a script gets from one call. Ask for a part, or filter it with Bash.",
        MAX_SCRIPT_BYTES >> 20
    )]
    TooLargeForScript,
    #[error("{0}, so its answer would be incomplete. Search a narrower path.")]
    Incomplete(String),
    #[error("old_string and new_string are the same, so there is nothing to change.")]
    NoChange,
    #[error(
        "An empty old_string creates a file, but this one has content. Give the text to replace, or use Write."
    )]
    AlreadyExists,
    #[error(
        "old_string was not found. Read the file and copy the text exactly, without the line numbers."
    )]
    NoMatch,
    #[error(
        "old_string was not found, but at line {line} only whitespace differs (tabs, spaces or line breaks). Copy the text from the file:\n{actual}"
    )]
    WhitespaceDiffers { line: usize, actual: String },
    #[error(
        "old_string occurs {count} times (lines {lines}). Add surrounding text to pick one, or set replace_all."
    )]
    Ambiguous { count: usize, lines: String },
    #[error(
        "The file is not UTF-8 and is treated as Windows-1252, which has no {0:?}. Use another character, or convert the file with `iconv` in Bash."
    )]
    Unencodable(char),
    #[error(
        "Invalid pattern: {0}\nThe syntax is ripgrep's: escape a literal ( [ {{ with a backslash, and set multiline to match \\n."
    )]
    Regex(#[from] grep_regex::Error),
    #[error("Invalid glob: {0}. Escape a literal [ or {{ with a backslash.")]
    Glob(#[from] globset::Error),
    #[error(
        "The glob is over {bytes} bytes or has over {alternatives} alternatives. Split it over several calls."
    )]
    GlobTooLarge { bytes: usize, alternatives: usize },
    #[error(
        "Unknown file type `{0}`. Use a ripgrep type such as rust, py, js, ts or go, or use glob instead."
    )]
    UnknownType(String),
}

fn explain(error: &io::Error) -> String {
    use io::ErrorKind::*;
    let advice = match error.kind() {
        StorageFull | QuotaExceeded => " Nothing was changed. Free some space and try again.",
        PermissionDenied => " Check the modes with `ls -l` in Bash.",
        ReadOnlyFilesystem => " Nothing was changed. /tmp is writable.",
        NotADirectory => " A file is where the path needs a directory.",
        TimedOut => " Use Bash, which can run for longer.",
        _ => "",
    };
    format!("{error}.{advice}")
}
