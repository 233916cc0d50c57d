//! Reading shared memory, by an agent's paths or by a store's name.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use outboard_config::MemoryConfig;
use outboard_core::memory::mounts::{self, absolute};
use outboard_core::memory::{self, Access, Mounts, check_path, check_store};
use outboard_protocol::console::Store;
use outboard_protocol::memory::{
    Authored, Blame, BlamedLine, Head, Reader, Readers, Stores, Version,
};
use outboard_runtime::hosted::Memory;
use outboard_runtime::memories::{Place, Query, Seen};
use outboard_runtime::memory::mount_table;
use serde_json::{Value, json};

use crate::call::{Call, parse};
use crate::objects::{Kind, check_count, check_length};
use crate::routes::Need;
use crate::team::organizations;
use crate::{Error, Result, paging};

pub const PROJECT: &[&str] = &["project"];
pub const PLACE: &[&str] = &["project", "store", "path"];
pub const FILTERS: &[&str] = &["session", "kind", "open", "after", "until", "order", "contents"];
/// Versions come with their contents, so they are read a few at a time.
const BATCH: usize = 64;

/// The organisation's memory, as the caller may use it.
pub struct Desk<'a> {
    pub call: &'a Call,
    pub memory: Memory,
    pub mounts: Mounts,
    policy: MemoryConfig,
}

impl<'a> Desk<'a> {
    pub async fn new(call: &'a Call) -> Result<Desk<'a>> {
        let project = call.query("project");
        project.iter().try_for_each(|name| check_length("project", name, 1..=400))?;
        let mut policy = organizations::ceiling(&call.app, &call.caller.organization).await?.memory;
        let memory = call.caller.member.memory();
        let (own_project, person) = match call.app.is_laptop() {
            true => (policy.project_name.take(), memory.person()),
            false => (None, call.caller.name.as_str()),
        };
        let project = project.or(own_project.as_deref());
        policy.project_name = Some(project.unwrap_or_default().to_owned());
        let Mounts(mut table) = mount_table(Path::new("/nonexistent"), &policy, person);
        table.retain(|mount| project.is_some() || mount.path != mounts::PROJECT);
        // They would name the server's own directories.
        table.iter_mut().for_each(|mount| mount.aliases.clear());
        Ok(Desk { call, memory, mounts: Mounts(table), policy })
    }

    /// The policy binds members as it does their agents, or a laptop could write as its user what it
    /// may not as an agent.
    pub async fn access(&self, store: &str) -> Result<Access> {
        let (caller, policy) = (&self.call.caller, &self.policy);
        let bound = |access| if caller.is_admin() { Access::ReadWrite } else { access };
        Ok(match store.split_once(':').filter(|_| check_store(store).is_ok()) {
            Some(("project", _)) => bound(policy.project),
            Some(("team", _)) => bound(policy.team),
            Some(("skills", _)) => bound(policy.skills),
            Some(("user", name)) if name == caller.name => Access::ReadWrite,
            Some(("user", _)) => bound(Access::Off),
            Some(("store", id)) => match self
                .call
                .records()
                .get(Kind::MemoryStore.name(), id)
                .await?
                .filter(|it| caller.sees(it))
            {
                Some(record) if record.archived.is_some() => {
                    bound(policy.team).min(Access::ReadOnly)
                }
                Some(_) => bound(policy.team),
                None => Access::Off,
            },
            _ => Access::Off,
        })
    }

    /// Of all the stores that were ever written to.
    pub async fn readable(&self) -> Result<Vec<String>> {
        let mut stores = Vec::new();
        for usage in self.memory.stores().await? {
            stores.extend((self.access(&usage.store).await? > Access::Off).then_some(usage.store));
        }
        Ok(stores)
    }

    async fn must_see(&self, store: &str) -> Result<()> {
        if self.access(store).await? == Access::Off {
            Err(Error::missing("memory store", store))
        } else {
            Ok(())
        }
    }

    /// With no store, the path is an agent's.
    pub async fn place(&self, store: Option<&str>, path: &str) -> Result<Place> {
        let typed = absolute(path, "/", "/~");
        let located = self.mounts.locate(&typed).map(|(mount, path)| (&*mount.store, path));
        let nowhere = || {
            Error::invalid(format!(
                "path must be in one of {}; {} needs `project`",
                Vec::from_iter(self.mounts.iter().map(|it| &*it.path)).join(", "),
                mounts::PROJECT
            ))
        };
        let (store, path) = store.map(|store| (store, path)).or(located).ok_or_else(nowhere)?;
        self.must_see(store).await?;
        Ok(Place { store: store.to_owned(), path: path.to_owned() })
    }

    async fn asked_place(&self) -> Result<Place> {
        let place = self
            .place(self.call.query("store"), self.call.query("path").unwrap_or_default())
            .await?;
        must_be_plain(&place.path)?;
        Ok(place)
    }

    /// `None` too if it is in a store that the caller may not see.
    pub async fn version(&self, number: u64) -> Result<Option<memory::Version>> {
        let Some(version) = self.memory.version(number.min(i64::MAX as u64)).await? else {
            return Ok(None);
        };
        Ok((self.access(&version.store).await? > Access::Off).then_some(version))
    }

    async fn numbered(&self) -> Result<memory::Version> {
        let typed = self.call.parameter("number");
        self.version(typed.parse().unwrap_or(0))
            .await?
            .ok_or_else(|| Error::missing("memory version", typed))
    }

    pub fn show(&self, version: memory::Version) -> Version {
        Version::new(version, &self.mounts)
    }

    /// As a list shows it. `contents=false` leaves the text out.
    fn lister(&self) -> Result<impl Fn(memory::Version) -> Version> {
        let with_contents = self.call.parsed("contents")?.unwrap_or(true);
        Ok(move |version| {
            let mut shown = self.show(version);
            shown.file.iter_mut().filter(|_| !with_contents).for_each(|file| file.content.clear());
            shown
        })
    }
}

fn must_be_plain(path: &str) -> Result<()> {
    let checked = if path.is_empty() { Ok(path) } else { check_path(path.as_bytes()) };
    checked.map(drop).map_err(|refusal| Error::invalid(format!("path: {refusal}")))
}

fn number(call: &Call, name: &str) -> Result<Option<u64>> {
    Ok(call.parsed::<u64>(name)?.map(|number| number.min(i64::MAX as u64)))
}

pub async fn stores(call: &Call) -> Result<Value> {
    let (desk, mut mounts) = (Desk::new(call).await?, Vec::new());
    for mount in desk.mounts.iter() {
        mounts.extend((desk.access(&mount.store).await? > Access::Off).then(|| mount.clone()));
    }
    Ok(json!(Stores { clock: desk.memory.clock().await?, mounts }))
}

/// The caller's usual ones are listed even while they are empty.
pub async fn readable(call: &Call) -> Result<Value> {
    let (desk, mut data) = (Desk::new(call).await?, Vec::new());
    let mut sizes = BTreeMap::from_iter(desk.mounts.stores().into_iter().map(|it| (it, (0, 0))));
    sizes
        .extend(desk.memory.stores().await?.into_iter().map(|it| (it.store, (it.files, it.bytes))));
    let may_write =
        call.caller.may(Need::Member, None).and(call.caller.must_have_scope("memory", true));
    let most = if may_write.is_ok() { Access::ReadWrite } else { Access::ReadOnly };
    let after = paging::place::<String>(call)?.unwrap_or_default();
    for (store, (files, bytes)) in sizes.into_iter().filter(|(store, _)| *store > after) {
        let access = desk.access(&store).await?.min(most);
        data.extend((access > Access::Off).then_some(Store { store, access, files, bytes }));
    }
    Ok(super::page(super::limit(call)?, data, |last| last.store.clone()))
}

pub async fn files(call: &Call) -> Result<Value> {
    let desk = Desk::new(call).await?;
    let (Place { store, path }, limit) = (desk.asked_place().await?, super::limit(call)?);
    let (at, after) = paging::place(call)?
        .map_or((number(call, "at")?, String::new()), |(at, after)| (Some(at), after));
    let snapshot = desk.memory.files(&[store], &path, at).await?;
    let files = snapshot.versions.into_iter().filter(|it| it.path > after).map(desk.lister()?);
    Ok(super::page(limit, files, |last| (snapshot.clock, last.path.clone())))
}

pub async fn head(call: &Call) -> Result<Value> {
    let desk = Desk::new(call).await?;
    let Place { store, path } = desk.asked_place().await?;
    let version = desk.memory.file(&store, &path, number(call, "at")?).await?;
    Ok(json!(Head { version: version.map(|it| desk.show(it)) }))
}

pub async fn version(call: &Call) -> Result<Value> {
    let desk = Desk::new(call).await?;
    Ok(json!(desk.show(desk.numbered().await?)))
}

/// With no store and no path, of every store that the caller may see.
pub async fn log(call: &Call) -> Result<Value> {
    let desk = Desk::new(call).await?;
    let (named, mut path) = (call.all("store"), call.query("path").unwrap_or_default().to_owned());
    check_count("store", named.len(), 100)?;
    let mut stores = Vec::new();
    if named.is_empty() && !path.is_empty() {
        let place = desk.asked_place().await?;
        (stores, path) = (vec![place.store], place.path);
    } else {
        must_be_plain(&path)?;
        if named.is_empty() {
            stores = desk.readable().await?;
        }
        for store in named {
            stores.extend((desk.access(store).await? > Access::Off).then(|| store.to_owned()));
        }
    }
    let mut query = Query {
        stores,
        path,
        session: call.parsed("session")?,
        kinds: parse(json!(BTreeSet::from_iter(call.all("kind"))))?,
        open: call.parsed("open")?.unwrap_or(false),
        after: number(call, "after")?.unwrap_or(0),
        until: number(call, "until")?,
        oldest_first: !paging::is_descending(call, true)?,
        limit: Some(BATCH),
    };
    let (limit, mut last) = (super::limit(call)?, paging::place::<u32>(call)?.map(u64::from));
    let (mut found, mut bytes) = (Vec::new(), 0);
    // No store would mean all.
    while !query.stores.is_empty()
        && found.len() <= limit
        && (bytes <= 2 * super::PAGE_BYTES || found.len() < 2)
    {
        match last {
            Some(last) if query.oldest_first => query.after = last,
            Some(last) => query.until = Some(last.saturating_sub(1)),
            None => {}
        }
        let batch = desk.memory.log(query.clone()).await?;
        let is_last = batch.len() < BATCH;
        (last, bytes) = (
            batch.last().map(|it| it.number),
            bytes + batch.iter().map(|it| it.content().len()).sum::<usize>(),
        );
        found.extend(batch);
        if is_last {
            break;
        }
    }
    Ok(super::page(limit, found.into_iter().map(desk.lister()?), |last| last.number))
}

pub async fn readers(call: &Call) -> Result<Value> {
    let (desk, mut readers) = (Desk::new(call).await?, Vec::new());
    for reader in desk.memory.readers(desk.numbered().await?.number).await? {
        let is_own = call.caller.is_admin() || reader.person == call.caller.name;
        if is_own || super::visible(call, reader.reading.session).await?.is_some() {
            readers.push(reader);
        }
    }
    let readers = readers.into_iter().map(|it| {
        let whole_store_at =
            if let Seen::StoreAt(clock) = it.reading.seen { Some(clock) } else { None };
        Reader {
            person: it.person,
            store: it.reading.store,
            session: it.reading.session,
            step: it.reading.step,
            at: it.reading.at,
            whole_store_at,
        }
    });
    Ok(json!(Readers { readers: readers.collect() }))
}

pub async fn blame(call: &Call) -> Result<Value> {
    let desk = Desk::new(call).await?;
    let Place { store, path } = desk.asked_place().await?;
    let head = desk.memory.file(&store, &path, None).await?.filter(|head| head.file.is_some());
    let until = Some(
        head.ok_or_else(|| Error::missing("memory file", &desk.mounts.show(&store, &path)))?.number,
    );
    let mut query = Query {
        stores: vec![store],
        path,
        until,
        oldest_first: true,
        limit: Some(BATCH),
        ..Query::default()
    };
    let (mut blame, mut authors) = (memory::Blame::default(), BTreeMap::new());
    loop {
        let mut batch = desk.memory.log(query.clone()).await?;
        let Some(last) = batch.last() else { break };
        query.after = last.number;
        batch.retain(|version| version.path == query.path);
        authors.extend(batch.iter().map(|version| (version.number, version.author.clone())));
        blame = super::blocking(move || {
            batch.iter().for_each(|version| blame.advance(version));
            blame
        })
        .await?;
    }
    let lines = Vec::from_iter(blame.lines().map(|(version, text)| BlamedLine {
        version,
        text: String::from_utf8_lossy(text).into_owned(),
    }));
    let named = BTreeSet::from_iter(lines.iter().map(|line| line.version));
    let authors = authors
        .into_iter()
        .filter(|(version, _)| named.contains(version))
        .map(|(version, author)| Authored { version, author });
    Ok(json!(Blame { lines, authors: authors.collect() }))
}
