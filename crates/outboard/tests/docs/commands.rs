//! Each mention of a command, against the binary's own parser of arguments.

use std::collections::HashMap;
use std::process::Command;

use crate::assert_none;
use crate::page::Page;

/// With no home, the binary parses its arguments and can do nothing else.
fn homeless(arguments: &[String]) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_outboard"));
    let output = command.env_clear().args(arguments).output().unwrap();
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
}

/// The words of each simple command in a script, without variables' settings and redirections.
fn simple_commands(script: &str) -> Vec<Vec<String>> {
    let (mut commands, mut word) = (vec![Vec::<String>::new()], None::<String>);
    let (mut chars, mut is_target) = (script.chars().chain(['\n']), false);
    while let Some(c) = chars.next() {
        match c {
            '\'' | '"' => {
                word.get_or_insert_default().extend(chars.by_ref().take_while(|it| *it != c));
            }
            '\\' => {
                if let Some(escaped) = chars.next().filter(|it| *it != '\n') {
                    word.get_or_insert_default().push(escaped);
                }
            }
            '#' if word.is_none() => {
                chars.find(|it| *it == '\n');
                commands.push(Vec::new());
            }
            ' ' | '<' | '>' | '\n' | '|' | '&' | ';' | '(' | ')' => {
                let words = commands.last_mut().unwrap();
                let word = word.take().filter(|_| !std::mem::take(&mut is_target));
                words.extend(word.filter(|it| !(words.is_empty() && it.contains('='))));
                match c {
                    ' ' => {}
                    '<' | '>' => is_target = true,
                    _ => commands.push(Vec::new()),
                }
            }
            _ => word.get_or_insert_default().push(c),
        }
    }
    commands
}

/// The arguments of each `outboard` in a script.
pub fn invocations(script: &str) -> Vec<Vec<String>> {
    let arguments = |words: Vec<String>| {
        let is_wrapper = |word: &String| ["sudo", "if", "then", "exec"].contains(&word.as_str());
        let mut words = words.into_iter().skip_while(is_wrapper);
        (words.next()? == "outboard").then(|| words.collect())
    };
    simple_commands(script).into_iter().filter_map(arguments).collect()
}

fn refusals(script: &str) -> Vec<String> {
    // What a variable holds is not known here, and its parser may be strict.
    let value = |word: &String| if word == "$head" { "0".repeat(64) } else { word.clone() };
    let said = invocations(script).into_iter().map(|arguments| {
        (homeless(&Vec::from_iter(arguments.iter().map(value))), arguments.join(" "))
    });
    let refused = said.filter(|(said, _)| said.contains("try '--help'"));
    refused
        .map(|(said, line)| format!("outboard {line}: {}", said.lines().next().unwrap()))
        .collect()
}

#[test]
fn every_command_line_is_one_that_outboard_takes() {
    let pages = Page::all();
    let blocks = pages.iter().flat_map(|page| page.blocks_in("sh"));
    let placed = |place: String| move |why| format!("{place}: {why}");
    assert_none(blocks.flat_map(|it| refusals(&it.text).into_iter().map(placed(it.place.clone()))));

    assert!(homeless(&["gc".to_owned()]).contains("OUTBOARD_HOME"));
    let wrong = "A=1 outboard diff ID --stats > x # outboard no\n\
                 a=$(outboard rewind ID) && outboard run 'a b' \\\n --json | outboard fork ID --at x";
    assert_eq!((invocations(wrong).len(), refusals(wrong).len()), (4, 3));
}

/// A file's first line, and a flag that is only for programs.
const NOT_IN_HELP: [&str; 2] = ["pack 1", "--json [-C DIR] serve --private"];

/// What `--help` prints, by the names of a command.
#[derive(Default)]
struct Helps(HashMap<Vec<String>, String>);

impl Helps {
    fn of(&mut self, names: &[String]) -> &str {
        let ask = || homeless(&[names, &["--help".to_owned()]].concat());
        self.0.entry(names.to_vec()).or_insert_with(ask)
    }

    fn commands_of(&mut self, names: &[String]) -> Vec<String> {
        let listed = self.of(names).split("\nCommands:\n").nth(1).unwrap_or_default().lines();
        let rows = listed.take_while(|it| !it.is_empty()).filter(|it| !it.starts_with("   "));
        rows.filter_map(|row| row.split_whitespace().next().map(str::to_owned)).collect()
    }

    /// Prose leaves arguments out, so only the names of commands and flags can be checked.
    fn unknown_in(&mut self, synopsis: &str) -> Option<String> {
        let mut names = Vec::new();
        let is_name = |word: &str| word.chars().all(|c| c.is_ascii_lowercase());
        for word in synopsis.split_whitespace().take_while(|word| is_name(word)) {
            if self.commands_of(&names).is_empty() || word == "help" {
                break;
            }
            names.push(word.to_owned());
            if self.of(&names).starts_with("error") {
                return Some(word.to_owned());
            }
        }
        let own = synopsis.split(" -- ").next().unwrap_or_default();
        let words = own.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
        let mut flags = words.filter(|word| word.starts_with("--") && word.len() > 2);
        let help = self.of(&names);
        let is_known = |flag: &str| help.split([' ', '\n', '[', '=', ',']).any(|it| it == flag);
        flags.find(|flag| !is_known(flag)).map(str::to_owned)
    }
}

#[test]
fn prose_names_only_commands_and_flags_that_exist() {
    let (mut helps, mut faults) = (Helps::default(), Vec::new());
    for page in Page::all() {
        let synopses = page.spans().into_iter().filter_map(|it| it.strip_prefix("outboard "));
        for synopsis in synopses.filter(|it| !NOT_IN_HELP.contains(it)) {
            let unknown = helps.unknown_in(synopsis);
            faults
                .extend(unknown.map(|it| format!("{}: {it} in `outboard {synopsis}`", page.name)));
        }
    }
    assert_none(faults);
    assert_eq!(helps.unknown_in("memory blaim PATH").as_deref(), Some("blaim"));
    assert_eq!(helps.unknown_in("diff ID [--stats]").as_deref(), Some("--stats"));
}

#[test]
fn the_table_of_commands_has_each_one_and_only_real_flags() {
    let (page, mut helps) = (Page::read("docs/commands.md"), Helps::default());
    let table = page.prose.split("\n## ").next().unwrap();
    let cells = table.lines().filter_map(|row| row.strip_prefix("| ")?.split(" | ").next());
    let synopses = Vec::from_iter(cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)));
    assert_none(synopses.iter().filter_map(|it| Some(format!("{it}: {}", helps.unknown_in(it)?))));

    let all = helps.commands_of(&[]);
    assert!(all.iter().any(|name| name == "run"));
    let is_listed = |name: &str| synopses.iter().any(|it| it.split(' ').next() == Some(name));
    assert_none(all.into_iter().filter(|name| name != "help" && !is_listed(name)));
}
