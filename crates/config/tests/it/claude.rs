use crate::{World, texts};

const SHARED: &str = "project/.claude/settings.json";

#[test]
fn deny_and_ask_rules_of_all_three_files_hold() {
    let world = World::with(
        SHARED,
        "\u{feff}{ \"permissions\": { \"deny\": [\"Read(/a)\", \"Future(x)\"], \"allow\": [\"Bash\"] } }",
    );
    world.write("project/.claude/settings.local.json", r#"{ "permissions": { "ask": ["Edit"] } }"#);
    world.write(".claude/settings.json", r#"{ "permissions": { "deny": ["Read(/b)"] }, "x": 1 }"#);
    let permissions = world.config().permissions;
    let own = format!("Read(/{}/.claude/b)", world.root.display());
    assert_eq!(texts(&permissions.deny), [&own, "Read(/a)", "Future(x)"]);
    assert_eq!(texts(&permissions.ask), ["Edit"]);
    assert!(permissions.allow.is_empty());
}

#[test]
fn a_broken_settings_file_stops_everything() {
    for text in [
        "{\n \"permissions\": { \"deny\": [\"Read\",] } }",
        "{\n \"permissions\": { \"deny\": \"Read\" } }",
        "{\n \"permissions\": [] }",
        "{ \"permissions\": { \"ask\": [\n\"Bash(rm\"] } }",
    ] {
        let error = World::with(SHARED, text).error();
        assert!(error.contains("settings.json:2: "), "{error}");
    }
    assert!(World::with(SHARED, "\n").load().is_ok());
}
