//! Files that other tools run or obey without being asked, so that the user should read them first.

use bstr::ByteSlice;

/// Everything in these directories, or a symlink in the place of one.
const DIRECTORIES: &str = "\
    .github/workflows .github/actions .gitea/workflows .forgejo/workflows .gitlab/ci .circleci \
    .buildkite .woodpecker \
    .vscode .idea .run .zed .helix .devcontainer \
    .husky .githooks .git-hooks .lefthook \
    .claude .cursor .codex .gemini .outboard \
    .cargo .mvn .yarn/plugins .yarn/releases .direnv .mise";

const FILES: &str = "\
    .gitlab-ci.yml .travis.yml .drone.yml .woodpecker.yml azure-pipelines.yml \
    bitbucket-pipelines.yml appveyor.yml .appveyor.yml cloudbuild.yaml jenkinsfile \
    .devcontainer.json .exrc .nvimrc .nvim.lua .vimrc .lvimrc .dir-locals.el .gdbinit .lldbinit \
    .pre-commit-config.yaml .pre-commit-config.yml lefthook.yml lefthook.yaml lefthook.toml \
    .lefthook.yml .lefthook.yaml lefthook-local.yml .overcommit.yml .simple-git-hooks.json \
    .gitattributes .gitmodules .gitconfig \
    .envrc mise.toml .mise.toml .bashrc .bash_profile .profile .zshrc .zshenv .zprofile \
    .mcp.json claude.md claude.local.md agents.md outboard.yaml outboard.yml \
    .npmrc .yarnrc .yarnrc.yml .pnpmfile.cjs sitecustomize.py usercustomize.py";

const PREFIXES: &str = ".lintstagedrc lint-staged.config. .huskyrc";
const SUFFIXES: &str = ".code-workspace";

/// At any depth and in any letter case.
pub fn runs_by_itself(path: &[u8]) -> bool {
    let path = [b"/", path.to_ascii_lowercase().as_slice(), b"/"].concat();
    let name = path.rsplit_str("/").nth(1).unwrap_or_default();
    let words = |list: &'static str| list.split(' ').map(str::as_bytes);
    words(DIRECTORIES).any(|dir| path.contains_str([b"/", dir, b"/"].concat()))
        || words(FILES).any(|file| name == file)
        || words(PREFIXES).any(|prefix| name.starts_with(prefix))
        || words(SUFFIXES).any(|suffix| name.ends_with(suffix))
}
