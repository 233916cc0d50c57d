//! Git's patch format.

use std::io::{self, BufWriter, Write};

use outboard_core::Hash;
use outboard_core::blob::BlobRead;
use sha1::{Digest, Sha1};

use super::delta::Item;
use super::ignored::sift;
use super::{binary, text, texts};
use crate::{Error, Result};

/// Writes the changes between two checkpoints as `git apply` takes them. If `out` fails, the error
/// is [`Error::Io`] with the cause unchanged.
pub fn write_patch(
    blobs: &dyn BlobRead,
    from: &Hash,
    to: &Hash,
    out: &mut dyn Write,
) -> Result<()> {
    let mut patch = Patch { blobs, out: BufWriter::new(out) };
    for delta in sift(blobs, from, to)?.changes {
        match delta.leaves() {
            [old @ Some(Item::File { .. }), new @ Some(Item::Symlink { .. })]
            | [old @ Some(Item::Symlink { .. }), new @ Some(Item::File { .. })] => {
                patch.file(&delta.path, [old, None])?;
                patch.file(&delta.path, [None, new])?;
            }
            sides => patch.file(&delta.path, sides)?,
        }
    }
    patch.out.flush().map_err(unwritable)
}

struct Patch<'a> {
    blobs: &'a dyn BlobRead,
    out: BufWriter<&'a mut dyn Write>,
}

impl Patch<'_> {
    fn file(&mut self, path: &[u8], sides @ [old, new]: [Option<&Item>; 2]) -> Result<()> {
        let same_bytes = match sides {
            [Some(Item::File { content: a, .. }), Some(Item::File { content: b, .. })] => a == b,
            _ => false,
        };
        let (modes, index_mode) = match (old.map(git_mode), new.map(git_mode)) {
            (None, Some(new)) => (format!("new file mode {new}\n"), String::new()),
            (Some(old), None) => (format!("deleted file mode {old}\n"), String::new()),
            (Some(old), Some(new)) if old != new => {
                (format!("old mode {old}\nnew mode {new}\n"), String::new())
            }
            (Some(mode), Some(_)) if !same_bytes => (String::new(), format!(" {mode}")),
            _ => return Ok(()),
        };
        let [a, b] = [b"a/", b"b/"].map(|prefix| quote(&[prefix, path].concat()));
        write!(self.out, "diff --git {a} {b}\n{modes}").map_err(unwritable)?;
        if same_bytes {
            return Ok(());
        }
        let (old_id, new_id) = (self.object_id(old)?, self.object_id(new)?);
        writeln!(self.out, "index {old_id}..{new_id}{index_mode}").map_err(unwritable)?;

        match texts(self.blobs, sides)? {
            Some([old_text, new_text]) if old_text == new_text => Ok(()),
            Some([old_text, new_text]) => {
                let (a, b) = (label(old, a), label(new, b));
                writeln!(self.out, "--- {a}\n+++ {b}").map_err(unwritable)?;
                text::write_hunks(&old_text, &new_text, &mut self.out).map_err(unwritable)
            }
            None => {
                writeln!(self.out, "GIT binary patch").map_err(unwritable)?;
                // The second literal is for `git apply --reverse`.
                [new, old].into_iter().try_for_each(|side| {
                    let mut literal =
                        binary::begin(&mut self.out, size(side)).map_err(unwritable)?;
                    copy(self.blobs, side, &mut literal)?;
                    binary::end(literal).map_err(unwritable)
                })
            }
        }
    }

    fn object_id(&self, side: Option<&Item>) -> Result<String> {
        if side.is_none() {
            return Ok("0".repeat(40));
        }
        let mut hasher = Hasher(Sha1::new_with_prefix(format!("blob {}\0", size(side))));
        copy(self.blobs, side, &mut hasher)?;
        Ok(hasher.0.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
    }
}

struct Hasher(Sha1);

impl Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn size(side: Option<&Item>) -> u64 {
    match side {
        Some(Item::File { content, .. }) => content.size,
        Some(Item::Symlink { target }) => target.len() as u64,
        Some(Item::Dir { .. }) | None => 0,
    }
}

fn copy(blobs: &dyn BlobRead, side: Option<&Item>, out: &mut dyn Write) -> Result<()> {
    match side {
        Some(Item::File { content, .. }) => content.write_to(blobs, out),
        Some(Item::Symlink { target }) => out.write_all(target).map_err(unwritable),
        Some(Item::Dir { .. }) | None => Ok(()),
    }
}

pub(crate) fn git_mode(item: &Item) -> &'static str {
    match item {
        Item::File { mode, .. } if mode & 0o100 != 0 => "100755",
        Item::File { .. } => "100644",
        Item::Symlink { .. } => "120000",
        Item::Dir { .. } => "040000",
    }
}

/// A tab tells `patch` where a name with spaces ends.
fn label(side: Option<&Item>, name: String) -> String {
    match side {
        None => "/dev/null".into(),
        Some(_) if name.contains(' ') => name + "\t",
        Some(_) => name,
    }
}

/// As git quotes a path: only if it must, and then in the manner of C.
pub(crate) fn quote(path: &[u8]) -> String {
    let mut quoted = String::new();
    for &byte in path {
        match byte {
            b'"' | b'\\' => quoted.extend(['\\', byte.into()]),
            0x07..=0x0d => quoted.extend(['\\', b"abtnvfr"[usize::from(byte) - 7].into()]),
            b' '..=b'~' => quoted.push(byte.into()),
            _ => quoted.push_str(&format!("\\{byte:03o}")),
        }
    }
    if quoted.len() == path.len() { quoted } else { format!("\"{quoted}\"") }
}

fn unwritable(cause: io::Error) -> Error {
    Error::Io { action: "write the patch".into(), cause }
}
