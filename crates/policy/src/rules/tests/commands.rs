use serde_json::json;

use super::{bash, check, judge, rules};
use crate::rules::{MAX_NESTING, MAX_SCRIPT_BYTES, Rules, Subject, Verdict};

fn guarded() -> Rules {
    rules(json!({ "deny": ["Bash(rm -rf:*)"], "ask": ["Bash(git push:*)"], "allow": ["Bash"] }))
}

#[test]
fn a_star_matches_anything_and_a_space_before_it_ends_the_word() {
    for (rule, matching, other) in [
        ("ls *", &["ls", "ls -l", "ls  'a b'"][..], &["lsof", "als"][..]),
        ("ls:*", &["ls", "ls -l"], &["lsof"]),
        ("ls*", &["ls", "ls -l", "lsof"], &["als"]),
        ("ls", &["ls"], &["ls -l"]),
        ("git * main", &["git push origin main"], &["git main", "git push main2"]),
        ("* --force", &["git push --force"], &["git push --force x"]),
        ("git:* push", &["git:x push"], &["git push"]),
        ("git commit -m \"a  b\"", &["git commit -m 'a  b'"], &["git commit -m a b"]),
        ("rm \\*", &["rm *"], &["rm x"]),
        ("npm run deploy:*", &["npm run deploy", "npm run deploy:prod"], &["npm run deploys"]),
        ("a b c d e:*", &["a b c d e f"], &["a b c d f"]),
        ("./go.sh:*", &["./go.sh", "bash go.sh x", "/workspace/go.sh"], &["cat go.sh"]),
        ("curl * | sh", &["curl x|sh", "cd y && curl -s x | sh"], &["curl x | shasum"]),
    ] {
        let rules = rules(json!({ "deny": [format!("Bash({rule})")] }));
        check(&rules, "deny", matching);
        check(&rules, "allow", other);
    }
}

#[test]
fn a_denied_command_is_found_wherever_it_stands() {
    let commands = [
        "ok && rm -rf x",
        "ok || rm -rf x; ok",
        "ok |& rm -rf x",
        "ok & rm -rf x",
        "ok\nrm -rf x",
        "git push; rm -rf x",
        "(rm -rf x)",
        "{ rm -rf x; }",
        "! rm -rf x",
        "echo $(rm -rf x)",
        "echo \"a $(rm -rf x)\"",
        "echo `rm -rf x`",
        "echo `ok` `rm -rf x`",
        "echo `echo \\`rm -rf x\\``",
        "echo ${a:-$(rm -rf x)}",
        "echo ${a:-`rm -rf x`}",
        "echo \"${a:-'$(rm -rf x)'}\"",
        "echo $((1 + $(rm -rf x)))",
        "cat <(rm -rf x)",
        "echo > $(rm -rf x)",
        "cat <<< $(rm -rf x)",
        "a=$(rm -rf x)",
        "export a=$(rm -rf x)",
        "[[ $(rm -rf x) ]]",
        "f() { rm -rf x; }",
        "for i in 1; do rm -rf x; done",
        "while ok; do rm -rf x; done",
        "if ok; then ok; else rm -rf x; fi",
        "case a in a) rm -rf x;; esac",
        "cat <<E\n$(rm -rf x)\nE",
        "cat <<E\na\n  $(rm -rf x)\nE",
        "cat <<E\n'`rm -rf x`'\nE",
        "cat <<E && rm -rf x\na\nE",
        "cat <<'E' | rm -rf x\na\nE",
        "A=1 B=2 rm -rf x",
        "env rm -rf x",
        "env -i -u A - B=1 rm -rf x",
        "env -S 'rm -rf' x",
        "/usr/bin/env rm -rf x",
        "timeout -s KILL 5 rm -rf x",
        "timeout --sig KILL -k1 5 rm -rf x",
        "nice -n 5 nohup stdbuf -oL rm -rf x",
        "time -p A=1 rm -rf x",
        "time { rm -rf x; }",
        "command rm -rf x",
        "exec -a b rm -rf x",
        "sudo -u root -E rm -rf x",
        "su root -c 'rm -rf x'",
        "flock lock -c 'rm -rf x'",
        "watch -n1 'rm -rf x'",
        "ls | xargs rm -rf",
        "ls | xargs -0 -n 1 -I{} rm -rf {}",
        "find . -exec ok {} + -execdir rm -rf {} \\;",
        "bash -c 'rm -rf x'",
        "sh -eo pipefail -xc \"ok; bash -lc 'rm -rf x'\"",
        "eval rm -rf x",
        "eval 'ok;' 'rm -rf x'",
        "trap 'rm -rf x' EXIT",
        "'rm' \"-rf\" x",
        "r''m -r\\f x",
        "\\rm -rf x",
        "$'\\x72\\155' -rf x",
        "r\\\nm -rf x",
        "rm \\\n  -rf x",
        "rm\t-rf   x",
        "/bin/rm -rf x",
        "../../bin/rm -rf x",
        "rm 2>/dev/null -rf x",
        "ok && rm >/dev/null -rf x",
        ">/dev/null rm -rf x",
        "rm <<E -rf x\na\nE",
    ];
    check(&guarded(), "deny", &commands);
}

#[test]
fn text_that_only_mentions_a_denied_command_is_allowed() {
    let commands = [
        "",
        "rm x",
        "rm \"$file\"",
        "echo rm -rf x",
        "echo 'a; rm -rf x' \"b && rm -rf x\"",
        "echo '$(rm -rf x)' \"\\$(rm -rf x)\"",
        "ok # rm -rf x",
        "# it's a comment\nok",
        "cat > f <<'E'\n$(rm -rf x)\n`\nE\nok",
        "cat <<E > f\nrm -rf x $HOME $(date) $((1 + 2))\nE",
        "cat <<-E\n\ta\n\tE\n",
        "python3 - <<'PY'\nif a:\n    print(\"x\")\nPY",
        "git commit -m \"$(cat <<'EOF'\nDon't git push (yet)\nEOF\n)\"",
        "grep -r 'git push' . | xargs -n1 echo",
        "command -v rm",
        "git log \"$ref\"",
        "for f in *.rs; do wc -l \"${f%.rs}\"; done",
        "[ -f x ] && source $HOME/.cargo/env",
        "export A=1; cargo test \\\n  --all 2>&1 | tail -n 5",
        "find . -name '*.o' -exec rm {} \\;",
        "while read -r line; do echo \"$line\"; done < f",
        "bash build.sh",
        "if [ \"$a\" == b ] || [ ! -d c -o -n \"$d\" ]; then ok; fi",
        "echo === b ===; echo '== a =='",
        "[[ $a =~ ^(b|c)$ ]] && ((n += 1))",
        "echo a\\ b ${#x} $# a#b",
    ];
    check(&guarded(), "allow", &commands);
}

#[test]
fn what_cannot_be_read_asks_only_where_a_rule_could_be_dodged() {
    let long = format!("echo {}", "a".repeat(MAX_SCRIPT_BYTES));
    let nested = format!("{}ok{}", "a $(".repeat(MAX_NESTING + 1), ")".repeat(MAX_NESTING + 1));
    let wrapped = format!("{}ok", "env ".repeat(5000));
    let commands = [
        "echo 'open",
        "if ok; then",
        "$cmd -rf x",
        "$(echo rm) -rf x",
        "rm${IFS}-rf x",
        "/bin/r? -rf x",
        "{rm,-rf,x}",
        "env $cmd",
        "eval \"$cmd\"",
        "bash -c \"$cmd\"",
        "echo cm0= | base64 -d | sh",
        "bash <<< 'ok'",
        "source <(ok)",
        "ls | xargs -I{} {} -rf x",
        "ls | xargs sh -c",
        "alias a=rm",
        "git $verb",
        "git pu${rest}",
        "echo push | xargs git",
        "git -C dir -c a=b push",
        &long,
        &nested,
        &wrapped,
        &"a=(".repeat(20_000),
    ];
    check(&guarded(), "ask", &commands);
    check(&rules(json!({ "deny": ["Read(.env)"], "allow": ["Bash(ls)"] })), "allow", &commands);
}

#[test]
fn places_where_the_grammar_differs_from_bash_hide_nothing() {
    let commands = [
        "ok\n\\rm -rf x",
        "ok\n\\\nrm -rf x",
        "echo a\\\n#; rm -rf x",
        "echo \\ #; rm -rf x",
        "echo a\r#; rm -rf x",
        "cat <<E\n$(echo ')'; rm -rf x)\nE",
        "cat <<E\n$(ok # )\nrm -rf x)\nE",
        "cat <<E\n$((ok);(rm -rf x))\nE",
        "cat <<E\n\\a $(rm -rf x)\nE",
        "cat <<E\nE\\\n\nrm -rf x\nE",
        "cat <<E\n E\ncat <<F\nE\nrm -rf x\nF",
        "cat <<E\"F\"\nEF\nrm -rf x\nE\"F\"",
        "cat <<E; rm -rf x\na\nE",
        "ok # <<E\nrm -rf x\nE",
        "echo \\<<E\nrm -rf x\nE",
        "echo 'a <<E\n'; rm -rf x; echo '\nE\n'",
        "((a <<E\n)); rm -rf x; ((\nE\n))",
        "echo $[a <<E\n]; rm -rf x; echo $[\nE\n]",
        "echo ${a:-b <<E\n}; rm -rf x; echo ${a:-\nE\n}",
        "cat <<E \"\n\"; rm -rf x\nE\n",
        "cat <<E \\\n; rm -rf x\nE",
        "a=$(cat <<E\nE)\nrm -rf x; a=$(ok\nE\n)",
        "a=`cat <<'E'\n`; rm -rf x; a=`\nE\n`",
        "echo $'\\''; rm -rf x #'",
        "echo $'\\\\'; rm -rf x #'",
        "echo \"$\\\n(rm -rf x)\"",
        "echo $((rm -rf x) )",
        "echo $(( '$(rm -rf x)' ))",
        "time (rm -rf x)",
        "coproc a { rm -rf x; }",
        "a=1 >f rm -rf x",
        "rm <&- -rf x",
        "rm <<< a -rf x",
        "rm 0<f -rf x",
        "{fd}>f rm -rf x",
        "[ a ; rm -rf x ]",
        "[ a || rm -rf x ]",
        "[[ a =~ `rm -rf x` ]]",
        "echo ${a:-<(rm -rf x)}",
        "case a in $(rm -rf x)) ;; esac",
        "a == b; rm -rf x",
        "a =~ b;rm -rf x",
        "a == b;rm${IFS}-rf",
    ];
    let missed: Vec<_> = commands.iter().filter(|c| bash(&guarded(), c) == "allow").collect();
    assert!(missed.is_empty(), "{missed:#?}");
}

#[test]
fn commands_around_a_here_document_or_under_time_are_judged_and_not_asked_about() {
    let shapes = [
        "python3 - <<'PY' 2>&1 | @\nprint(1)\nPY",
        "cat > a <<'E'; chmod +x a; @\nx\nE",
        "cat > a <<E && ok \"${b}/c\"; @\n$HOME\nE",
        "ok <<E > log 2>&1 &\na\nE\n@",
        "cat <<E>a\n$(@)\nE",
        "cat > a <<'PY'\nPYTHONPATH=$(rm -rf x)\n  PY\nPY\n@",
        "cat > a.tex <<\\E\n\\documentclass{a}\nE\n@",
        "cat <<'A' <<-B\n$(rm -rf x)\nA\n\t`@`\n\tB",
        "while read a; do @; done <<E\nb\nE",
        "time (cd a && @)",
    ];
    for (verdict, command) in [("allow", "ok x"), ("deny", "rm -rf x")] {
        for shape in shapes.map(|shape| shape.replace('@', command)) {
            assert_eq!(bash(&guarded(), &shape), verdict, "{shape}");
        }
    }
}

#[test]
fn wrapping_a_denied_command_never_makes_it_allowed() {
    fn quoted(text: &str) -> String {
        format!("'{}'", text.replace('\'', "'\\''"))
    }
    let wrappers: [fn(&str) -> String; 16] = [
        |c| format!("ok && {c}"),
        |c| format!("{c}\nok | ok"),
        |c| format!("( {c}\n) 2>&1"),
        |c| format!("{{ {c}\n}} > log"),
        |c| format!("echo \"$( {c}\n)\""),
        |c| format!("a=$( {c}\n) ok"),
        |c| format!("echo `{}\n`", c.replace('\\', "\\\\").replace('`', "\\`")),
        |c| format!("diff <( {c}\n) b"),
        |c| format!("f() {{ {c}\n}}; f"),
        |c| format!("for i in 1 2; do {c}\ndone"),
        |c| format!("case a in a) {c}\n;; esac"),
        |c| format!("cat <<E{0}\n $( {c}\n)\nE{0}", c.len()),
        |c| format!("eval {}", quoted(c)),
        |c| format!("sudo -u a timeout 5 /bin/bash -ec {}", quoted(c)),
        |c| format!("find . -exec sh -c {} \\;", quoted(c)),
        |c| format!("ls | xargs -n1 env A=1 sh -c {}", quoted(c)),
    ];
    let (rules, mut random) = (guarded(), fastrand::Rng::with_seed(18));
    let mut harmless_allowed = 0;
    for _ in 0..400 {
        let chosen: Vec<_> =
            (0..random.usize(1..5)).map(|_| wrappers[random.usize(..16)]).collect();
        let wrap = |command: &str| chosen.iter().fold(command.to_owned(), |c, wrap| wrap(&c));
        let command = wrap(["rm -rf x", "\\rm '-rf' x", "A=1 /bin/rm -rf x"][random.usize(..3)]);
        assert_ne!(bash(&rules, &command), "allow", "{command}");
        harmless_allowed += usize::from(bash(&rules, &wrap("rm x")) == "allow");
    }
    assert!(harmless_allowed > 360, "only {harmless_allowed} harmless commands were allowed");
}

#[test]
fn any_text_gets_a_verdict() {
    let pieces = [
        "$(",
        ")",
        "`",
        "'",
        "\"",
        "\\",
        "\n",
        " ",
        "<<",
        "E",
        "${",
        "}",
        "é",
        ">",
        "&",
        "|",
        "env ",
        "-é",
        "$'",
        "\\x",
        "a=",
        "[",
        "]",
        "sh -c ",
        "xargs -I",
        "#",
        "cd ",
        "((",
        "su --command=",
    ];
    let rules = rules(json!({ "deny": ["Bash(a b:*)", "Edit(x)"], "default": "deny" }));
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..3000 {
        let tail: String = (0..12).map(|_| pieces[random.usize(..pieces.len())]).collect();
        assert_eq!(bash(&rules, &format!("ok; {tail}")), "deny", "{tail:?}");
    }
}

#[test]
fn a_long_list_is_read_to_its_end() {
    assert_eq!(bash(&guarded(), &format!("{}rm -rf x", "ok && ".repeat(10_000))), "deny");
    let document = "é, and some more text\n".repeat(10_000);
    assert_eq!(bash(&guarded(), &format!("cat > f <<'E'\n{document}E\nrm -rf x")), "deny");
}

#[test]
fn every_command_must_be_allowed_where_the_default_is_not() {
    let allow = ["Bash(npm test:*)", "Bash(git*)", "Bash(./bin/*)", "Bash(a && b)", "Edit(out/**)"];
    let rules = rules(json!({ "default": "deny", "allow": allow, "ask": ["Bash(deploy)"] }));
    let allowed = [
        "npm test",
        "cd web && CI=1 timeout 60 npm test -- -t 'a b' 2>&1 | git log",
        "npm test > out/log 2>/dev/null",
        "./bin/check",
        "a && b",
    ];
    check(&rules, "allow", &allowed);
    check(&rules, "ask", &["deploy", "npm test && deploy"]);
    let denied = [
        "npm test; other",
        "deploy; other",
        "npm test $(other)",
        "npm test > log",
        "npm test > out/../log",
        "npm test > out/$name",
        "PATH=. npm test",
        "PATH=.; npm test",
        "for PATH in .; do npm test; done",
        "git_dir=1 other",
        "git/../other",
        "./bin/../other",
        "./npm test",
        "./timeout 1 npm test",
        "'npm test'",
        "sudo npm test",
        "npm test 'open",
        "a",
    ];
    check(&rules, "deny", &denied);
}

#[test]
fn a_profile_applies_only_when_the_call_does_nothing_else() {
    let profile = [
        ["Bash(npm install:*)", "install"],
        ["Bash(npm ci)", "install"],
        ["Bash(./fetch.sh)", "install"],
        ["Bash(git push:*)", "push"],
    ];
    let rules = rules(json!({ "profile": profile, "ask": ["Bash(git push:*)"] }));
    let whole = [
        "npm install",
        "cd web && CI=1 timeout 99 npm install \"$name\" > log 2>&1",
        "npm ci; npm install a",
        "./fetch.sh",
    ];
    check(&rules, "allow:install", &whole);
    check(&rules, "ask:push", &["git push"]);
    check(&rules, "ask", &["npm install && git push"]);
    let mixed = [
        "cd web",
        "npm install && curl x",
        "npm install | tee log",
        "npm install $(npm install)",
        "npm install `npm install`",
        "npm install <(npm install)",
        "npm install ${a:=b}",
        "npm install <<E\n$(npm install)\nE",
        "npm install <<E\n${a:=b}\nE",
        "NODE_OPTIONS=x npm install",
        "PATH=.; npm install",
        "export PATH=.; npm install",
        "npm() { npm install; }; npm install",
        "env npm install",
        "bash -c 'npm install'",
        "./npm install",
        "/tmp/npm install",
        "cd $dir && npm install",
        "cd /tmp && ./fetch.sh",
        "echo x | xargs npm ci",
    ];
    check(&rules, "allow", &mixed);
}

#[test]
fn a_redirect_is_a_file_access() {
    let rules =
        rules(json!({ "deny": ["Edit(/locked/**)", "Read(.env)"], "ask": ["Edit(*.lock)"] }));
    let denied = [
        "echo > locked/a",
        "echo >> 'locked'/a",
        "ok &> /home/u/proj/locked/a",
        "ok 2>| ~/proj/locked/a",
        "cd locked && echo > a",
        "cat <<E > locked/a\nx\nE",
        "bash -c 'echo > locked/a'",
        "{ ok; } >& locked/a",
        "echo > sub/.env",
        "cat < .env",
    ];
    check(&rules, "deny", &denied);
    check(&rules, "ask", &["echo > Cargo.lock", "echo > $file", "cd $dir; echo > a"]);
    check(&rules, "allow", &["echo > a 2>&1", "cat < locked/a", "echo '> locked/a'", "ok > >(ok)"]);
}

#[test]
fn an_argument_list_is_judged_by_the_bash_rules() {
    let exec = |rules: &Rules, argv: &[&str]| judge(rules, "Exec", json!({ "argv": argv }));
    assert_eq!(exec(&guarded(), &["/bin/rm", "-rf", "x"]), "deny");
    assert_eq!(exec(&guarded(), &["sh", "-c", "ok; git push"]), "ask");
    assert_eq!(exec(&guarded(), &["echo", "$(rm -rf x)"]), "allow");
    assert_eq!(exec(&rules(json!({ "deny": ["Bash"] })), &["true"]), "deny");
}

#[test]
fn a_denial_names_the_rule_and_the_command() {
    let input = json!({ "command": "ok && rm -rf x" });
    let verdict = guarded().judge(&Subject { tool: "Bash", input: &input, cwd: "/workspace" });
    let reason = "`rm -rf x` is denied by the rule Bash(rm -rf:*).".to_owned();
    assert_eq!(verdict, Verdict::Deny { rule: "Bash(rm -rf:*)".to_owned(), reason });
}
