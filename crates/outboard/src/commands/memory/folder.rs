//! A directory of the user's that is imported or exported. No link below its top is ever followed.

use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use outboard_core::memory::{File, MAX_FILE_BYTES, Refusal, check_path};
use outboard_files::scan::Root;
use outboard_wire::scan::{Kind, Listing};
use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;

const LINK: &str = "it is a link, or lies behind one, and links are not followed";

pub struct Folder {
    root: Root,
    top: PathBuf,
    /// From `top`. It need not exist.
    dir: String,
}

impl Folder {
    pub fn open(top: &Path, dir: &str) -> io::Result<Folder> {
        Ok(Folder { root: Root::open(top)?, top: top.to_owned(), dir: dir.to_owned() })
    }

    pub fn show(&self, path: &str) -> String {
        self.top.join(&self.dir).join(path).to_string_lossy().trim_end_matches('/').to_owned()
    }

    fn below(&self, path: &[u8]) -> Vec<u8> {
        let slash = if path.is_empty() { &b""[..] } else { b"/" };
        [self.dir.as_bytes(), slash, path].concat()
    }

    /// Each file, and each other thing with the reason why it cannot be taken, in order of name.
    pub fn walk(&self) -> Vec<(Vec<u8>, Result<(), String>)> {
        match self.root.open_at(
            self.dir.as_bytes(),
            OFlags::PATH | OFlags::DIRECTORY,
            Mode::empty(),
        ) {
            Ok(_) => {}
            Err(Errno::NOENT) => return Vec::new(),
            Err(errno) => return vec![(Vec::new(), Err(reason(errno.into())))],
        }
        let (mut found, mut dirs) = (Vec::new(), vec![Vec::new()]);
        while let Some(dir) = dirs.pop() {
            let entries = match self.root.list(&self.below(&dir)) {
                Listing::Entries { entries, .. } => entries,
                Listing::Gone => continue,
                Listing::Unreadable(cause) => {
                    found.push((dir, Err(cause)));
                    continue;
                }
            };
            for entry in entries {
                let path =
                    if dir.is_empty() { entry.name } else { [&dir[..], &entry.name].join(&b'/') };
                let refusal = check_path(&path).err().map(|refusal| refusal.to_string());
                match (entry.stat.kind, refusal) {
                    (_, Some(refusal)) => found.push((path, Err(refusal))),
                    (Kind::Dir, _) => dirs.push(path),
                    (Kind::File, _) => found.push((path, Ok(()))),
                    (Kind::Symlink, _) => found.push((path, Err(LINK.to_owned()))),
                    (Kind::Other, _) => {
                        found.push((path, Err("it is not a regular file".to_owned())))
                    }
                }
            }
        }
        found.sort();
        found
    }

    /// `None` if nothing is there.
    pub fn read(&self, path: &str) -> Result<Option<File>, String> {
        let path = self.below(path.as_bytes());
        let stat = match self.root.stat(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            stat => stat.map_err(reason)?,
        };
        if stat.kind == Kind::Symlink {
            return Err(LINK.to_owned());
        }
        if stat.size > MAX_FILE_BYTES as u64 {
            return Err(Refusal::TooLarge(stat.size as usize).to_string());
        }
        let (file, mut content) = (self.root.open_file(&path).map_err(reason)?, Vec::new());
        let executable = file.metadata().map_err(reason)?.permissions().mode() & 0o100 != 0;
        file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut content).map_err(reason)?;
        Ok(Some(File { content: content.into(), executable }))
    }

    /// The file appears whole or not at all. Without `replace`, one that has come meanwhile stays.
    pub fn write(&self, path: &str, file: &File, replace: bool) -> Result<(), String> {
        let path = format!("{}/{path}", self.dir);
        let (dir, name) = path.rsplit_once('/').unwrap_or(("", &path));
        let parent = self.make_dirs(dir).map_err(reason)?;
        let draft = format!(".outboard-{}", std::process::id());
        let mode = Mode::from_raw_mode(if file.executable { 0o777 } else { 0o666 });
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let out = fs::openat(&parent, &draft, flags, mode).map_err(|errno| reason(errno.into()))?;
        let written = std::fs::File::from(out).write_all(&file.content).and_then(|()| {
            let named = match replace {
                true => fs::renameat(&parent, &draft, &parent, name),
                false => fs::linkat(&parent, &draft, &parent, name, AtFlags::empty()),
            };
            Ok(named?)
        });
        // After a rename it is gone already.
        let _ = fs::unlinkat(&parent, &draft, AtFlags::empty());
        written.map_err(reason)
    }

    fn make_dirs(&self, dir: &str) -> io::Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::DIRECTORY;
        let mut parent = self.root.open_at(b"", flags, Mode::empty())?;
        for name in dir.split('/') {
            match fs::mkdirat(&parent, name, Mode::from_raw_mode(0o777)) {
                Ok(()) | Err(Errno::EXIST) => {}
                Err(errno) => return Err(errno.into()),
            }
            parent = fs::openat(
                &parent,
                name,
                flags | OFlags::NOFOLLOW | OFlags::CLOEXEC,
                Mode::empty(),
            )?;
        }
        Ok(parent)
    }
}

fn reason(error: io::Error) -> String {
    match Errno::from_io_error(&error) {
        Some(Errno::LOOP) => LINK.to_owned(),
        _ => error.to_string(),
    }
}
