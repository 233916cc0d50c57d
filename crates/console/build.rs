//! Builds the pages in `console/` with npm, in a copy, for `lib.rs` to embed.
//!
//! `OUTBOARD_CONSOLE` is `none` to leave them out, `required` to fail without them, or the absolute
//! path of pages that are built already. Without it, a failure only leaves them out.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

const CHOICE: &str = "OUTBOARD_CONSOLE";
/// The oldest that Vite runs on.
const NODE: (u32, u32) = (20, 19);
/// What tools leave in `console/`, and its tests.
const NO_SOURCES: [&str; 5] = ["node_modules", "dist", "e2e", "test-results", "playwright-report"];
const LOCK: &str = "package-lock.json";

fn main() {
    println!("cargo::rerun-if-env-changed={CHOICE}");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let choice = env::var(CHOICE).unwrap_or_default();
    let pages = match choice.as_str() {
        "none" => Err(format!("it was built with {CHOICE}=none")),
        "" => build(&out).inspect_err(|why| {
            println!(
                "cargo::warning=The web console is left out, since {why}. To add it, mend that and \
                 build again; to do without it, set {CHOICE}=none."
            );
            // A file that never exists, so that the next build tries again.
            watch(&out.join("retry"));
        }),
        "required" => Ok(build(&out).unwrap_or_else(|why| panic!("{CHOICE}=required, but {why}"))),
        path if Path::new(path).is_absolute() && Path::new(path).join("index.html").is_file() => {
            watch(Path::new(path));
            Ok(PathBuf::from(path))
        }
        other => panic!(
            "{CHOICE}={other} is not `none`, `required`, or the absolute path of a directory with \
             an index.html"
        ),
    };
    let code = match pages {
        Ok(pages) => format!("Ok(&[{}])", entries(&pages, "").expect("the pages can be read")),
        Err(why) => format!("Err({why:?})"),
    };
    fs::write(out.join("files.rs"), code).expect("OUT_DIR is writable");
}

fn watch(path: &Path) {
    println!("cargo::rerun-if-changed={}", path.display());
}

/// Returns the directory of the built pages.
fn build(out: &Path) -> Result<PathBuf, String> {
    check_node()?;
    let (source, copy) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join("../../console"), out.join("console"));
    let lock = |dir: &Path| fs::read(dir.join(LOCK)).ok();
    // npm writes this file last.
    let has_packages =
        lock(&copy) == lock(&source) && copy.join("node_modules/.package-lock.json").exists();
    refresh(&source, &copy, has_packages)
        .map_err(|error| format!("console/ cannot be copied: {error}"))?;
    if !has_packages {
        let quickly = ["--no-audit", "--no-fund", "--fetch-retries=1", "--fetch-timeout=60000"];
        npm(&copy, &[&["ci", "--ignore-scripts", "--include=dev"], &quickly[..]].concat())?;
    }
    npm(&copy, &["run", "build"])?;
    let pages = copy.join("dist");
    match pages.join("index.html").is_file() {
        true => Ok(pages),
        false => Err("`npm run build` made no dist/index.html".to_owned()),
    }
}

fn check_node() -> Result<(), String> {
    let wanted = format!("it needs Node.js {}.{} or later", NODE.0, NODE.1);
    let output = Command::new("node").arg("--version").output();
    let output = output.map_err(|_| format!("{wanted}, and there is no `node`"))?;
    let found = String::from_utf8_lossy(&output.stdout);
    let mut numbers = found.trim().trim_start_matches('v').split('.').flat_map(str::parse::<u32>);
    match numbers.next().zip(numbers.next()) >= Some(NODE) {
        true => Ok(()),
        false => Err(format!("{wanted}, and `node` is {}", found.trim())),
    }
}

/// Cargo shows npm's own words when the build fails, or with `-vv`.
fn npm(dir: &Path, arguments: &[&str]) -> Result<(), String> {
    let mut npm = Command::new("npm");
    npm.args(arguments).current_dir(dir).env_remove("NODE_ENV");
    let status = npm.stdin(Stdio::null()).stdout(io::stderr()).status();
    match (status, arguments[0]) {
        (Ok(status), _) if status.success() => Ok(()),
        (Ok(_), "ci") => Err("`npm ci` failed, as it does with no network".to_owned()),
        (Ok(_), _) => Err(format!("`npm {}` failed", arguments.join(" "))),
        (Err(error), _) => Err(format!("`npm` cannot be run: {error}")),
    }
}

fn names(dir: &Path) -> io::Result<Vec<OsString>> {
    let mut names = fs::read_dir(dir)?
        .map(|entry| Ok(entry?.file_name()))
        .collect::<io::Result<Vec<OsString>>>()?;
    names.sort();
    Ok(names)
}

/// Makes `copy` hold the sources and nothing else, but for packages that are still good.
fn refresh(source: &Path, copy: &Path, keep_packages: bool) -> io::Result<()> {
    fs::create_dir_all(copy)?;
    for name in names(copy)?.iter().filter(|name| !keep_packages || *name != "node_modules") {
        let old = copy.join(name);
        if old.is_dir() { fs::remove_dir_all(old) } else { fs::remove_file(old) }?;
    }
    for name in names(source)?.iter().filter(|name| !NO_SOURCES.iter().any(|it| *name == it)) {
        watch(&source.join(name));
        copy_all(&source.join(name), &copy.join(name))?;
    }
    Ok(())
}

fn copy_all(from: &Path, to: &Path) -> io::Result<()> {
    if !from.is_dir() {
        return fs::copy(from, to).map(drop);
    }
    fs::create_dir(to)?;
    names(from)?.iter().try_for_each(|name| copy_all(&from.join(name), &to.join(name)))
}

/// As Rust: the files below `dir`, each named by `prefix` and its path.
fn entries(dir: &Path, prefix: &str) -> io::Result<String> {
    let entry = |name: &OsString| {
        let (path, name) = (dir.join(name), format!("{prefix}{}", name.display()));
        match path.is_dir() {
            true => entries(&path, &format!("{name}/")),
            false => Ok(format!("({name:?}, include_bytes!({path:?})),\n")),
        }
    };
    names(dir)?.iter().map(entry).collect()
}
