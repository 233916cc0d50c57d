//! The user's own toolchains, read-only and without their credentials.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use outboard_wire::launch::What;

use super::dotfiles;
use super::host::Host;
use super::plan::{View, is_free};

/// Something that installs tools in a directory of its own.
struct Manager {
    /// The variable that moves it. It is passed on.
    variable: &'static str,
    /// Its usual places, from the home directory.
    places: &'static str,
    /// What to show of it; `.` is all.
    parts: &'static str,
    /// Where it keeps whole installations, each of which may have credential files.
    installs: &'static str,
}

const fn manager(
    variable: &'static str,
    places: &'static str,
    parts: &'static str,
    installs: &'static str,
) -> Manager {
    Manager { variable, places, parts, installs }
}

const MANAGERS: &[Manager] = &[
    manager("RUSTUP_HOME", ".rustup", ".", ""),
    manager("CARGO_HOME", ".cargo", "bin registry git", ""),
    manager("PYENV_ROOT", ".pyenv", ".", "versions/*"),
    manager("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python", ".", "*"),
    manager("UV_TOOL_DIR", ".local/share/uv/tools", ".", "*"),
    manager("PIPX_HOME", ".local/share/pipx .local/pipx", "venvs shared", "venvs/*"),
    manager("POETRY_HOME", ".local/share/pypoetry", "bin venv", "venv"),
    manager(
        "WORKON_HOME",
        ".virtualenvs .local/share/virtualenvs .cache/pypoetry/virtualenvs",
        ".",
        "*",
    ),
    manager("VIRTUAL_ENV", "", ".", ""),
    manager(
        "MAMBA_ROOT_PREFIX",
        "miniconda3 anaconda3 miniforge3 mambaforge micromamba .conda/envs",
        ".",
        "envs/*",
    ),
    manager("CONDA_PREFIX", "", ".", "envs/*"),
    manager("NVM_DIR", ".nvm .config/nvm", "versions alias nvm.sh nvm-exec", "versions/node/*"),
    manager("FNM_DIR", ".local/share/fnm .fnm", ".", "node-versions/*/installation"),
    manager("VOLTA_HOME", ".volta", "bin tools", "tools/image/node/*"),
    manager("NODENV_ROOT", ".nodenv", ".", "versions/*"),
    manager("PNPM_HOME", ".local/share/pnpm", ".", ""),
    manager("COREPACK_HOME", ".cache/node/corepack", ".", ""),
    manager("BUN_INSTALL", ".bun", "bin install/global", "install/global"),
    manager("DENO_INSTALL", ".deno", "bin", ""),
    manager("ASDF_DIR", "", ".", ""),
    manager("ASDF_DATA_DIR", ".asdf", ".", "installs/*/*"),
    manager("MISE_DATA_DIR", ".local/share/mise", "installs shims plugins", "installs/*/*"),
    manager("RBENV_ROOT", ".rbenv", ".", "versions/*"),
    manager("GEM_HOME", ".gem .local/share/gem", ".", ""),
    manager("SDKMAN_DIR", ".sdkman", "bin src candidates", "candidates/*/*"),
    manager("JAVA_HOME", "", ".", ""),
    manager("GOROOT", "", ".", ""),
    manager("GOPATH", "go", "bin pkg/mod", ""),
    manager("GOMODCACHE", "", ".", ""),
    manager("DOTNET_ROOT", "", ".", ""),
    manager(
        "HOMEBREW_PREFIX",
        "/home/linuxbrew/.linuxbrew .linuxbrew",
        "bin sbin lib include opt share Cellar",
        "",
    ),
    // Not its `share`, which holds keyrings and the data of every application.
    manager("PYTHONUSERBASE", ".local", "bin lib", ""),
];

/// A directory that has one of these is a single installation, and is shown whole.
const INSTALLATION_MARKS: [&str; 4] = ["pyvenv.cfg", "conda-meta", "go.env", "release"];
const PACKAGE_MARKS: [&str; 3] = ["pyvenv.cfg", "package.json", "pyproject.toml"];
/// Programs that need not be executable.
const SCRIPTS: [&str; 5] = ["js", "mjs", "cjs", "ts", "py"];
/// What is shown of any other directory that has its `bin` in `PATH`.
const PREFIX_PARTS: [&str; 5] = ["lib", "lib64", "libexec", "include", "share"];
/// Never shown whole, whatever `PATH` says.
const SHARED_PLACES: [&str; 7] = ["/home", "/root", "/run", "/var", "/mnt", "/media", "/srv"];

/// Covered in every toolchain directory and installation.
const CREDENTIALS: [&str; 14] = [
    "credentials",
    "credentials.toml",
    ".git-credentials",
    ".netrc",
    ".npmrc",
    "npmrc",
    ".yarnrc",
    ".yarnrc.yml",
    "pip.conf",
    ".pypirc",
    "uv.toml",
    ".condarc",
    ".mambarc",
    ".env",
];
/// Subdirectories of an installation where such files are kept too.
const CONFIG_DIRS: [&str; 2] = ["", "etc"];

/// Adds the toolchains, and returns the variables that point at them.
pub fn add(view: &mut View, host: &Host, programs: &[PathBuf]) -> Vec<(OsString, OsString)> {
    let real_home = view.home.canonicalize().unwrap_or_else(|_| view.home.clone());
    let mut tools =
        Tools { view, real_home, installations: ["/usr", "/usr/local"].map(PathBuf::from).into() };
    let (mut env, mut managed, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());

    for manager in MANAGERS {
        let moved = host.path(manager.variable);
        env.extend(moved.iter().map(|root| (manager.variable.into(), root.into())));
        let usual = manager.places.split_whitespace().map(|place| tools.view.home.join(place));
        let roots: Vec<_> = moved.into_iter().chain(usual).filter(|root| root.is_dir()).collect();
        for root in roots {
            if !seen.insert(root.clone()) {
                continue;
            }
            for part in manager.parts.split(' ') {
                tools.show(&root.join(part).components().collect::<PathBuf>());
            }
            tools.installations.extend(expand(&root, manager.installs));
            tools.installations.insert(root.clone());
            managed.extend(root.canonicalize());
        }
    }
    for entry in host.search_path().filter(|entry| !on_windows_drive(entry)) {
        tools.show_search_dir(&entry, &managed);
    }
    programs.iter().for_each(|program| tools.show_program(program, &managed));
    // Version managers look here for the version to use.
    tools.show(&tools.view.home.join(".tool-versions"));
    tools.reduce_configs(host);
    tools.cover_credentials();
    env
}

struct Tools<'a> {
    view: &'a mut View,
    real_home: PathBuf,
    installations: BTreeSet<PathBuf>,
}

impl Tools<'_> {
    /// Mounts what `path` really is at its real place, with a link from `path` if that differs.
    fn show(&mut self, path: &Path) {
        let Ok(real) = path.canonicalize() else { return };
        if !self.may_show(&real) || !self.may_show(path) {
            return;
        }
        if !self.view.shows(&real) {
            self.view.show(&real);
        }
        if !self.view.shows(path) && !self.view.has_mount_in(path) {
            self.view.add(path, What::Symlink(real.into()));
        }
    }

    /// The project's own tools need no mount: they come with the workspace.
    fn may_show(&self, path: &Path) -> bool {
        is_free(path)
            && !self.real_home.starts_with(path)
            && !SHARED_PLACES.iter().any(|place| path == Path::new(place))
            && !self.view.has_own_in(path)
            && !self.view.in_project(path)
            && !self.view.is_private(path)
    }

    /// Shows an entry of `PATH`, and the libraries that its programs may need.
    fn show_search_dir(&mut self, entry: &Path, managed: &[PathBuf]) {
        let Ok(real) = entry.canonicalize() else { return };
        let prefix = real.parent().filter(|_| real.ends_with("bin") || real.ends_with("sbin"));
        let is_managed = |prefix: &Path| managed.iter().any(|root| root == prefix);
        self.installations.extend(prefix.map(Path::to_path_buf));
        if let Some(prefix) = prefix.filter(|prefix| {
            !self.view.shows(&real) && self.may_show(prefix) && !is_managed(prefix)
        }) {
            if INSTALLATION_MARKS.iter().any(|mark| prefix.join(mark).exists())
                && !prefix.join(".git").exists()
            {
                self.show(prefix);
            } else {
                PREFIX_PARTS.iter().for_each(|part| self.show(&prefix.join(part)));
            }
        }
        self.show(entry);
        // The system's own directories are long, and hold programs only.
        if !real.starts_with("/usr") {
            self.installations.insert(real);
        }
    }

    /// A program is of no use without the package that it belongs to, nor a virtualenv without the
    /// Python that it was made from.
    fn show_program(&mut self, path: &Path, managed: &[PathBuf]) {
        let Some(real) = path.canonicalize().ok().filter(|real| real.is_file()) else { return };
        let is_script = real.extension().is_some_and(|it| SCRIPTS.iter().any(|known| it == *known));
        let runs =
            is_script || real.metadata().is_ok_and(|it| it.permissions().mode() & 0o111 != 0);
        for package in [path, &real].into_iter().filter(|_| runs).filter_map(package_of) {
            let holds_project = self.view.alias.as_ref().is_some_and(|it| it.starts_with(package));
            if holds_project || !self.may_show(package) {
                continue;
            }
            self.show(package);
            self.installations.insert(package.to_owned());
            let settings = fs::read_to_string(package.join("pyvenv.cfg")).unwrap_or_default();
            if let Some(python) = settings.lines().find_map(|line| line.strip_prefix("home = ")) {
                self.show_search_dir(Path::new(python.trim()), managed);
            }
        }
        self.show(path);
    }

    /// Configuration that a toolchain needs, in files that may also hold secrets.
    fn reduce_configs(&mut self, host: &Host) {
        let cargo = host.path("CARGO_HOME").unwrap_or_else(|| self.view.home.join(".cargo"));
        if cargo.is_dir()
            && !self.view.shows(&cargo)
            && !cargo.starts_with(&self.view.home)
            && self.may_show(&cargo)
        {
            // Cargo keeps its locks here.
            self.view.add(&cargo, What::Scratch { mode: 0o755 });
        }
        let mise = self.view.home.join(".config/mise/config.toml");
        let configs = [
            (cargo.join("config"), dotfiles::CARGO_KEYS),
            (cargo.join("config.toml"), dotfiles::CARGO_KEYS),
            (mise, dotfiles::MISE_KEYS),
        ];
        for (path, keys) in configs {
            let Ok(text) = fs::read(&path) else { continue };
            let reduced = dotfiles::reduce_toml(&String::from_utf8_lossy(&text), keys);
            if self.view.shows(&path) {
                self.view.add(path.canonicalize().unwrap_or(path), What::Cover(reduced));
            } else if self.may_show(&path) {
                self.view.file(path, reduced);
            }
        }
    }

    fn cover_credentials(&mut self) {
        let dirs = self.installations.iter().flat_map(|root| CONFIG_DIRS.map(|dir| root.join(dir)));
        let entries = dirs.filter_map(|dir| fs::read_dir(dir).ok()).flatten().flatten();
        let secrets =
            entries.filter(|entry| CREDENTIALS.iter().any(|name| entry.file_name() == *name));
        let secrets: BTreeSet<_> =
            secrets.filter_map(|entry| entry.path().canonicalize().ok()).collect();
        for secret in secrets {
            if secret.is_file() && self.view.shows(&secret) && !self.view.in_project(&secret) {
                self.view.add(secret, What::Cover(String::new()));
            }
        }
    }
}

/// The outermost `node_modules` that holds a file, or else the nearest virtualenv or package.
fn package_of(file: &Path) -> Option<&Path> {
    let is_package = |dir: &&Path| PACKAGE_MARKS.iter().any(|mark| dir.join(mark).is_file());
    let modules = file.ancestors().filter(|dir| dir.ends_with("node_modules")).last();
    modules.or_else(|| file.ancestors().find(is_package))
}

/// The paths below `root` that match a pattern in which `*` is any one name.
fn expand(root: &Path, pattern: &str) -> Vec<PathBuf> {
    pattern.split_terminator('/').fold(vec![root.to_path_buf()], |dirs, part| match part {
        "*" => dirs
            .iter()
            .filter_map(|dir| fs::read_dir(dir).ok())
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .collect(),
        name => dirs.iter().map(|dir| dir.join(name)).collect(),
    })
}

/// WSL puts dozens of Windows directories in `PATH`. Their programs cannot run in a sandbox.
fn on_windows_drive(path: &Path) -> bool {
    path.strip_prefix("/mnt")
        .ok()
        .and_then(|rest| rest.iter().next())
        .is_some_and(|drive| drive.len() == 1)
}
