//! The five file tools, over any source of files.

use std::io::{self, Read};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use outboard_wire::file::{Audience, EditInput, FileCall, FileReply};

use crate::excerpt::{counted, excerpt};
use crate::guard::Guard;
use crate::source::Source;
use crate::text::{Encoding, Endings, read_head};
use crate::{Error, Result, Stop, edit, glob, grep, read};

/// Glob and Grep then reply with what they have found.
const SEARCH_TIME: Duration = Duration::from_secs(20);
/// Enough to reach the end of a file of tens of gigabytes.
const READ_TIME: Duration = Duration::from_secs(120);
/// Errors can quote their input, which may be of any size.
const MAX_ERROR_BYTES: usize = 12_000;

pub fn perform(
    source: &impl Source,
    call: &FileCall,
    cwd: &Path,
    guarded: &[String],
    audience: Audience,
    cancelled: &AtomicBool,
) -> FileReply {
    let given = match call {
        FileCall::Read(input) => &input.file_path,
        FileCall::Write(input) => &input.file_path,
        FileCall::Edit(input) => &input.file_path,
        FileCall::Glob(input) => directory(&input.path),
        FileCall::Grep(input) => directory(&input.path),
    };
    let (path, guard) =
        match source.resolve(given, cwd).and_then(|path| Ok((path, Guard::new(guarded)?))) {
            Ok(both) => both,
            Err(error) => return FileReply::Error(error.to_string()),
        };
    let mut message = match run(source, call, &path, cwd, &guard, audience, cancelled) {
        Ok(reply) => return reply,
        Err(
            error @ (Error::Cancelled
            | Error::Regex(_)
            | Error::Glob(_)
            | Error::GlobTooLarge { .. }
            | Error::UnknownType(_)),
        ) => error.to_string(),
        Err(Error::Io(error)) if error.kind() == io::ErrorKind::NotFound => {
            let hint = source.hint(given, &path, cwd, &guard);
            format!("{}: {}", excerpt(given, 0), Error::Missing { hint })
        }
        Err(error) => format!("{}: {error}", excerpt(given, 0)),
    };
    message.truncate(message.floor_char_boundary(MAX_ERROR_BYTES));
    FileReply::Error(message)
}

fn directory(path: &Option<String>) -> &str {
    path.as_deref().filter(|path| !path.is_empty()).unwrap_or(".")
}

fn run(
    source: &impl Source,
    call: &FileCall,
    path: &Path,
    cwd: &Path,
    guard: &Guard,
    audience: Audience,
    cancelled: &AtomicBool,
) -> Result<FileReply> {
    let check = || if cancelled.load(Ordering::Relaxed) { Err(Error::Cancelled) } else { Ok(()) };
    check()?;
    if source.is_guarded(path, guard) {
        return Err(Error::Guarded);
    }
    let stop = Stop::new(cancelled, SEARCH_TIME);
    let reply = match call {
        // A write that has begun is finished and reported, cancelled or not.
        FileCall::Write(input) => {
            return write_file(source, path, &input.file_path, &input.content);
        }
        FileCall::Edit(input) => return edit_file(source, path, input),
        FileCall::Read(input) if audience == Audience::Script => {
            read::bare(source.open(path)?.0, input, stop.restart(READ_TIME)).map(FileReply::Text)
        }
        FileCall::Read(input) => read::show(source.open(path)?.0, input, stop.restart(READ_TIME)),
        FileCall::Glob(input) => {
            glob::run(source, &input.pattern, path, cwd, guard, audience, stop).map(FileReply::Text)
        }
        FileCall::Grep(input) => {
            grep::run(source, input, path, cwd, guard, audience, stop).map(FileReply::Text)
        }
    };
    check()?;
    reply
}

fn write_file(source: &impl Source, path: &Path, name: &str, content: &str) -> Result<FileReply> {
    let old_head = source.open(path).ok().and_then(|(mut file, _)| read_head(&mut file).ok());
    let verb = if source.is_dir(path).is_ok() { "Replaced" } else { "Created" };
    source.replace(path, content.as_bytes())?;
    let mut reply = format!("{verb} {name} ({}).", counted(content.lines().count() as u64, "line"));
    // Read hides these, so the model cannot know that it dropped them.
    if let Some(head) = old_head
        && let Some((encoding, bom)) = Encoding::detect(&head)
    {
        if encoding != Encoding::Bytes || head.utf8_chunks().nth(1).is_some() {
            reply += " It had another encoding and is now UTF-8; Edit keeps the encoding.";
        } else if bom > 0 && !content.starts_with('\u{FEFF}') {
            reply += " It had a byte order mark and now has none; Edit keeps it.";
        }
        if encoding.decode(&head, Endings::Exact).contains("\r\n") && !content.contains("\r\n") {
            reply += " It had CRLF line endings and now has LF; Edit keeps line endings.";
        }
    }
    Ok(FileReply::Text(reply))
}

fn edit_file(source: &impl Source, path: &Path, input: &EditInput) -> Result<FileReply> {
    if input.old_string.is_empty() && source.is_dir(path).is_err() {
        return write_file(source, path, &input.file_path, &input.new_string);
    }
    let (file, size) = source.open(path)?;
    edit::check_size(size.try_into().unwrap_or(usize::MAX))?;
    let mut before = Vec::new();
    file.take(edit::MAX_FILE_BYTES as u64 + 1).read_to_end(&mut before)?;
    let edited = edit::apply(&before, input)?;
    source.replace(path, &edited.bytes)?;
    Ok(FileReply::Text(edited.report(&input.file_path)))
}

#[cfg(test)]
mod tests {
    use outboard_wire::file::GrepInput;

    use super::*;
    use crate::disk::Disk;

    #[test]
    fn searches_out_of_time_say_that_they_are_incomplete() {
        let dir = tempfile::tempdir().unwrap();
        let (dir, cancelled) = (dir.path(), AtomicBool::new(false));
        std::fs::write(dir.join("a"), "x").unwrap();
        let stop = Stop::new(&cancelled, Duration::ZERO);
        let input = GrepInput { pattern: "x".into(), ..Default::default() };
        let guard = &Guard::default();
        let replies = |audience| {
            [
                grep::run(&Disk, &input, dir, dir, guard, audience, stop),
                glob::run(&Disk, "**", dir, dir, guard, audience, stop),
            ]
        };
        for reply in replies(Audience::Script) {
            assert!(matches!(reply, Err(Error::Incomplete(_))), "{reply:?}");
        }
        for reply in replies(Audience::Model) {
            let reply = reply.unwrap();
            assert!(reply.starts_with("No files found"), "{reply}");
            assert!(reply.contains("time limit of 0 seconds, so this is incomplete"), "{reply}");
        }
    }
}
