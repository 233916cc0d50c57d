//! The editor, the terminal and the browser.

use outboard_testkit::web::{Ca, Reply, Server};

use crate::support::*;
use crate::*;

const TEXT: &str = "Grüße, Ærø! Привет, Ωμέγα. 你好，世界 🙂 e\u{301} <a|b> ~`^\"\tEND\n";

/// Writes `text` to note.txt with the editor.
pub fn save_note(text: &str) -> Vec<Call> {
    vec![
        key("ctrl+alt+e"),
        focus_on("Mousepad"),
        write(text),
        key("ctrl+s"),
        focus_on("Save As"),
        key("ctrl+a"),
        write("/workspace/note.txt"),
        act("wait", json!({ "duration": 2 })),
        key("Return"),
        focus_on("^/workspace/note.txt"),
        screenshot(),
    ]
}

#[test]
fn the_editor_saves_any_text() {
    // Many times more letters than there are spare keys, and with Caps Lock on.
    let text = format!("{TEXT}{}\n", String::from_iter(('\u{4e00}'..).take(400)));
    let world = world("true", "");
    let run =
        world.play_with(&["--apply"], &[vec![key("Caps_Lock")], save_note(&text)].concat()).ok();
    assert_eq!(world.read("note.txt"), text, "{run}");
    keep_screenshots(&world, &run, "editor");
}

#[test]
fn the_terminal_starts_in_the_project() {
    let world = world("true", "");
    let calls = [
        key("ctrl+alt+t"),
        focus_on("Terminal"),
        write("echo 'naïve 語' $PWD > said.txt\n"),
        until("[ -s said.txt ]"),
    ];
    world.play_with(&["--apply"], &calls).ok();
    assert_eq!(world.read("said.txt"), "naïve 語 /workspace\n");
}

/// The field is in the window's middle, and the button below it.
const FORM: &str = "<!doctype html><meta charset=utf-8><link rel=icon href=data:,>
    <form method=post action=/sent enctype=text/plain>
    <input name=who style='position:fixed; top:5%; left:25%; width:50%; height:45%; font-size:2em'>
    <button style='position:fixed; top:60%; left:25%; width:50%; height:35%'>Send</button></form>
    <script>onload = () => requestAnimationFrame(() => setTimeout(() => document.title = 'Form', 500))</script>";

#[test]
fn the_browser_sends_a_form_through_the_proxy_and_nothing_of_its_own() {
    let ca = Ca::default();
    let server = Server::tls(&ca, &["localhost"], |request| match request.path() {
        "/sent" => Reply::ok("text/html", "<title>Thanks</title><link rel=icon href=data:,>Thanks"),
        _ => Reply::ok("text/html", FORM),
    });
    // With methods the proxy opens TLS, so the browser must trust Outboard's own authority.
    let at = server.at("localhost");
    let config = format!(
        "  network: {{ allowed_hosts: [{{ host: '{at}', methods: [GET, POST] }}] }}\n\
         proxy: {{ extra_ca_files: [../ca.pem] }}"
    );
    let world = world("true", &config).file("../ca.pem", std::fs::read(ca.path()).unwrap());
    let calls = [
        key("ctrl+alt+b"),
        focus_on("Firefox"),
        // While it is still starting, Firefox can drop an address that it is given.
        until(&format!(
            "firefox {} > /dev/null 2>&1; timeout 20 xdotool search --sync --name ^Form",
            server.url("localhost", "/")
        )),
        focus_on("^Form"),
        click(640, 300),
        write("Zoë 東京 🙂"),
        screenshot(),
        click(640, 620),
        focus_on("^Thanks"),
        bash("firefox http://unlisted.test/ > /dev/null 2>&1"),
        until("! xdotool getactivewindow getwindowname | grep -q ^Thanks"),
        act("wait", json!({ "duration": 10 })),
        screenshot(),
    ];
    let run = world.play(&calls).ok();
    keep_screenshots(&world, &run, "browser");
    let sent = server.requests().into_iter().find(|request| request.method == "POST");
    assert_eq!(
        sent.map(|it| String::from_utf8(it.body).unwrap()).as_deref(),
        Some("who=Zoë 東京 🙂\r\n"),
        "{run}"
    );

    let refused = run.all("connection_refused");
    assert!(!refused.is_empty(), "{run}");
    assert!(
        refused.iter().all(|line| line["host"].to_string().contains("unlisted.test:")),
        "{refused:?}"
    );
}

/// For a person to look at.
pub fn keep_screenshots(world: &World, run: &Ran, name: &str) {
    let dir = world.path("screenshots");
    world.run(&["show", &run.id(), "--images", dir.to_str().unwrap()]).ok();
    let kept = std::path::Path::new(env!("CARGO_TARGET_TMPDIR"));
    for file in std::fs::read_dir(dir).unwrap().flatten() {
        let to = kept.join(format!("desktop-{name}-{}", file.file_name().display()));
        std::fs::copy(file.path(), to).unwrap();
    }
}
