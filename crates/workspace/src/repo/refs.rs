//! A repository's references, as the few files that say the same: one `packed-refs` for all that
//! name an object, so that thousands of tags make one blob.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

use bstr::ByteSlice;

use super::{Files, Repository, files_below, read_file};
use crate::tree::check_name;
use crate::{Error, Result};

const MAX_PACKED_REFS_BYTES: u64 = 1 << 30;
const SYMBOLIC: &[u8] = b"ref: ";

/// By name: an object's id, or `ref: ` and another name.
type Refs = BTreeMap<Vec<u8>, Vec<u8>>;

pub fn pack(repo: &Repository) -> Result<Files> {
    let refs = match repo.config.get("extensions", "refstorage") {
        Some(b"reftable") => ask_git(&repo.git_dir)?,
        _ => read(repo),
    };
    let mut files = Files::new();
    let mut packed = b"# pack-refs with: sorted \n".to_vec();
    for (name, value) in refs {
        let is_id = matches!(value.len(), 40 | 64) && value.iter().all(u8::is_ascii_hexdigit);
        if name.split_str("/").any(|part| check_name(part).is_err()) || name.ends_with(b".lock") {
            continue;
        } else if name == b"HEAD" || value.starts_with(SYMBOLIC) {
            files.push((name, [value.as_slice(), b"\n"].concat()));
        } else if is_id {
            packed.extend([value.as_slice(), b" ", &name, b"\n"].concat());
        }
    }
    files.push((b"packed-refs".to_vec(), packed));
    Ok(files)
}

fn read(repo: &Repository) -> Refs {
    // Loose ones first: `git pack-refs` removes them only after it has packed them.
    let mut loose = files_below(&repo.common_dir, "refs");
    if repo.git_dir != repo.common_dir {
        loose.extend(files_below(&repo.git_dir, "refs"));
    }
    loose.extend(repo.read("HEAD").map(|head| (b"HEAD".to_vec(), head)));
    let packed = read_file(&repo.common_dir.join("packed-refs"), MAX_PACKED_REFS_BYTES);
    let packed = packed.unwrap_or_default();
    let packed = packed.lines().filter_map(|line| line.split_once_str(" "));
    let packed = packed.filter(|(id, name)| name.starts_with(b"refs/") && !id.starts_with(b"#"));
    let mut refs: Refs = packed.map(|(id, name)| (name.to_vec(), id.to_vec())).collect();
    refs.extend(loose.into_iter().map(|(name, value)| (name, value.trim_ascii().to_vec())));
    refs
}

/// Only git reads reftables. The directory is the user's own, never a sandbox's.
fn ask_git(git_dir: &Path) -> Result<Refs> {
    let git = |args: &[&str]| {
        let mut git = Command::new("git");
        git.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        let output = git.arg("--git-dir").arg(git_dir).args(args).stdin(Stdio::null()).output()?;
        match output.status.success() {
            true => Ok(output.stdout.trim_ascii().to_vec()),
            false => Err(io::Error::other(output.stderr.trim_ascii().to_str_lossy().into_owned())),
        }
    };
    let failed = || Error::io("run git (2.45 or later) to read the reftable in", git_dir);
    let format =
        "--format=%(refname) %(if)%(symref)%(then)ref: %(symref)%(else)%(objectname)%(end)";
    let listed = git(&["for-each-ref", format]).map_err(failed())?;
    let listed = listed.lines().filter_map(|line| line.split_once_str(" "));
    let mut refs: Refs = listed.map(|(name, value)| (name.to_vec(), value.to_vec())).collect();
    let head = git(&["symbolic-ref", "HEAD"]).map(|branch| [SYMBOLIC, &branch].concat());
    let head = head.or_else(|_| git(&["rev-parse", "HEAD"])).map_err(failed())?;
    refs.insert(b"HEAD".to_vec(), head);
    Ok(refs)
}
