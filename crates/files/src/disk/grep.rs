//! Grep over a directory tree.
//!
//! Files are searched in parallel and in any order, then reported by path. Matching lines are
//! held only up to a fixed size; a file with more is searched again if the page reaches it.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ignore::gitignore::Gitignore;
use ignore::{WalkBuilder, WalkState};
use outboard_wire::file::{GrepInput, GrepMode};
use rustix::fs::OFlags;

use super::{Gaps, Guard, open, open_without_blocking, paths};
use crate::excerpt::counted;
use crate::listing::{MAX_REPLY_BYTES, Page};
use crate::pattern::Filter;
use crate::search::{SEPARATOR, Search};
use crate::{Error, Result, Stop};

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

struct Grep<'a> {
    mode: GrepMode,
    cwd: &'a Path,
    stop: Stop<'a>,
    held_bytes: AtomicUsize,
    found: Mutex<Vec<(PathBuf, Found)>>,
    gaps: Arc<Mutex<Gaps>>,
}

pub fn run(
    input: &GrepInput,
    root: &Path,
    cwd: &Path,
    guard: &Guard,
    stop: Stop,
) -> Result<String> {
    let (mut search, filter) = (Search::new(input)?, Filter::new(input)?);
    let grep = Grep {
        mode: input.output_mode.unwrap_or_default(),
        cwd,
        stop,
        held_bytes: AtomicUsize::new(0),
        found: Mutex::default(),
        gaps: Arc::default(),
    };
    if fs::metadata(root)?.is_dir() {
        grep.walk(root, &search, &filter, guard)?;
    } else {
        grep.examine(&mut search, root, open(root)?)?;
    }
    Ok(grep.report(&mut search, Page::new(input.offset, input.head_limit)))
}

impl Grep<'_> {
    fn walk(&self, root: &Path, search: &Search, filter: &Filter, guard: &Guard) -> Result<()> {
        // The walk follows no symlink below its root.
        let real_root = &root.canonicalize()?;
        walker(root, self.gaps.clone()).build_parallel().run(|| {
            let mut search = search.clone();
            Box::new(move |entry| {
                if self.stop.is_due() {
                    lock(&self.gaps).timed_out = true;
                    return WalkState::Quit;
                }
                let entry = match entry {
                    Ok(entry) => entry,
                    Err(error) => {
                        // The others are about odd lines in ignore files, which git passes over too.
                        if error.is_io() {
                            lock(&self.gaps).add(error.to_string());
                        }
                        return WalkState::Continue;
                    }
                };
                let (path, Some(kind), 1..) = (entry.path(), entry.file_type(), entry.depth())
                else {
                    return WalkState::Continue;
                };
                if entry.file_name() == ".git"
                    || !filter.admits(path, kind.is_dir(), &[root, self.cwd])
                {
                    return WalkState::Skip;
                }
                if guard.forbids_real(&real_root.join(path.strip_prefix(root).unwrap_or(path))) {
                    lock(&self.gaps).guarded += 1;
                    return WalkState::Skip;
                }
                if kind.is_file() {
                    let file = open_without_blocking(path, OFlags::RDONLY | OFlags::NOFOLLOW);
                    let file = file.map_err(Error::from);
                    self.note(path, file.and_then(|file| self.examine(&mut search, path, file)));
                }
                WalkState::Continue
            })
        });
        Ok(())
    }

    fn examine(&self, search: &mut Search, path: &Path, file: File) -> Result<()> {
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

    fn hold_lines(&self, search: &mut Search, path: &Path, file: File) -> Result<Found> {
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

    fn report(&self, search: &mut Search, mut page: Page) -> String {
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
                    let file = stop.check().map_err(Error::from).and_then(|()| open(path));
                    let emit = |line: String| page.push(&line);
                    self.note(path, file.and_then(|file| search.content(&name, file, stop, emit)));
                }
            }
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
        lock(&self.gaps).append_to(&mut reply, self.stop);
        reply
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn walker(root: &Path, gaps: Arc<Mutex<Gaps>>) -> WalkBuilder {
    let real = root.canonicalize().unwrap_or_else(|_| root.to_owned());
    let repository = real.ancestors().find(|dir| dir.join(".git").exists());
    let obey_rules = !is_ignored(&real, repository) && !real.ancestors().any(has_special_rules);
    let mut walker = WalkBuilder::new(root);
    walker
        .standard_filters(obey_rules)
        .hidden(false)
        .current_dir(repository.unwrap_or(root))
        // Inside a repository this keeps out the ignore files of the directories above it.
        .require_git(repository.is_some());
    if obey_rules {
        walker.filter_entry(move |entry| {
            let is_dir = entry.file_type().is_some_and(|kind| kind.is_dir());
            let blocked = is_dir && has_special_rules(entry.path());
            if blocked {
                let dir = entry.path().display();
                lock(&gaps).add(format!("{dir}: its ignore file is special. Name it in `path`."));
            }
            !blocked
        });
    }
    walker
}

/// The walker opens ignore files itself, and would wait for ever on a pipe.
fn has_special_rules(dir: &Path) -> bool {
    let is_special = |file: fs::Metadata| !file.is_file() && !file.is_dir();
    [".gitignore", ".ignore"].iter().any(|name| fs::metadata(dir.join(name)).is_ok_and(is_special))
}

/// Is all of `dir` ignored? Then whoever names it wants what is there, `node_modules/x/dist` too.
fn is_ignored(dir: &Path, repository: Option<&Path>) -> bool {
    if repository == Some(dir) {
        return false;
    }
    // Asking about a file in it also catches `build/*`, and the `*` in a virtualenv's own file.
    let any_file = dir.join("\u{1}");
    (dir.ancestors())
        .take_while(|above| repository.is_none_or(|top| above.starts_with(top)))
        .map(|above| above.join(".gitignore"))
        .filter(|file| file.is_file())
        .find_map(|file| {
            let (rules, _) = Gitignore::new(file);
            let verdict = rules.matched_path_or_any_parents(&any_file, false);
            (!verdict.is_none()).then_some(verdict.is_ignore())
        })
        .unwrap_or(false)
}
