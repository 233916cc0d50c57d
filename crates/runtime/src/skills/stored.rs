//! The skills in the shared store, and who wrote them.

use std::collections::BTreeMap;

use outboard_core::Hash;
use outboard_core::memory::{Kind, Version, mounts};
use outboard_core::skill::Source;
use outboard_store::Memory;
use outboard_store::memory::Query;

use super::{Found, frontmatter, main_file};
use crate::memory::View;
use crate::{Journal, Result};

/// How many merges and reverts are followed back in search of a file's author.
const MAX_ANCESTORS: usize = 100;

/// The skill of this name, or with "" all of them.
pub async fn below(journal: &Journal, name: &str) -> Result<Vec<Found>> {
    let Some(mount) = journal.state().terms().mounts.at(mounts::SKILLS) else {
        return Ok(Vec::new());
    };
    let mut dirs = BTreeMap::<String, Vec<Version>>::new();
    for version in journal.memory().files(std::slice::from_ref(&mount.store), name).await? {
        if let Some((name, _)) = version.path.split_once('/') {
            dirs.entry(name.to_owned()).or_default().push(version);
        }
    }
    let skill = |(name, versions): (String, Vec<Version>)| {
        let inside = |version: &Version| version.path[name.len() + 1..].to_owned();
        let is_executable =
            |version: &Version| version.file.as_ref().is_some_and(|it| it.executable);
        let files: Vec<_> = versions.iter().map(|it| (inside(it), is_executable(it))).collect();
        let main = main_file(files.iter().map(|(path, _)| path.as_str()))?.to_owned();
        let text = versions.iter().find(|version| inside(version) == main)?;
        let numbers: Vec<u8> = versions.iter().flat_map(|it| it.number.to_le_bytes()).collect();
        let source = Source::Store { version: text.number, digest: Hash::of(&numbers) };
        let (dir, document) = (mount.show(&name), frontmatter::parse(text.content()));
        Some(Found { name, dir, main, source, versions, files, document })
    };
    Ok(dirs.into_iter().filter_map(skill).collect())
}

/// Why the skill is not wholly what people wrote or accepted.
pub async fn doubt(journal: &Journal, skill: &Found) -> Result<Option<String>> {
    let View { memory, sight } = journal.memory();
    // A deletion leaves no file to ask about.
    let latest = Query {
        stores: skill.versions.iter().take(1).map(|it| it.store.clone()).collect(),
        path: skill.name.clone(),
        kinds: vec![Kind::Write, Kind::Merge, Kind::Revert],
        until: Some(sight.clock),
        limit: Some(1),
        ..Query::default()
    };
    let deleted = memory.log(latest).await?.into_iter().filter(|it| it.file.is_none());
    for version in skill.versions.iter().cloned().chain(deleted) {
        if let Some(Version { store, path, number, author, .. }) =
            agents_part(&memory, version).await?
        {
            let path = journal.state().terms().mounts.show(&store, &path);
            return Ok(Some(format!(
                "{path} holds a change that no person has accepted (version {number}, by {author})"
            )));
        }
    }
    Ok(None)
}

/// An agent's version that lives on in this one. A person who merges or reverts has not written
/// the rest of the file.
async fn agents_part(memory: &Memory, mut version: Version) -> Result<Option<Version>> {
    for _ in 0..MAX_ANCESTORS {
        let earlier = match (version.author.session, version.kind, version.source) {
            (Some(_), ..) => break,
            (None, Kind::Revert, Some(undone)) if version.previous == Some(undone) => {
                memory.version(undone).await?.and_then(|undone| undone.previous)
            }
            (None, Kind::Revert | Kind::Merge, _) => version.previous,
            _ => None,
        };
        let Some(earlier) = earlier else { return Ok(None) };
        match memory.version(earlier).await? {
            Some(earlier) => version = earlier,
            None => break,
        }
    }
    Ok(Some(version))
}
