//! The file tools on memory paths. They go to the database, and need no sandbox.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, SystemTime};

use outboard_core::conversation::CallResult;
use outboard_core::event::Terms;
use outboard_core::memory::mounts::{MEMORY, absolute, below};
use outboard_core::memory::{File, How, Kind, Mount, Trace, Version, builds_on};
use outboard_core::tool::Tool;
use outboard_files::Stored;
use outboard_wire::file::{FileCall, FileReply};

use super::commit::{Attempts, Ending, Writing};
use super::{Mirror, View, touch};
use crate::error::blocking;
use crate::gate::Call;
use crate::{Journal, Permit, Result};

/// The file or directory that holds all that a call can reach, if that lies wholly in memory. A
/// search from further up goes to the sandbox, which has memory's files beside its own.
pub fn scope(terms: &Terms, call: &Call) -> Option<String> {
    let scope = reach(terms, call)?;
    let is_ours = terms.mounts.locate(&scope).is_some() || below(&scope, MEMORY).is_some();
    (is_ours && !terms.mounts.is_empty()).then_some(scope)
}

/// The file or directory that holds all that a file tool's call can reach.
pub fn reach(terms: &Terms, call: &Call) -> Option<String> {
    let Tool::File(file) = &call.tool else { return None };
    let mut scope = named(terms, call, file);
    if let FileCall::Glob(input) = file {
        let pattern = input.pattern.as_str();
        let wild = pattern.find(['*', '?', '[', '{', '\\']).unwrap_or(pattern.len());
        let (fixed, rest) = pattern.split_at(pattern[..wild].rfind('/').map_or(0, |at| at + 1));
        if pattern.contains("..") || fixed.is_empty() && rest.starts_with('{') && rest.contains('/')
        {
            return None;
        }
        scope = absolute(fixed, &scope, &terms.home);
    }
    Some(scope)
}

fn named(terms: &Terms, call: &Call, file: &FileCall) -> String {
    let typed = match file {
        FileCall::Read(input) => &input.file_path,
        FileCall::Write(input) => &input.file_path,
        FileCall::Edit(input) => &input.file_path,
        FileCall::Glob(input) => input.path.as_deref().unwrap_or_default(),
        FileCall::Grep(input) => input.path.as_deref().unwrap_or_default(),
    };
    absolute(typed, &call.cwd, &terms.home)
}

fn file_call(call: &Call) -> &FileCall {
    match &call.tool {
        Tool::File(file) => file,
        _ => unreachable!("only file tools have a scope in memory"),
    }
}

/// Runs a Read, a Glob or a Grep. Returns its result, and the trace to log with that.
pub async fn read(
    journal: &Journal,
    mirror: &mut Mirror,
    permit: Permit,
    scope: &str,
) -> Result<(CallResult, Trace)> {
    let (call, view, terms) = (permit.spend(), journal.memory(), journal.state().terms());
    let (file, mut trace, mut stored) = (file_call(&call), view.trace(), Stored::new(&terms.home));
    stored.add_dir(MEMORY);
    let start = named(terms, &call, file);
    if terms.mounts.locate(&start).is_none() && below(&start, MEMORY).is_none() {
        stored.add_dir(&start);
    }
    for mount in terms.mounts.iter() {
        for place in mount.places() {
            let Some(inside) = below(scope, place).or(below(place, scope).map(|_| "")) else {
                continue;
            };
            stored.add_dir(place);
            let found = match inside {
                "" => None,
                _ => view.file(&mount.store, inside).await?.filter(|it| it.file.is_some()),
            };
            if let Some(version) = found {
                add(&mut stored, place, &version);
                let how = if matches!(file, FileCall::Read(_)) { How::Read } else { How::Opened };
                trace.files.push(touch(&version, how));
                continue;
            }
            // Its neighbours too, for the hint that a missing name gets.
            let dir = &inside[..inside.rfind('/').map_or(0, |at| at + 1)];
            let files = mirror.files(&view, std::slice::from_ref(&mount.store)).await?;
            files.starting(&mount.store, dir).for_each(|it| add(&mut stored, place, it));
            trace.searched.extend(matches!(file, FileCall::Grep(_)).then(|| mount.store.clone()));
        }
    }
    let (result, _) = blocking(move || perform(stored, &call)).await;
    let trace = if result.is_error { view.trace() } else { trace };
    Ok((result, trace))
}

/// Runs a Write or an Edit, and logs its end.
pub async fn write(journal: &mut Journal, permit: Permit, scope: &str) -> Result<()> {
    let (call, terms) = (permit.spend(), journal.state().terms());
    let ending = |result| Ending::Call { id: call.id.clone(), result, tree: None };
    let home = terms.home.clone();
    let Some((mount, path)) = terms.mounts.locate(scope).filter(|(_, path)| !path.is_empty())
    else {
        let stores: Vec<&str> = terms.mounts.iter().map(|mount| mount.path.as_str()).collect();
        let text = format!("{scope} is not inside a store. Write in one of {}.", stores.join(", "));
        ending(CallResult::error(text)).record(journal, journal.memory().trace(), Vec::new());
        return Ok(());
    };
    let (mount, mut attempts) = (mount.clone(), Attempts::default());
    let seen = match file_call(&call) {
        FileCall::Write(input) => {
            Some(base(&journal.memory(), &mount, path, &input.content).await?)
        }
        _ => None,
    };
    loop {
        let mut writing = attempts.next(journal, true).await?;
        let head = writing.head(&mount, path).await?;
        let mut stored = Stored::new(&home);
        let place = scope[..scope.len() - path.len()].trim_end_matches('/');
        head.iter().for_each(|head| add(&mut stored, place, head));
        let result = match perform(stored, &call) {
            (result, Some(content)) => {
                let old = head.as_ref().and_then(|head| head.file.as_ref());
                let file =
                    File { executable: old.is_some_and(|it| it.executable), ..File::new(content) };
                let base = seen.unwrap_or(head.map(|head| head.number));
                save(&mut writing, &mount, path, base, file, seen.is_some())
                    .await?
                    .unwrap_or(result)
            }
            (failed, None) => writing.catch_up(&mount, path).await.map(|()| failed)?,
        };
        if writing.commit(journal, ending(result)).await? {
            return Ok(());
        }
    }
}

/// Returns a result in place of the tool's own, unless all went as written.
async fn save(
    writing: &mut Writing,
    mount: &Mount,
    path: &str,
    base: Option<u64>,
    file: File,
    is_known: bool,
) -> Result<Option<CallResult>> {
    Ok(match writing.write(mount, path, base, Some(file), is_known).await? {
        Err(cause) => {
            Some(CallResult::error(format!("{} was not saved: {cause}.", mount.show(path))))
        }
        // The remarks say what happened.
        Ok(Some(Version { kind: Kind::Conflict, .. })) => Some(CallResult::error("")),
        Ok(Some(Version { kind: Kind::Merge | Kind::Proposal, .. })) => Some(CallResult::ok("")),
        Ok(_) => None,
    })
}

/// The version that a Write's text was made from.
async fn base(view: &View, mount: &Mount, path: &str, text: &str) -> Result<Option<u64>> {
    let seen =
        view.sight.seen.get(&(mount.store.clone(), path.to_owned())).copied().unwrap_or_default();
    let surely = view.logged(&mount.store, path, seen.surely).await?;
    let maybe = view.logged(&mount.store, path, seen.maybe).await?;
    let earlier = surely.as_ref().map_or(&[][..], Version::content);
    let maybe = maybe.filter(|later| builds_on(text.as_bytes(), earlier, later.content()));
    Ok(maybe.or(surely).map(|version| version.number))
}

fn add(stored: &mut Stored, place: &str, version: &Version) {
    if let Some(file) = &version.file {
        // Only the order of times counts, and the numbers give the same one in a replay.
        let modified = SystemTime::UNIX_EPOCH + Duration::from_micros(version.number);
        stored.add_file(&format!("{place}/{}", version.path), file.content.clone(), modified);
    }
}

pub fn perform(stored: Stored, call: &Call) -> (CallResult, Option<Vec<u8>>) {
    let never = AtomicBool::new(false);
    let (reply, written) =
        stored.perform(file_call(call), Path::new(&call.cwd), &call.guarded, call.audience, &never);
    let result = match reply {
        FileReply::Text(text) => CallResult::ok(text),
        FileReply::Error(text) => CallResult::error(text),
        FileReply::Image(_) => {
            CallResult::error("This starts like an image, but memory holds only text.")
        }
    };
    (result, written)
}
