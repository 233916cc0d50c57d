//! A reader who types each page's commands, in order, on a network with no route out.
//!
//! The model is scripted, and the programs that stand for the reader's own are stand-ins.

use outboard_testkit::engine::{Engine, Kind};
use outboard_testkit::oci::{self, Registry};
use outboard_testkit::postgres::{PASSWORD, Postgres};
use outboard_testkit::provider::{Answer, Provider};
use outboard_testkit::s3::S3;
use outboard_testkit::web::{Reply, Server};

use crate::assert_none;
use crate::commands::invocations;
use crate::island::on_island;
use crate::page::{Block, Page, checkout};
use crate::support::*;

/// `serve` and `ui` go into the background, as if each had a terminal of its own. `$url` is the last
/// one's address.
const PRELUDE: &str = r#"set -eo pipefail; PS4='$ '
trap 'kill $(jobs -p) 2> /dev/null || true; wait' EXIT
latest() { command outboard sessions --json | jq -rs 'max_by(.created_at).session_id'; }
outboard() {
  if [[ $1 != serve && $1 != ui ]]; then command outboard "$@"; return; fi
  local said=$(mktemp -p "$HOME")
  BROWSER=true "$OUTBOARD" "$@" --json > "$said" 2> /dev/null &
  until [[ -s $said ]]; do kill -0 $!; sleep 0.05; done
  url=$(jq -er '.url // error' "$said")
  OUTBOARD_API_KEY=$(jq -er '.key // env.OUTBOARD_API_KEY' "$said"); export OUTBOARD_API_KEY
}
"#;
/// The project's tests pass once `answer` is right.
const TOOL: &str = r#"#!/bin/sh
case $1 in
  test) grep -q 42 answer ;;
  fmt) echo tidy > formatted ;;
esac
"#;
const FIX: &str = "echo 42 > answer";
/// Their commands take minutes to set up for, so their own suites and `deploy/tests` type them.
const ELSEWHERE: &[&str] = &["desktop", "kubernetes", "operations", "vm"];

struct Reader {
    world: World,
    blocks: Vec<String>,
}

impl Reader {
    /// In a repository whose test fails, with a model that makes these calls.
    fn of(page: &str, calls: &[Call]) -> Reader {
        let page = Page::read(page);
        let world = World::new().file("answer", "41\n").file("plans.txt", "TODO\n").committed();
        let bin = world.path("bin");
        for name in ["cargo", "npm", "claude", "ollama"] {
            world.write(bin.join(name), TOOL);
        }
        world.shell("chmod +x ../bin/*; ln -s $OUTBOARD ../bin/outboard").ok();
        world.shell("command -v jq curl | wc -l").prints("2");
        let config = format!("model: {}", world.script(calls));
        let path = format!("{}:{}", bin.display(), std::env::var("PATH").unwrap());
        let blocks = page.blocks_in("sh").map(|block| block.text.clone()).collect();
        Reader { world: world.env("PATH", &path).config(&config), blocks }
    }

    /// Leaves out the block that holds this.
    #[track_caller]
    fn skips(mut self, text: &str) -> Reader {
        let place = self.blocks.iter().position(|block| block.contains(text));
        self.blocks.remove(place.unwrap_or_else(|| panic!("the page no longer has {text}")));
        self
    }

    /// Fills in a placeholder, as a reader would.
    #[track_caller]
    fn reads(mut self, text: &str, meant: &str) -> Reader {
        assert!(self.blocks.concat().contains(text), "the page no longer has {text}");
        self.blocks.iter_mut().for_each(|block| *block = block.replace(text, meant));
        self
    }

    fn begins_with(mut self, commands: &str) -> Reader {
        self.blocks.insert(0, format!("{commands}\n"));
        self
    }

    fn ends_with(mut self, commands: &str) -> Reader {
        self.blocks.push(format!("{commands}\n"));
        self
    }

    /// Their system trusts the server's certificate.
    #[track_caller]
    fn has_a_database_at(self, server: &Postgres) -> Reader {
        let address = format!("{PASSWORD}@127.0.0.1:{}", server.port());
        let trust = format!("export SSL_CERT_FILE={:?}", server.ca());
        self.reads("…@db.example.com", &address).begins_with(&trust)
    }

    fn has_docker(self, engine: &Engine) -> Reader {
        self.begins_with(&format!("export DOCKER_HOST={}", engine.address()))
    }

    fn has_a_session(self) -> Reader {
        self.begins_with("outboard run 'Fix it.'; first=$(latest)")
    }

    fn types(&self) -> Ran {
        self.world.shell(&format!("{PRELUDE}{}", self.blocks.concat()))
    }
}

fn sample(page: &str) -> String {
    Page::read(page).blocks_in("yaml").next().unwrap().text.clone()
}

macro_rules! walks {
    ($($page:ident => $walk:expr,)*) => {
        const WALKED: &[&str] = &[$(stringify!($page)),*];
        $(
            #[test]
            fn $page() {
                let walk: fn(&str) = $walk;
                on_island(|_| walk(concat!("docs/", stringify!($page), ".md")));
            }
        )*
    };
}

#[test]
fn every_page_with_commands_is_walked_or_is_known_not_to_be() {
    let has_commands = |it: &Page| it.blocks_in("sh").any(|it| !invocations(&it.text).is_empty());
    let is_known = |page: &Page| {
        WALKED.iter().chain(ELSEWHERE).any(|name| page.name == format!("docs/{name}.md"))
    };
    let pages = Page::all().into_iter().skip(1);
    assert_none(pages.filter(|it| has_commands(it) && !is_known(it)).map(|it| it.name));
}

#[test]
fn readme() {
    on_island(|_| {
        let mut calls = vec![bash(FIX), bash("git push --dry-run || true")];
        calls.resize(13, bash("true"));
        let unattended = r#"outboard run --check "cargo test" "upgrade the parser""#;
        let reader = Reader::of("README.md", &calls).reads("audit ID", "audit $forked");
        let reader = reader.reads("outboard fork ID", "forked=$(latest); outboard fork $forked");
        let reader = reader.reads(" ID", " $(latest)").reads("TOKEN=…", "TOKEN=a-made-up-one");
        let reader =
            reader.reads("export GITHUB", "cp ../sample.yaml outboard.yaml; export GITHUB");
        let reader = reader.reads(unattended, &format!("{unattended} && exit 1 || [[ $? == 3 ]]"));
        let reader = reader.reads("outboard serve ", "rm outboard.yaml; outboard serve ");
        reader.world.write("../sample.yaml", sample("README.md"));
        let ran = reader.types().ok().prints("+42").prints("approved").prints("plans.txt");
        let page = Page::read("README.md");
        let demo = &page.blocks_in("text").next().unwrap().text;
        demo.lines().fold(ran, |ran, line| ran.says(line));
        assert_eq!(reader.world.read("answer"), "42\n");
    });
}

#[test]
fn code_mode() {
    on_island(|_| {
        let world = World::new().file("src/a.py", "1\n2\n").file("src/b/c.py", "3\n");
        let page = Page::read("docs/code-mode.md");
        let run = |it: &Block| world.run_with_input(&["script", "-"], &*it.text).ok().out();
        let printed = String::from_iter(page.blocks_in("python").map(run));
        assert_eq!(printed, "3 lines\nnetwork_denied []\n");
    });
}

walks! {
    apply => |page| {
        let reader = Reader::of(page, &[bash(FIX), bash("git commit -qam Fix")]).has_a_session();
        let reader = reader.reads(" ID", " $first");
        reader.types().ok().prints("+42");
        assert!(reader.world.read("answer").starts_with("41"));
        assert_eq!(reader.world.git(&["show", "NAME:answer"]), "42\n");
    },
    attach => |page| {
        let reader = Reader::of(page, &[bash(FIX)]).has_a_session().reads("3f2a", "$first");
        let forward = "outboard forward $first 3000 8080:80";
        let waiting = format!("(exec {forward} &> ../log) & until grep -q 8080 ../log; do sleep .1; done");
        // The desktop's suite has an image to show.
        reader.reads(forward, &waiting).reads("outboard desktop", "# ").types().ok();
    },
    audit => |page| {
        let reader = Reader::of(page, &[bash("echo a-pasted-token")]).has_a_session();
        let reader = reader.reads("3f2a", "$first").reads("9c41", "$first");
        let reader = reader.reads("read -rs S", "read -rs S <<< a-pasted-token");
        let reader = reader.reads("--host a.test:443", "--host a.test:443 && exit 1");
        reader.world.write("stricter.yaml", "permissions: { deny: [WebFetch] }");
        reader.types().ok();
        assert!(reader.world.read("least.yaml").contains("Bash(echo [redacted])"));
    },
    backends => |page| {
        let engine = Engine::start(Kind::Docker, 0);
        let reader = Reader::of(page, &[]).has_docker(&engine).reads(" ID", " $(latest)");
        let (done, again) = (json!({ "text": ANSWER }), turn(&[bash("cat answer")]));
        let model = reader.world.script_of(json!([turn(&[bash(FIX)]), done, again, done]));
        reader.world.write("outboard.yaml", format!("{}model: {model}", sample(page)));
        let import = format!("outboard image import {:?} node:20-alpine", oci::root_file_system("busybox"));
        let reader = reader.begins_with(&import).ends_with("outboard show --json $(latest)");
        reader.types().ok().says("│ 42").prints(r#""backend":"docker""#).prints(r#""backend":"native""#);
    },
    ci => |page| {
        let job = |fix| {
            let reader = Reader::of(page, &[bash(fix)]);
            reader.world.write("../ci.yaml", sample(page));
            reader.world.git(&["init", "-q", "--bare", "../origin"]);
            reader.world.git(&["remote", "add", "origin", "../origin"]);
            let model = reader.world.script(&[bash(fix)]);
            let reader = reader.reads("/etc/outboard/ci.yaml", &format!("../ci.yaml --model {model}"));
            reader.skips("doctor --fix").begins_with("export RUNNER_TEMP=$HOME")
        };
        let reader = job(FIX);
        reader.types().ok();
        assert_eq!(reader.world.git(&["-C", "../origin", "show", "outboard/fix:answer"]), "42\n");
        assert!(reader.world.read("../home/replay.xml").contains("session.outboard"));

        let reader = job("true");
        reader.world.write("answer", "42\n");
        reader.types().ok();
        assert_eq!(reader.world.git(&["-C", "../origin", "branch"]), "");

        let reader = job("echo 43 > answer");
        reader.types().exits(1);
        assert_eq!(reader.world.git(&["-C", "../origin", "branch"]), "");
        reader.world.shell("cd ~/out; cat fix.patch; ls").prints("+43").prints("session.outboard");
    },
    cluster => |page| {
        let server = Postgres::start();
        server.sql("postgres", "CREATE DATABASE outboard OWNER outboard");
        let reader = Reader::of(page, &[bash(FIX)]).has_a_database_at(&server);
        let reader = reader.reads("SECRET_KEY=…", "SECRET_KEY=$(openssl rand -base64 32)");
        let reader = reader.reads("API_KEY=…", "API_KEY=$(openssl rand -hex 24)");
        let through_another_node = "OUTBOARD_HOME=~/second outboard serve --listen 0
            id=$(outboard --server http://127.0.0.1:7420 run --json 'Fix it.' | jq -rs 'first.session_id')
            outboard --server $url diff $id";
        reader.ends_with(through_another_node).types().ok().prints("+42");
    },
    commands => |page| {
        let reader = Reader::of(page, &[bash("echo 42 >> answer")]);
        reader.world.write("answer", "42\n");
        reader.types().ok().prints("done");
        assert_eq!(reader.world.read("formatted"), "tidy\n");
    },
    console => |page| {
        // A build may lack the real pages. The console's suite opens those in a browser.
        let reader = Reader::of(page, &[]).skips("npm ci").has_a_session();
        let list = r#"curl -fsS -H "X-Api-Key: $OUTBOARD_API_KEY" $url/v1/outboard/sessions"#;
        let reader = reader.reads("outboard ui", &format!("outboard ui --console ../pages; {list}"));
        let reader = reader.reads("outboard serve", "kill %1; wait; outboard serve --console ../pages");
        reader.world.write("../pages/index.html", "A page.");
        let reader = reader.ends_with("curl -fsS http://127.0.0.1:7420/console/");
        reader.types().ok().prints("Fix it.").prints("A page.");
    },
    functions => |page| {
        let crm = Server::plain(|_| Reply::ok("application/json", r#"{ "name": "A customer" }"#));
        let reader = Reader::of(page, &[]).begins_with("export CRM_TOKEN=made-up-1 TRACKER_TOKEN=made-up-2");
        let config = sample(page).replace("https://crm.example.com", &crm.url("localhost", ""));
        reader.world.write("outboard.yaml", config);
        reader.types().ok().prints("/mnt/functions/crm/customer.pyi").prints("A customer");
        assert_eq!(crm.requests()[0].target, "/api/customers/7");
    },
    images => |page| {
        let (engine, registry) = (Engine::start(Kind::Docker, 0), Registry::start());
        let pushed = registry.push("node:20-alpine", &oci::busybox());
        let build = format!("docker import {:?} app:dev", oci::root_file_system("busybox"));
        let reader = Reader::of(page, &[]).begins_with(&build).has_docker(&engine);
        let reader = reader.reads("node:20-alpine", &pushed).reads("image ls", "image ls > ../listed");
        reader.types().ok();
        reader.world.shell("cat ../listed").prints(&pushed).prints("app:dev");
    },
    memory => |page| {
        let reader = Reader::of(page, &[bash("echo bad > /mnt/memory/team/MEMORY.md")]);
        let reader = reader.has_a_session().reads(" 412", " 1");
        reader.types().ok().prints("bad");
        reader.world.run(&["memory", "cat", "team/MEMORY.md"]).lacks("bad");
    },
    models => |page| {
        let local = Provider::queue([Answer::text("From a local model.")]).keyless();
        let address = local.url().replace("http://127.0.0.1", "localhost");
        Reader::of(page, &[]).reads("localhost:11434", &address).types().ok().prints("a local model");
    },
    postgres => |page| {
        let (server, s3) = (Postgres::start(), S3::start());
        server.sql("postgres", "DROP ROLE outboard");
        let (sockets, bucket) = (server.ca().with_file_name(""), s3.bucket());
        let psql = format!("psql -h {sockets:?} -p {} -U admin -d postgres", server.port());
        let aws = s3.env(&bucket).into_iter().filter(|(name, _)| name.starts_with("AWS_"));
        let aws = String::from_iter(aws.map(|(name, value)| format!("{name}={value} ")));
        let reader = Reader::of(page, &[bash(FIX)]).has_a_database_at(&server).has_a_session();
        let reader = reader.reads("sudo -u postgres psql", &psql).reads("'…'", &format!("'{PASSWORD}'"));
        let reader = reader.reads("acme-outboard", &bucket);
        let reader = reader.reads("AWS_ACCESS_KEY_ID=… AWS_SECRET_ACCESS_KEY=…", &aws);
        reader.ends_with("OUTBOARD_HOME=~/second outboard diff $first").types().ok().prints("+42");
        assert!(s3.keys(&bucket).iter().any(|key| key.starts_with("blobs/")));
    },
    remote => |page| {
        let reader = Reader::of(page, &[bash(FIX)]).reads("https://agents.example.com", "http://127.0.0.1:7420");
        // The server's suite signs in through a provider.
        let reader = reader.reads("outboard login", "outboard login --with-key <<< $OUTBOARD_API_KEY");
        let reader = reader.reads("\"fix the build\"             #", "'fix the build'; first=$(latest) #");
        let reader = reader.reads("5f0c1e9a7b3d2c48", "$first").reads(": 41", ": 1");
        let reader = reader.reads("log/stream\"", "log/stream\" > ../log & until grep -q 'id: 2' ../log; do sleep .1; done");
        let reader = reader.begins_with("outboard serve");
        reader.types().ok();
        assert_eq!(reader.world.read("answer"), "42\n");
    },
    sandbox => |page| drop(Reader::of(page, &[]).types().ok()),
    sandboxes => |page| drop(Reader::of(page, &[]).types().ok()),
    security => |page| drop(Reader::of(page, &[]).types().ok().prints("✓ host files")),
    server => |page| {
        // The server's suites have a provider and certificates.
        let reader = Reader::of(page, &[]).skips("--oidc-issuer").skips("--tls-cert");
        let server = Postgres::start();
        let reader = reader.reads("postgres://…", &server.url(&server.database()));
        let reader = reader.reads("outboard migrate", "kill %1; wait; outboard migrate");
        let reader = reader.ends_with("outboard --server $url user ls > ../users");
        let reader = reader.reads("/srv/", "$HOME/").reads("/backups", "$HOME/backups");
        let reader = reader.reads("$HOME/corpus", "'$HOME'/corpus").begins_with("mkdir ~/corpus");
        reader.world.write("token.txt", "a-made-up-token\n");
        reader.types().ok();
        assert!(reader.world.exists("../home/new/server.key"));
        assert!(reader.world.read("../users").contains("ada"));
    },
    setup => |page| {
        let reader = Reader::of(page, &[]).begins_with("outboard trust; outboard exec -- true");
        reader.world.write("outboard.yaml", "sandbox: { setup: [npm ci] }");
        reader.types().ok().prints("setup-");
    },
    skills => |page| {
        let reader = Reader::of(page, &[]);
        let skill = Page::read(page).blocks_in("markdown").next().unwrap().text.clone();
        reader.world.write(".claude/skills/deploy/SKILL.md", skill);
        reader.types().ok();
        reader.world.shell(&format!("{PRELUDE}outboard show --full $(latest)")).prints("deploy.sh staging");
    },
    wasm => |page| {
        let example = format!("mkdir examples; cp -r {:?} examples", checkout().join("examples/word-count"));
        let reader = Reader::of(page, &[]).begins_with(&example);
        reader.world.write("hello.c", "#include <stdio.h>\nint main(int n, char **words) { puts(words[1]); }");
        assert_eq!(reader.types().ok().out(), "ARG\n3 words in 2 lines\n");
    },
}
