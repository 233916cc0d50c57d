use std::collections::HashSet;

use outboard_core::Hash;
use outboard_core::blob::{BlobError, BlobRead, BlobWrite};
use outboard_store::export::{self, ExportError, Recording};
use outboard_store::{Error, InMemoryStore, Store};
use proptest::prelude::*;

use crate::support::*;

fn recording() -> Recording {
    let sub_agents = vec![(B, vec![event(B, 0)]), (C, Vec::new())];
    Recording {
        session: A,
        history: vec![event(A, 0), event(A, 1)],
        sub_agents,
        memory: Vec::new(),
    }
}

fn exported(files: &[Vec<u8>]) -> Vec<u8> {
    let stage = InMemoryStore::default().stage();
    let hashes = files.iter().map(|file| stage.put(file).unwrap()).collect();
    let mut file = Vec::new();
    export::write(&mut file, &recording(), &stage, &hashes).unwrap();
    file
}

fn refusal(file: &[u8]) -> ExportError {
    match export::read(file, None) {
        Err(Error::Export(error)) => error,
        other => panic!("{other:?}"),
    }
}

fn checked(number: u32) -> Vec<u8> {
    [number.to_le_bytes(), (!number).to_le_bytes()].concat()
}

/// A file with valid checksums around any records, built from the documented format.
fn with_records(records: &[u8]) -> Vec<u8> {
    let mut file = [b"outboard export\n".to_vec(), checked(1), checked(1)].concat();
    for frame in [zstd::bulk::compress(records, 1).unwrap(), Vec::new()] {
        file.extend([checked(frame.len() as u32), frame].concat());
        file.extend(Hash::of(&file).0);
    }
    file
}

#[test]
fn a_recording_and_its_blobs_come_back_from_a_compressed_file() {
    let files = [Vec::new(), noise(0, 1_500_000), b"text\n".repeat(600_000)];
    let (file, stage) = (exported(&files), InMemoryStore::default().stage());
    assert!(file.len() < 1_600_000 && file == exported(&files));
    assert_eq!(export::read(&file[..], None).unwrap(), recording());
    assert_eq!(export::read(&file[..], Some(&stage)).unwrap(), recording());
    for file in files {
        assert_eq!(stage.get(&Hash::of(&file)).unwrap(), file);
    }
}

#[test]
fn every_truncation_and_every_flipped_bit_of_a_small_export_is_named() {
    let mut file = exported(&[noise(0, 40)]);
    for at in 0..file.len() {
        assert!(at == 0 || matches!(refusal(&file[..at]), ExportError::Truncated), "cut at {at}");
        for bit in 0..8 {
            file[at] ^= 1 << bit;
            assert!(matches!(refusal(&file), ExportError::Altered), "bit {bit} of byte {at}");
            file[at] ^= 1 << bit;
        }
    }
}

#[test]
fn damage_anywhere_in_an_export_of_several_blocks_is_named() {
    let file = exported(&[noise(0, 2_200_000)]);
    proptest!(seeded(48), |(at in 1..file.len(), change in 1..=255u8)| {
        prop_assert!(matches!(refusal(&file[..at]), ExportError::Truncated));
        let mut changed = file.clone();
        changed[at] ^= change;
        prop_assert!(matches!(refusal(&changed), ExportError::Altered));
    });
}

#[test]
fn other_files_newer_versions_and_trailing_bytes_are_told_apart() {
    for other in [&b""[..], b"{}", b"SQLite format 3\0 and so on", &noise(0, 999)] {
        assert!(matches!(refusal(other), ExportError::NotAnExport));
    }
    let file = exported(&[]);
    assert!(matches!(refusal(&[&file[..], b"\n"].concat()), ExportError::TrailingBytes));
    for at in [16, 24] {
        let newer = [&file[..at], &checked(99), &file[at + 8..]].concat();
        assert!(matches!(refusal(&newer), ExportError::Newer { found: 99, .. }));
    }
}

#[test]
fn claimed_sizes_are_refused_before_they_are_read() {
    let session = b"S\x08\0\0\0\x07\0\0\0\0\0\0\0";
    assert_eq!(export::read(&with_records(session)[..], None).unwrap().session.0, 7);
    let records: [&[u8]; 5] =
        [b"B\xff\xff\xff\xff", b"E\0\0\0\x05", b"B\x09\0\0\0cut", b"E\x02\0\0\0{}", b"?\0\0\0\0"];
    for record in records {
        let file = with_records(&[session, record].concat());
        assert!(matches!(refusal(&file), ExportError::Malformed(_)), "{record:?}");
    }
    let huge_block = [&exported(&[])[..32], &checked(u32::MAX)].concat();
    assert!(matches!(refusal(&huge_block), ExportError::Malformed(_)));
    assert!(matches!(refusal(&with_records(b"")), ExportError::Malformed(_)));
}

#[test]
fn a_failed_write_names_its_cause_and_leaves_no_readable_export() {
    let (blobs, mut file) = (InMemoryStore::default().blobs(), Vec::new());
    let missing = HashSet::from([Hash::of(b"missing")]);
    assert_fails!(
        export::write(&mut file, &recording(), &*blobs, &missing),
        Error::Blob(BlobError::Missing(_))
    );
    assert!(matches!(refusal(&file), ExportError::Truncated));
    let no_room = export::write(&mut [0; 50][..], &recording(), &*blobs, &HashSet::new());
    assert_fails!(no_room, Error::Export(ExportError::Write(_)));
}
