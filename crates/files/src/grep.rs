//! Grep over a directory tree.
//!
//! Files are searched in parallel and in any order, then reported by path. Matching lines are
//! held only up to a fixed size; a file with more is searched again if the page reaches it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use outboard_wire::file::{Audience, GrepInput, GrepMode};

use crate::excerpt::counted;
use crate::gaps::SharedGaps;
use crate::guard::Guard;
use crate::listing::{MAX_REPLY_BYTES, Page};
use crate::pattern::Filter;
use crate::search::{SEPARATOR, Search};
use crate::source::{Source, Step, Visit};
use crate::{Error, Result, Stop, lock, paths};

/// The most bytes of matching lines held for all files together.
const MAX_HELD_BYTES: usize = 4 << 20;
/// Time to fill the page after the walk, which may have used up its own.
const REPORT_TIME: Duration = Duration::from_secs(5);

/// What is known of a file that matches.
enum Found {
    Count(u64),
    Lines(Vec<String>),
    TooManyLines,
}

struct Grep<'a, S> {
    source: &'a S,
    mode: GrepMode,
    audience: Audience,
    cwd: &'a Path,
    stop: Stop<'a>,
    held_bytes: AtomicUsize,
    found: Mutex<Vec<(PathBuf, Found)>>,
    gaps: SharedGaps,
}

pub fn run(
    source: &impl Source,
    input: &GrepInput,
    root: &Path,
    cwd: &Path,
    guard: &Guard,
    audience: Audience,
    stop: Stop,
) -> Result<String> {
    let (mut search, filter) = (Search::new(input)?, Filter::new(input)?);
    let grep = Grep {
        source,
        mode: input.output_mode.unwrap_or_default(),
        audience,
        cwd,
        stop,
        held_bytes: AtomicUsize::new(0),
        found: Mutex::default(),
        gaps: SharedGaps::default(),
    };
    if source.is_dir(root)? {
        grep.walk(root, &search, &filter, guard)?;
    } else {
        grep.examine(&mut search, root, source.open(root)?.0)?;
    }
    grep.report(&mut search, Page::new(input.offset, input.head_limit, audience))
}

impl<S: Source> Grep<'_, S> {
    fn walk(&self, root: &Path, search: &Search, filter: &Filter, guard: &Guard) -> Result<()> {
        self.source.walk(root, &self.gaps, &|| {
            let mut search = search.clone();
            Box::new(move |Visit { path, real, is_dir, open }| {
                if self.stop.is_due() {
                    lock(&self.gaps).timed_out = true;
                    return Step::Quit;
                }
                if path.ends_with(".git") || !filter.admits(path, is_dir, &[root, self.cwd]) {
                    return Step::Skip;
                }
                if guard.forbids_real(real) {
                    lock(&self.gaps).guarded += 1;
                    return Step::Skip;
                }
                if let Some(open) = open {
                    self.note(path, open().and_then(|file| self.examine(&mut search, path, file)));
                }
                Step::Continue
            })
        })
    }

    fn examine(&self, search: &mut Search, path: &Path, file: S::File) -> Result<()> {
        let found = match self.mode {
            GrepMode::FilesWithMatches => Found::Count(search.count(file, 1, self.stop)?),
            GrepMode::Count => Found::Count(search.count(file, u64::MAX, self.stop)?),
            GrepMode::Content => self.hold_lines(search, path, file)?,
        };
        match found {
            Found::Count(0) => {}
            Found::Lines(lines) if lines.is_empty() => {}
            found => lock(&self.found).push((path.to_owned(), found)),
        }
        Ok(())
    }

    fn hold_lines(&self, search: &mut Search, path: &Path, file: S::File) -> Result<Found> {
        let room = MAX_HELD_BYTES.saturating_sub(self.held_bytes.load(Ordering::Relaxed));
        let room = room.min(MAX_REPLY_BYTES);
        let (mut lines, mut bytes) = (Vec::new(), 0);
        search.content(&paths::display(path, self.cwd), file, self.stop, |line| {
            bytes += size_of::<String>() + line.len();
            lines.push(line);
            bytes <= room
        })?;
        self.held_bytes.fetch_add(bytes, Ordering::Relaxed);
        Ok(if bytes > room { Found::TooManyLines } else { Found::Lines(lines) })
    }

    /// One file's failure does not fail the search.
    fn note(&self, path: &Path, result: Result<()>) {
        match result {
            Ok(()) | Err(Error::Binary) => {}
            Err(Error::Io(error)) if error.kind() == ErrorKind::NotFound => {}
            Err(Error::Io(error)) if error.kind() == ErrorKind::TimedOut => {
                lock(&self.gaps).timed_out = true;
            }
            Err(error) => lock(&self.gaps).add(format!("{}: {error}", path.display())),
        }
    }

    fn report(&self, search: &mut Search, mut page: Page) -> Result<String> {
        let mut files = std::mem::take(&mut *lock(&self.found));
        files.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let stop = if self.stop.is_due() { self.stop.restart(REPORT_TIME) } else { self.stop };
        for (path, found) in &files {
            if page.is_full() {
                break;
            }
            if search.shows_context() && !page.is_untouched() {
                page.push(SEPARATOR);
            }
            let name = paths::display(path, self.cwd);
            match found {
                Found::Count(count) if self.mode == GrepMode::Count => {
                    page.push(&format!("{name}:{count}"));
                }
                Found::Count(_) => _ = page.push(&name),
                Found::Lines(lines) => _ = lines.iter().all(|line| page.push(line)),
                Found::TooManyLines => {
                    let file =
                        stop.check().map_err(Error::from).and_then(|()| self.source.open(path));
                    let emit = |line: String| page.push(&line);
                    self.note(
                        path,
                        file.and_then(|(file, _)| search.content(&name, file, stop, emit)),
                    );
                }
            }
        }
        if self.audience == Audience::Script {
            return lock(&self.gaps).append_to(page.bare()?, self.audience, self.stop);
        }
        let mut reply = page.finish(match self.mode {
            GrepMode::FilesWithMatches => "No files found",
            GrepMode::Content | GrepMode::Count => "No matches found",
        });
        if self.mode == GrepMode::Count && !files.is_empty() {
            let counts = files.iter().map(|(_, found)| match found {
                Found::Count(count) => *count,
                Found::Lines(_) | Found::TooManyLines => 0,
            });
            let files = counted(files.len() as u64, "file");
            reply += &format!("\nTotal: {} in {files}.", counts.sum::<u64>());
        }
        lock(&self.gaps).append_to(reply, self.audience, self.stop)
    }
}
