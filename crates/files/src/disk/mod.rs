//! The file tools on a real file system.

mod glob;
mod grep;
mod guard;
mod paths;
mod write;

use std::fs::{self, File, FileType};
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use outboard_wire::file::{EditInput, FileCall, FileReply};
use rustix::fs::{Mode, OFlags};

use self::guard::Guard;
use crate::excerpt::{counted, excerpt};
use crate::text::{Encoding, Endings, read_head};
use crate::{Error, Result, Stop, edit, read};

/// Glob and Grep then reply with what they have found.
const SEARCH_TIME: Duration = Duration::from_secs(20);
/// Enough to reach the end of a file of tens of gigabytes.
const READ_TIME: Duration = Duration::from_secs(120);
/// Errors can quote their input, which may be of any size.
const MAX_ERROR_BYTES: usize = 12_000;

/// Calls run in parallel, and two edits of one file must not lose one of them.
static WRITING: Mutex<()> = Mutex::new(());

/// Runs one file tool. Relative paths start at `cwd`. Setting `cancelled` ends the call early.
/// What matches a `guarded` glob, once symlinks are resolved, is refused or left out.
pub fn perform(
    call: &FileCall,
    cwd: &Path,
    guarded: &[String],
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
        match paths::resolve(given, cwd).and_then(|path| Ok((path, Guard::new(guarded)?))) {
            Ok(both) => both,
            Err(error) => return FileReply::Error(error.to_string()),
        };
    let mut message = match run(call, &path, cwd, &guard, cancelled) {
        Ok(reply) => return reply,
        Err(
            error @ (Error::Cancelled
            | Error::Regex(_)
            | Error::Glob(_)
            | Error::GlobTooLarge { .. }
            | Error::UnknownType(_)),
        ) => error.to_string(),
        Err(Error::Io(error)) if error.kind() == io::ErrorKind::NotFound => {
            let hint = paths::hint(given, &path, cwd, &guard);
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
    call: &FileCall,
    path: &Path,
    cwd: &Path,
    guard: &Guard,
    cancelled: &AtomicBool,
) -> Result<FileReply> {
    let check = || if cancelled.load(Ordering::Relaxed) { Err(Error::Cancelled) } else { Ok(()) };
    let writes = matches!(call, FileCall::Write(_) | FileCall::Edit(_));
    let _turn = writes.then(|| WRITING.lock().unwrap_or_else(PoisonError::into_inner));
    check()?;
    if guard.forbids(path) {
        return Err(Error::Guarded);
    }
    let stop = Stop::new(cancelled, SEARCH_TIME);
    let reply = match call {
        // A write that has begun is finished and reported, cancelled or not.
        FileCall::Write(input) => return write_file(path, &input.file_path, &input.content),
        FileCall::Edit(input) => return edit_file(path, input),
        FileCall::Read(input) => read::show(open(path)?, input, stop.restart(READ_TIME)),
        FileCall::Glob(input) => {
            glob::run(&input.pattern, path, cwd, guard, stop).map(FileReply::Text)
        }
        FileCall::Grep(input) => grep::run(input, path, cwd, guard, stop).map(FileReply::Text),
    };
    check()?;
    reply
}

fn write_file(path: &Path, name: &str, content: &str) -> Result<FileReply> {
    let old_head = open(path).ok().and_then(|mut file| read_head(&mut file).ok());
    let verb = if path.exists() { "Replaced" } else { "Created" };
    write::replace(path, content.as_bytes())?;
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

fn edit_file(path: &Path, input: &EditInput) -> Result<FileReply> {
    if input.old_string.is_empty() && !path.exists() {
        return write_file(path, &input.file_path, &input.new_string);
    }
    let file = open(path)?;
    edit::check_size(file.metadata()?.len().try_into().unwrap_or(usize::MAX))?;
    let mut before = Vec::new();
    file.take(edit::MAX_FILE_BYTES as u64 + 1).read_to_end(&mut before)?;
    let edited = edit::apply(&before, input)?;
    write::replace(path, &edited.bytes)?;
    Ok(FileReply::Text(edited.report(&input.file_path)))
}

/// Opens a regular file. Others are refused unopened, since opening a device or a FIFO has effects.
fn open(path: &Path) -> Result<File> {
    require_regular(fs::metadata(path)?.file_type())?;
    let file = open_without_blocking(path, OFlags::RDONLY)?;
    require_regular(file.metadata()?.file_type())?;
    Ok(file)
}

/// Does not hang even if the file has just been replaced by a FIFO.
fn open_without_blocking(path: &Path, access: OFlags) -> io::Result<File> {
    let flags = access | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

fn require_regular(kind: FileType) -> Result<()> {
    match kind {
        _ if kind.is_file() => Ok(()),
        _ if kind.is_dir() => Err(Error::Directory),
        _ if kind.is_fifo() => Err(Error::Special("named pipe")),
        _ if kind.is_socket() => Err(Error::Special("socket")),
        _ => Err(Error::Special("device")),
    }
}

/// What a search could not look at. Without it, "no matches" would claim too much.
#[derive(Default)]
struct Gaps {
    count: u64,
    /// The least in sort order, so that the reply does not depend on the order of the walk.
    example: Option<String>,
    timed_out: bool,
    /// How many paths a rule kept out.
    guarded: u64,
}

impl Gaps {
    fn add(&mut self, what: String) {
        self.count += 1;
        self.example = self.example.take().into_iter().chain([what]).min();
    }

    fn append_to(&self, reply: &mut String, stop: Stop) {
        if let Some(example) = &self.example {
            let paths = counted(self.count, "path");
            *reply += &format!("\n[Could not search {paths}, such as {}]", excerpt(example, 0));
        }
        if self.guarded > 0 {
            let paths = counted(self.guarded, "path");
            *reply += &format!("\n[A permission rule left out {paths}.]");
        }
        if self.timed_out {
            let reason = stop.reason();
            *reply += &format!("\n[{reason}, so this is incomplete. Search a narrower path.]");
        }
    }
}

#[cfg(test)]
mod tests {
    use outboard_wire::file::GrepInput;

    use super::*;

    #[test]
    fn searches_out_of_time_say_that_they_are_incomplete() {
        let dir = tempfile::tempdir().unwrap();
        let (dir, cancelled) = (dir.path(), AtomicBool::new(false));
        fs::write(dir.join("a"), "x").unwrap();
        let stop = Stop::new(&cancelled, Duration::ZERO);
        let input = GrepInput { pattern: "x".into(), ..Default::default() };
        let guard = &Guard::default();
        for reply in
            [grep::run(&input, dir, dir, guard, stop), glob::run("**", dir, dir, guard, stop)]
        {
            let reply = reply.unwrap();
            assert!(reply.starts_with("No files found"), "{reply}");
            assert!(reply.contains("time limit of 0 seconds, so this is incomplete"), "{reply}");
        }
    }
}
