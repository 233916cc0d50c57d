//! The locks that processes take, on a file or in PostgreSQL. They end with their process.

use outboard_core::{Hash, SessionId};

#[derive(Clone, Copy)]
pub(crate) enum Key {
    /// Held while the database is created or migrated. Tenants share it.
    Creation,
    /// Held by the session's owner.
    Session(SessionId),
    /// Shared by the stages in use, and exclusive while blobs are deleted.
    Blobs,
    /// Held through a whole `collect`.
    Collector,
    /// Held from the start of a memory draft until its commit.
    Memory,
    /// Held by the process that is next for `Memory`, where waiters do not queue by themselves.
    MemoryQueue,
    /// Shared by write transactions where they overlap, and exclusive for one that runs alone.
    Log,
    /// On PostgreSQL: shared by commits that carry blobs, and exclusive while blobs are deleted.
    Sweep,
    /// Shared by backups, and exclusive while any tenant's packs are given up.
    Backup,
}

impl Key {
    /// One of 2^62. Two keys that met would exclude each other, and no worse.
    pub fn number(self, tenant: &str) -> i64 {
        let (kind, id, tenant) = match self {
            Key::Creation => (0, 0, ""),
            Key::Session(session) => (1, session.0, tenant),
            Key::Blobs => (2, 0, tenant),
            Key::Collector => (3, 0, tenant),
            Key::Memory => (4, 0, tenant),
            Key::MemoryQueue => (5, 0, tenant),
            Key::Log => (6, 0, tenant),
            Key::Sweep => (16, 0, tenant),
            Key::Backup => (17, 0, ""),
        };
        let name = [&[kind][..], &id.to_le_bytes(), tenant.as_bytes()].concat();
        (short_hash(&Hash::of(&name)) >> 2) as i64
    }
}

pub(crate) fn short_hash(hash: &Hash) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|index| hash.0[index]))
}
