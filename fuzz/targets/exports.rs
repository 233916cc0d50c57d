//! An export. One that begins as an export does is read as it is. In any other input each line is
//! a record's tag and payload, and gets true checksums, as whoever forges a file can give it.

#![no_main]

use outboard_core::audit::Line;
use outboard_core::event::{EVENT_VERSION, Event};
use outboard_core::{history, replay};
use outboard_store::export;

const MAGIC: &[u8] = b"outboard export\n";

fn checked(number: u32) -> Vec<u8> {
    [number.to_le_bytes(), (!number).to_le_bytes()].concat()
}

fn forge<'a>(lines: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut records = Vec::new();
    for (tag, payload) in lines.filter_map(<[u8]>::split_first) {
        records.extend([&[*tag][..], &(payload.len() as u32).to_le_bytes(), payload].concat());
    }
    let mut file = [MAGIC, &checked(export::VERSION), &checked(EVENT_VERSION)].concat();
    for block in [zstd::bulk::compress(&records, 1).unwrap(), Vec::new()] {
        file.extend([checked(block.len() as u32), block].concat());
        file.extend(*blake3::hash(&file).as_bytes());
    }
    file
}

/// What `replay` does with a file. False if it is refused.
fn open(file: &[u8]) -> bool {
    let Ok(recording) = export::read(file, None) else { return false };
    let sub_agents = recording.sub_agents.into_iter().map(|(_, events)| events);
    for events in sub_agents.chain([recording.history]) {
        replay::first_difference(&events);
        let _ = history::up_to_step(&events, 2);
        for entry in history::entries(events) {
            Line::of(&entry.event, "ada", entry.call.as_ref());
        }
    }
    true
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let lines = || input.split(|byte| *byte == b'\n');
    if input.starts_with(MAGIC) {
        open(input);
    } else if !open(&forge(lines())) {
        // Most changes break one event's JSON. The others are then a history with a hole in it.
        let is_event = |line: &&[u8]| {
            line.strip_prefix(b"E").is_some_and(|it| serde_json::from_slice::<Event>(it).is_ok())
        };
        open(&forge([&b"S12345678"[..]].into_iter().chain(lines().filter(is_event))));
    }
});
