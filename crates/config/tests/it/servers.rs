use outboard_config::{ProgramConfig, ServerKind};
use serde_json::json;

use crate::*;

const MCP_JSON: &str = "project/.mcp.json";

fn names(config: &Config) -> Vec<String> {
    texts(config.servers.keys())
}

#[test]
fn a_projects_servers_have_no_effect_until_they_are_trusted() {
    let world = World::with(PROJECT, "mcp: { a: { command: [x, -y] } }");
    world.write(MCP_JSON, r#"{ "mcpServers": { "b": { "command": "y" } } }"#);
    let loaded = world.load().unwrap();
    assert!(!loaded.config.has_functions() && loaded.warnings[0].contains("mcp.a"));
    assert!(loaded.config.server_warnings[0].contains(".mcp.json is not trusted"));
    assert_eq!(world.trust().len(), 2);
    assert_eq!(names(&world.config()), ["a", "b"]);
    world.write(MCP_JSON, "{ broken");
    assert_eq!(names(&world.config()), ["a"]);
}

#[test]
fn mcp_json_is_read_as_people_save_it() {
    let text = json!({ "mcpServers": {
        "my.tracker": { "type": "stdio", "command": "npx", "args": ["-y", 8080], "env": { "A": "${B}" } },
        "web": { "type": "http", "url": "https://x.test/mcp" },
        "old": { "type": "sse", "url": "https://x.test/sse" },
        "self": { "command": "/opt/outboard", "args": ["mcp"] },
    }});
    let text = format!("{text:#}").replace("  ", "\t").replace('\n', "\r\n");
    for bytes in [text.clone().into_bytes(), format!("\u{feff}{text}").into_bytes(), utf16(&text)] {
        let world = World::with(MCP_JSON, bytes);
        let trusted = outboard_config::trust(&world.home, &world.project).unwrap();
        let config = world.config();
        assert_eq!(trusted.warnings, config.server_warnings);
        assert!(trusted.granted[0].ends_with("and is given \"B\""), "{trusted:?}");
        assert_eq!(names(&config), ["my_tracker", "web"]);
        let (command, env) = (texts(["npx", "-y", "8080"]), [("A".into(), "${B}".into())].into());
        let program = ProgramConfig { command, env, ..ProgramConfig::default() };
        assert_eq!(config.servers["my_tracker"].kind, ServerKind::McpProgram(program));
        assert!(config.server_warnings[0].contains("\"old\""), "{:?}", config.server_warnings);
    }
}

#[test]
fn a_schema_keeps_its_types_and_a_file_of_one_is_part_of_the_trust() {
    let call = "{ input: { type: object, enum: [1, '1', true, no, null] }, output: out.json }";
    let yaml = format!("functions: {{ s: {{ url: 'https://x.test', calls: {{ f: {call} }} }} }}");
    let world = World::with(PROJECT, yaml);
    world.write("project/out.json", "\u{feff}{ \"type\": \"array\" }");
    world.trust();
    let config = world.config();
    let ServerKind::Endpoints(_, endpoints) = &config.servers["s"].kind else { panic!() };
    let contract = &endpoints[0].contract;
    assert_eq!(contract.input.json()["enum"], json!([1, "1", true, "no", null]));
    assert_eq!(contract.output, Some(json!({ "type": "array" }).into()));
    world.write("project/out.json", "{}");
    assert!(!world.load().unwrap().config.has_functions());
}

#[test]
fn mistakes_in_a_server_are_explained() {
    let function =
        |call| format!("functions: {{ s: {{ url: 'https://x.test', calls: {{ f: {call} }} }} }}");
    for (yaml, fix) in [
        ("mcp: { a: {} }".to_owned(), "give either"),
        ("mcp: { a: { comand: [x] } }".to_owned(), "did you mean `command`"),
        ("mcp: { a: { command: npx -y x } }".to_owned(), "as a list"),
        ("mcp: { a__b: { command: [x] } }".to_owned(), "single `_`"),
        ("mcp: { a: { url: x.test } }".to_owned(), "https://"),
        ("mcp: { a: { url: 'https://x.test', sandbox: false } }".to_owned(), "does not go with"),
        ("mcp: { a: { command: [x], profile: p } }".to_owned(), "there is no profile"),
        (function("{ input: { id: integer } }"), "is a JSON Schema"),
        (function("{ path: '/a/{id}' }"), "under `required`"),
        (function("{ effect: read }"), "did you mean `reads`"),
    ] {
        let error = World::with(USER, &yaml).error();
        assert!(error.contains(":1: ") && error.contains(fix), "{yaml}: {error}");
    }
}
