use outboard_core::conversation::Usage;
use outboard_model::{Error, ErrorKind, Purpose};
use serde_json::json;

use crate::{Talk, assert_says, connect, inputs};

fn load(name: &str, bytes: impl AsRef<[u8]>) -> Result<Talk, Error> {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join(name);
    std::fs::write(&path, bytes).unwrap();
    connect(Some(&format!("scripted/{}", path.display())), &[]).map(Talk::new)
}

const SCRIPT: &str = "\
version: 1
window: 5000
summary: In short.
turns:
  - text: First é turn.
    calls:
      - {tool: Bash, input: {command: yes, timeout: 5}}
      - tool: TodoWrite
  - {text: 42, delay_ms: 1}
agents:
  search: [{text: Found it.}]
";

#[tokio::test]
async fn the_request_alone_decides_the_turn() {
    let mut talk = load("s.yaml", SCRIPT).unwrap();
    assert_eq!(talk.model.window().await, 5000);
    for (purpose, turn, text) in [
        (Purpose::Agent, 1, "42"),
        (Purpose::Agent, 0, "First é turn."),
        (Purpose::Agent, u64::MAX, "The script has no more turns."),
        (Purpose::SubAgent("search"), 0, "Found it."),
        (Purpose::SubAgent("other"), 0, "The script has no turns for \"other\" in `agents`."),
        (Purpose::Summary, 0, "In short."),
    ] {
        (talk.purpose, talk.turn) = (purpose, turn);
        let reply = talk.ask().await.unwrap();
        assert_eq!((&*reply.text(), &*talk.shown(), reply.usage), (text, text, Usage::default()));
    }
}

#[tokio::test]
async fn files_load_as_editors_save_them() {
    let json = r#"[{"text": "First é turn.", "calls": [
        {"tool": "Bash", "input": {"command": "yes", "timeout": 5}}, {"tool": "TodoWrite"}]}]"#;
    for (name, text) in [("s.yaml", SCRIPT), ("s.json", json)] {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        for bytes in [
            windows.clone().into_bytes(),
            windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ] {
            let reply = load(name, bytes).unwrap().step().await;
            assert_eq!(reply.text(), "First é turn.");
            assert_eq!(inputs(&reply), json!([{ "command": "yes", "timeout": 5 }, {}]));
        }
    }
}

#[test]
fn mistakes_are_refused_with_their_file_and_line() {
    let cases: [(&str, &[u8], &[&str]); 8] = [
        ("a.yaml", b"- text: a\n- txet: b\n", &["txet", "line 2"]),
        ("b.yaml", b"turns: []\n\nturn: []\n", &["`turn`", "line 3"]),
        ("c.json", b"[\n{\"calls\": [{\"name\": 1}]}]", &["`name`", "line 2"]),
        ("d.yaml", b"version: 2\nnew: 1\n", &["upgrade", "version 2"]),
        ("e.yaml", b"- text: a\n- text: caf\xe9\n", &["line 2", "UTF-8"]),
        ("f.yaml", b"- text: a\n- text: [\n", &["line"]),
        ("g.yaml", b"\n", &["empty"]),
        ("h.yaml", b"- text: a\n- calls:\n  - input: {}\n", &["`tool`", "line 3"]),
    ];
    for (name, bytes, phrases) in cases {
        let error = load(name, bytes).err().unwrap();
        assert_eq!(error.kind, ErrorKind::Config);
        assert_says(&error, &[name]);
        assert_says(&error, phrases);
    }
    let error = connect(Some("scripted/no/such.yaml"), &[]).err().unwrap();
    let absolute = std::env::current_dir().unwrap().join("no/such.yaml");
    assert_says(&error, &[absolute.to_str().unwrap()]);
}

#[tokio::test]
async fn long_scripts_outgrow_the_parsers_usual_budgets() {
    let turn = r#"{"calls": [{"tool": "Bash", "input": {"command": "true"}}]}"#;
    let yaml = format!("- &t {turn}\n{}- text: Last.\n", "- *t\n".repeat(99_998));
    let json = format!("[{}{{\"text\": \"Last.\"}}]", format!("{turn},").repeat(99_999));
    for (name, text) in [("s.yaml", yaml), ("s.json", json)] {
        let mut talk = load(name, text).unwrap();
        talk.turn = 99_999;
        assert_eq!(talk.step().await.text(), "Last.");
    }
}
