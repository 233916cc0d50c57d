//! One configuration file: finding it, and parsing it.

use std::path::{Path, PathBuf};

use crate::layer::{Context, Draft, Layer};
use crate::text::{self, Text};
use crate::yaml::{self, Node};
use crate::{Error, claude, keys};

pub const FILE_NAME: &str = "outboard.yaml";
pub const OTHER_NAME: &str = "outboard.yml";
/// The files at a project's top that hold rules.
pub const PROJECT_FILES: [&str; 4] = [FILE_NAME, OTHER_NAME, claude::SHARED, claude::LOCAL];

pub struct Source {
    pub path: PathBuf,
    pub digest: blake3::Hash,
    pub text: Text,
    pub root: Node,
}

impl Source {
    pub fn new(path: PathBuf, bytes: &[u8]) -> Result<Source, Error> {
        let text = Text::decode(bytes);
        let root = yaml::parse(&text).map_err(|problem| problem.in_file(&path))?;
        Ok(Source { path, digest: blake3::hash(bytes), text, root })
    }

    /// The file or pipe that `--config` names.
    pub fn named(path: &Path) -> Result<Source, Error> {
        let path = std::path::absolute(path).map_err(Error::io("find", path))?;
        let bytes = text::read_stream(&path)?;
        Source::new(path, &bytes)
    }

    pub fn find(dir: &Path) -> Result<Option<Source>, Error> {
        let (path, other) = (dir.join(FILE_NAME), dir.join(OTHER_NAME));
        match (text::read_bytes(&path)?, text::read_bytes(&other)?) {
            (Some(bytes), None) => Source::new(path, &bytes).map(Some),
            (None, Some(bytes)) => Source::new(other, &bytes).map(Some),
            (None, None) => Ok(None),
            (Some(_), Some(_)) => {
                Err(Error::File { path, message: format!("{OTHER_NAME} is here too; keep one") })
            }
        }
    }

    pub fn is(&self, other: &Source) -> bool {
        self.digest == other.digest
            && self.path.canonicalize().ok() == other.path.canonicalize().ok()
    }

    pub fn lay_over<'a>(
        &'a self,
        draft: &'a mut Draft,
        context: Context<'a>,
        trusted: bool,
    ) -> Result<Layer<'a>, Error> {
        let mut layer = Layer::new(draft, context, &self.path, trusted);
        layer.read(keys::ROOT, &self.root)?;
        Ok(layer)
    }
}
