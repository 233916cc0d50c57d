//! Samples of files, through the code that reads such files. YAML with no title is `outboard.yaml`.

use std::fs;

use outboard_config::{Flags, Home};

use crate::assert_none;
use crate::page::{Page, checkout};
use crate::support::*;

/// What the samples take to be there.
const FILES: [(&str, &str); 6] = [
    ("profile.json", r#"{ "defaultAction": "SCMP_ACT_ALLOW" }"#),
    ("count.wasm", "\0asm\x01\0\0\0"),
    ("count.schema.json", r#"{ "type": "object" }"#),
    ("../home/sets/one", ""),
    ("../home/out/one", ""),
    ("../home/.config/tool.toml", ""),
];

fn load(text: &str) -> Result<(), String> {
    let world = FILES.iter().fold(World::new(), |world, (name, text)| world.file(name, text));
    world.write("sample.yaml", text);
    let home = Home { config_dir: world.state(), state_dir: world.state() };
    let flags = Flags { config: Some(world.project().join("sample.yaml")), ..Flags::default() };
    let env = |name: &str| (name == "HOME").then(|| world.home().display().to_string());
    let loaded = outboard_config::load_with_env(&home, &world.project(), &flags, &env);
    loaded.map_err(|error| error.to_string())?.config.check_backend()
}

fn play(text: &str) -> Result<(), String> {
    let world = World::new().file("script.yaml", text);
    let name = format!("scripted/{}", world.project().join("script.yaml").display());
    outboard_model::connect(Some(&name), &|_| None).map(drop).map_err(|error| error.message)
}

#[test]
fn every_sample_of_a_file_is_read_without_an_error() {
    let (mut configs, mut faults) = (0, Vec::new());
    for block in Page::all().iter().flat_map(|page| &page.blocks) {
        let read = match (&*block.language, block.title.as_deref()) {
            ("yaml", None) => load(&block.text).inspect(|()| configs += 1),
            ("yaml", Some("script.yaml")) => play(&block.text),
            ("json", _) => {
                let mut values =
                    serde_json::Deserializer::from_str(&block.text).into_iter::<Value>();
                values.try_for_each(|value| value.map(drop).map_err(|error| error.to_string()))
            }
            _ => Ok(()),
        };
        faults.extend(read.err().map(|why| format!("{}: {why}", block.place)));
    }
    assert_none(faults);
    assert!(configs > 0);
    assert!(load("sandbox: { memroy: 1g }").is_err() && load("sandbox: { type: vm }").is_err());
}

#[test]
fn a_new_store_has_the_schema_that_the_manual_names() {
    let world = World::new();
    world.run_with_input(&["memory", "put", "team/note.md"], "a note").ok();
    let store = rusqlite::Connection::open(world.state().join("store/outboard.db")).unwrap();
    let version: i64 = store.pragma_query_value(None, "user_version", |row| row.get(0)).unwrap();
    let row = format!("| schema | {version} |");
    assert!(Page::read("docs/storage.md").prose.contains(&row), "docs/storage.md lacks {row}");
}

#[test]
fn every_examples_config_is_read_without_an_error() {
    let examples = fs::read_dir(checkout().join("examples")).unwrap().flatten();
    let texts =
        examples.filter_map(|dir| fs::read_to_string(dir.path().join("outboard.yaml")).ok());
    let results = Vec::from_iter(texts.map(|text| load(&text)));
    assert!(!results.is_empty());
    assert_none(results.into_iter().filter_map(Result::err));
}
