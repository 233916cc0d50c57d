use globset::GlobBuilder;
use serde_json::json;

use super::{judge, judge_in, rules};
use crate::rules::Rule;

const PATTERNS: [(&str, &[&str], &[&str]); 16] = [
    (".env", &["/workspace/.env", "/workspace/a/b/.env"], &["/workspace/.envrc", "/tmp/.env"]),
    ("./.env", &["/workspace/.env", "/home/u/proj/.env"], &["/workspace/a/.env"]),
    ("*.pem", &["/workspace/a/k.pem", "/workspace/k.pem/x"], &["/workspace/k.pem.txt"]),
    ("*.{key,p12}", &["/workspace/a.key", "/workspace/a.p12"], &["/workspace/a.pem"]),
    ("secrets/**", &["/workspace/secrets", "/workspace/secrets/a/b"], &["/workspace/secrets2"]),
    ("build/", &["/workspace/a/build/x"], &["/workspace/builder"]),
    ("src/*.rs", &["/workspace/src/é.rs"], &["/workspace/src/a/b.rs"]),
    ("a/**/z?", &["/workspace/a/z1", "/workspace/a/b/c/zé/f"], &["/workspace/a/z"]),
    ("k[!a-c]\\*", &["/workspace/kd*"], &["/workspace/kb*", "/workspace/kdd"]),
    ("[odd{x}", &["/workspace/[odd{x}"], &["/workspace/o"]),
    ("/docs/**", &["/workspace/docs/a", "/docs/a"], &["/workspace/a/docs/b"]),
    ("//etc/passwd", &["/etc/passwd"], &["/workspace/etc/passwd"]),
    ("~/.ssh/**", &["/home/u/.ssh/id"], &["/workspace/.ssh/id"]),
    ("~/*/private", &["/workspace/private/a", "/home/u/x/private"], &["/workspace/a/private"]),
    ("//**/id_rsa", &["/workspace/a/id_rsa", "/tmp/id_rsa"], &["/tmp/id_rsa.pub"]),
    ("../other/**", &["/home/u/other/a"], &["/workspace/other/a"]),
];

#[test]
fn path_patterns_and_the_globs_for_the_guest_agree() {
    for (pattern, matching, other) in PATTERNS {
        let rules = rules(json!({ "deny": [format!("Read({pattern})")] }));
        let globs = rules.guarded_paths("Grep", "/workspace");
        let compile =
            |glob: &String| GlobBuilder::new(glob).literal_separator(true).build().unwrap();
        let globs: Vec<_> = globs.iter().map(|glob| compile(glob).compile_matcher()).collect();
        for path in matching.iter().chain(other) {
            let denied = judge(&rules, "Read", json!({ "file_path": path })) == "deny";
            assert_eq!(denied, matching.contains(path), "{pattern} on {path}");
            // To globset, `?` is one byte.
            if path.is_ascii() {
                assert_eq!(globs.iter().any(|g| g.is_match(path)), denied, "{pattern} on {path}");
            }
        }
    }
}

#[test]
fn every_spelling_of_a_path_is_the_same_file() {
    let rules = rules(json!({ "deny": ["Read(secrets/**)"] }));
    for (cwd, path) in [
        ("/workspace", "secrets/key"),
        ("/workspace", "./a/..//secrets/./key"),
        ("/workspace", "/../workspace/secrets/key"),
        ("/workspace", "~/proj/secrets/key"),
        ("/workspace/secrets", "key"),
        ("/home/u/proj", "../proj/secrets/key"),
        ("/tmp", "../home/u/proj/secrets/key"),
        ("/workspace/web", "secrets/key"),
    ] {
        assert_eq!(judge_in(&rules, cwd, "Read", json!({ "file_path": path })), "deny", "{path}");
    }
    assert_eq!(judge(&rules, "Read", json!({ "file_path": "secrets/../a" })), "allow");
}

#[test]
fn read_and_edit_rules_bind_their_families() {
    let rules = rules(json!({ "deny": ["Read(a/**)", "Write(b)"], "ask": ["Read(c)"] }));
    for (tool, input, expected) in [
        ("Grep", json!({ "pattern": "x", "path": "a" }), "deny"),
        ("Grep", json!({ "pattern": "a/x" }), "allow"),
        ("Glob", json!({ "pattern": "a/*" }), "deny"),
        ("Write", json!({ "file_path": "a/x" }), "deny"),
        ("Edit", json!({ "file_path": "b" }), "deny"),
        ("Read", json!({ "file_path": "b" }), "allow"),
        ("Read", json!({ "file_path": "c" }), "ask"),
        ("Edit", json!({ "file_path": "c" }), "allow"),
    ] {
        assert_eq!(judge(&rules, tool, input.clone()), expected, "{tool} {input}");
    }
    let asked = "/workspace/**/c".to_owned();
    assert!(rules.guarded_paths("Read", "/workspace").contains(&asked));
    assert!(!rules.denied_paths("Read", "/workspace").contains(&asked));
    assert!(rules.guarded_paths("Bash", "/workspace").is_empty());
}

#[test]
fn an_allowed_path_does_not_move_with_the_working_directory() {
    let rules = rules(json!({ "default": "ask", "allow": ["Edit(docs/**)", "Edit(/etc/**)"] }));
    let write = |cwd, path| judge_in(&rules, cwd, "Write", json!({ "file_path": path }));
    assert_eq!(write("/workspace/docs", "a.md"), "allow");
    assert_eq!(write("/tmp", "docs/a.md"), "ask");
    assert_eq!(write("/workspace", "/etc/a"), "ask");
    assert_eq!(judge(&rules, "TodoWrite", json!({})), "allow");
}

#[test]
fn other_tools_have_their_own_specifiers() {
    let url = |url| json!({ "url": url });
    for (rule, tool, matching, other) in [
        ("WebFetch(domain:*.a.test)", "WebFetch", url("https://B.a.test./"), url("https://a.test")),
        ("WebFetch(domain:a.test)", "WebFetch", url("a.test:8/x"), url("http://a.test@b.test")),
        ("Agent(Explore)", "Agent", json!({ "subagent_type": "Explore" }), json!({})),
        ("Task(general-purpose)", "Agent", json!({}), json!({ "subagent_type": "Plan" })),
        ("Agent(model:op*)", "Agent", json!({ "model": "opus" }), json!({ "model": "x" })),
        ("Skill(pr *)", "Skill", json!({ "skill": "pr", "args": "1" }), json!({ "skill": "prs" })),
        ("Bash(run_in_background:true)", "Bash", json!({ "run_in_background": true }), json!({})),
        ("Bash(timeout:*)", "Bash", json!({ "command": "timeout 1 a" }), json!({ "timeout": 1 })),
    ] {
        let rules = rules(json!({ "deny": [rule] }));
        assert_eq!(judge(&rules, tool, matching), "deny", "{rule}");
        assert_eq!(judge(&rules, tool, other), "allow", "{rule}");
        assert!(!rules.hides(tool));
    }
}

#[test]
fn a_bare_denied_name_hides_the_tool() {
    let rules = rules(json!({ "deny": ["Write", "Bash(*)", "mcp__a", "Web*"], "ask": ["Edit"] }));
    for tool in ["Write", "Bash", "mcp__a__x", "WebFetch"] {
        assert!(rules.hides(tool), "{tool}");
        assert_eq!(judge(&rules, tool, json!({})), "deny");
    }
    assert!(!rules.hides("Edit") && !rules.hides("mcp__ab__x"));
}

#[test]
fn a_malformed_rule_says_how_to_write_it() {
    for (rule, hint) in [
        ("Bash(ls", "must end with `)`"),
        ("Bash()", "write `Bash`"),
        ("rm -rf", "`Tool(specifier)`"),
        ("Read(!a)", "no exception"),
        ("WebFetch(https://a.test)", "domain:example.com"),
    ] {
        let error = rule.parse::<Rule>().unwrap_err().to_string();
        assert!(error.contains(hint), "{error}");
    }
    assert_eq!(" Bash (echo (a)) ".parse::<Rule>().unwrap().to_string(), "Bash(echo (a))");
}
