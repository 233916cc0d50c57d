//! A name for a project that its clones and worktrees share.
//!
//! It comes from where the repository was cloned from. Its files and its history would not do:
//! a shallow clone lacks the first commit, and anyone can publish a repository that has it.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::config::Config;
use super::{Home, Repository, git_dir};

/// Local clones of local clones.
const MAX_HOPS: usize = 8;

/// `host/path` of the origin; without one, the directory of the repository that it all came from.
pub fn project_name(root: &Path) -> String {
    let mut top = root.to_owned();
    for _ in 0..MAX_HOPS {
        let is_bare = || top.join("HEAD").is_file() && top.join("objects").is_dir();
        let Some(dir) = git_dir(&top).or_else(|| is_bare().then(|| top.clone())) else { break };
        let repository = Repository::open(dir, &top, &Home::default(), &Config::default());
        top = main_directory(repository.common_dir);
        let Some(url) = repository.config.origin().map(|url| url.to_str_lossy()) else { break };
        if let Some(name) = remote_name(&url) {
            return name;
        }
        let source = top.join(url.strip_prefix("file://").unwrap_or(&url));
        top = main_directory(source.canonicalize().unwrap_or(source));
    }
    top.to_string_lossy().into_owned()
}

fn main_directory(mut dir: PathBuf) -> PathBuf {
    if dir.ends_with(".git") {
        dir.pop();
    }
    dir
}

/// The same for every way to write one address: no scheme, user, password, port or `.git`.
fn remote_name(url: &str) -> Option<String> {
    let without_user = |text: &str| text.rsplit('@').next().unwrap_or_default().to_owned();
    let (host, path) = match url.split_once("://") {
        Some(("file", _)) => return None,
        Some((_, rest)) => {
            let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
            let host = without_user(authority);
            let is_port = |(_, port): &(&str, &str)| port.bytes().all(|it| it.is_ascii_digit());
            (host.rsplit_once(':').filter(is_port).map_or(&*host, |it| it.0).to_owned(), path)
        }
        None => {
            let (host, path) = url.split_once(':').filter(|(host, _)| !host.contains('/'))?;
            (without_user(host), path)
        }
    };
    let path = path.split(['?', '#']).next().unwrap_or_default().trim_matches('/');
    // An `@` here ends a password with a slash in it, or is there to look like another host.
    let path = match path.contains('@') {
        true => outboard_core::Hash::of(path.as_bytes()).to_string(),
        false => path.strip_suffix(".git").unwrap_or(path).to_owned(),
    };
    Some(format!("{host}/{path}").to_lowercase())
}

#[cfg(test)]
mod tests {
    use super::remote_name;

    #[test]
    fn every_spelling_of_an_address_has_one_name_that_no_other_host_can_take() {
        for url in [
            "https://github.com/Acme/App.git",
            "https://me:token@github.com/acme/app/",
            "git@github.com:acme/app.git",
            "ssh://git@github.com:22/acme/app",
        ] {
            assert_eq!(remote_name(url).as_deref(), Some("github.com/acme/app"), "{url}");
        }
        let lookalike = remote_name("https://evil.example/x@github.com/acme/app").unwrap();
        assert!(lookalike.starts_with("evil.example/"), "{lookalike}");
        assert_eq!(remote_name("../some/dir:odd"), None);
    }
}
