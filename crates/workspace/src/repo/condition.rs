//! The conditions of git's `includeIf`, by which people keep a second name and email for work.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bstr::ByteSlice;
use gix_ignore::glob::wildmatch;
use gix_ignore::glob::wildmatch::Mode;

/// What a condition can ask about a repository.
pub struct Facts<'a> {
    pub git_dir: &'a Path,
    /// The content of `HEAD`.
    pub head: &'a [u8],
    pub remote_urls: Vec<Vec<u8>>,
}

impl Facts<'_> {
    /// `dir` holds the file that states the condition. An unknown kind is false, as it is for git.
    pub fn meet(&self, condition: &[u8], dir: &Path, home: Option<&Path>) -> bool {
        let git_dir = self.git_dir.as_os_str().as_bytes();
        let in_dir = |pattern, mode| matches(&absolute(pattern, dir, home), git_dir, mode);
        if let Some(pattern) = condition.strip_prefix(b"gitdir:") {
            in_dir(pattern, Mode::empty())
        } else if let Some(pattern) = condition.strip_prefix(b"gitdir/i:") {
            in_dir(pattern, Mode::IGNORE_CASE)
        } else if let Some(pattern) = condition.strip_prefix(b"onbranch:") {
            let branch = self.head.trim_ascii().strip_prefix(b"ref: refs/heads/");
            branch.is_some_and(|branch| matches(pattern, branch, Mode::empty()))
        } else if let Some(pattern) = condition.strip_prefix(b"hasconfig:remote.*.url:") {
            self.remote_urls.iter().any(|url| matches(pattern, url, Mode::empty()))
        } else {
            false
        }
    }
}

fn absolute(pattern: &[u8], dir: &Path, home: Option<&Path>) -> Vec<u8> {
    let below = |base: &Path, rest: &[u8]| {
        let base = base.canonicalize().unwrap_or_else(|_| base.to_owned());
        [base.as_os_str().as_bytes().trim_end_with(|c| c == '/'), b"/", rest].concat()
    };
    match (pattern, home) {
        ([b'~', b'/', rest @ ..], Some(home)) => below(home, rest),
        ([b'.', b'/', rest @ ..], _) => below(dir, rest),
        ([b'/', ..], _) => pattern.to_vec(),
        _ => [b"**/", pattern].concat(),
    }
}

/// A pattern that ends in a slash matches everything below it.
fn matches(pattern: &[u8], text: &[u8], mode: Mode) -> bool {
    let all_below: &[u8] = if pattern.ends_with(b"/") { b"**" } else { b"" };
    let pattern = [pattern, all_below].concat();
    wildmatch(pattern.as_bstr(), text.as_bstr(), mode | Mode::NO_MATCH_SLASH_LITERAL)
}
