//! A writable layer over a directory of the host's, which itself never changes.

use std::ffi::CString;
use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use super::root::{PLAIN, place};

/// How deep the lower directories are repeated above. Those of an owner whom the sandbox does not
/// know cannot be copied up, so nothing could be added to them.
const PREPARED_DEPTH: u32 = 2;

/// Lays the layer out at `name` on the bench, and returns the path there of the result. Changes go
/// to `changes`, which may hold those of earlier sandboxes.
pub fn build(name: &str, lower: Option<OwnedFd>, changes: OwnedFd) -> io::Result<String> {
    let [below, own, merged] = ["lower", "own", "merged"].map(|part| format!("{name}/{part}"));
    let (upper, work) = (format!("{own}/upper"), format!("{own}/work"));
    fs::create_dir(name)?;
    place(&changes, &own)?;
    lower.as_ref().map_or_else(|| fs::create_dir(&below), |tree| place(tree, &below))?;
    // A volatile overlay leaves a mark that forbids mounting it again.
    let _ = fs::remove_dir_all(&work);
    [&upper, &work, &merged].into_iter().try_for_each(fs::create_dir_all)?;
    repeat_directories(Path::new(&below), Path::new(&upper), PREPARED_DEPTH);

    let options = format!("lowerdir={below},upperdir={upper},workdir={work},userxattr,volatile");
    let options = CString::new(options)?;
    Ok(match rustix::mount::mount("overlay", &merged, "overlay", PLAIN, &*options) {
        Ok(()) => merged,
        // Some file systems cannot be overlaid. The host's files still serve, read-only.
        Err(_) if lower.is_some() => below,
        Err(_) => upper,
    })
}

/// `upper` may hold an earlier agent's symlinks, which are not followed.
fn repeat_directories(lower: &Path, upper: &Path, depth: u32) {
    for entry in fs::read_dir(lower).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            let copy = upper.join(entry.file_name());
            let _ = fs::create_dir(&copy);
            if depth > 1 && copy.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                repeat_directories(&entry.path(), &copy, depth - 1);
            }
        }
    }
}
