//! Credentials work from inside, and are never there.

use outboard_testkit::provider::{Answer, Api, Provider};
use outboard_testkit::web::{GitHost, Reply, echo};

use crate::island::{TOKEN, allowing, assert_has, on_island, secret_for};
use crate::support::{World, as_each_user, bash, json};

/// Prints every variable, command line and file of the sandbox that is not the host's software.
/// Results are masked, so this is in a form that the mask does not know.
const DUMP: &str = "{ cat /proc/[0-9]*/{environ,cmdline}; git config -l
    find /workspace /mnt /tmp /etc/outboard ~ -type f -exec cat {} +; } 2> /dev/null |
    grep -aoE '(tok-|outboard_secret_)[0-9a-f]*' | sort -u | rev";

fn reversed(text: &str) -> String {
    text.chars().rev().collect()
}

#[test]
fn git_pushes_with_a_token_that_is_not_in_the_sandbox_the_store_or_the_models_requests() {
    on_island(|island| {
        as_each_user(|world| {
            let host = GitHost::default();
            let server = island.https(host.handler(TOKEN));
            let at = server.at("one.test");
            let commands = [
                &format!("git clone -q {} repo", server.url("one.test", "/org/repo.git")),
                "cd /workspace/repo && git commit -qm Second --allow-empty && git push -q",
                "git push -q git@one.test:org/repo.git HEAD:refs/heads/by-ssh",
                DUMP,
            ];
            let calls = commands.map(|command| Answer::call("Bash", json!({ "command": command })));
            let provider = Provider::queue(calls.into_iter().chain([Answer::text("Done.")]));
            let world = island.configure(world, &(allowing(&[&at]) + &secret_for(&[&at])));
            let variables = provider.env(Api::Messages);
            let world = variables.iter().fold(world, |world, (name, value)| world.env(name, value));

            let run = world.run(&["run", "--json", "--model", Api::Messages.model(), "Push."]);
            let run = run.ok().lacks(TOKEN);
            assert!((1..=3).all(|step| run.step(step)["exit_code"] == 0), "{run}");
            assert_eq!(host.git(&["show", "-s", "--format=%s", "main"]), "Second\n");
            assert_eq!(host.git(&["rev-parse", "by-ssh"]), host.git(&["rev-parse", "main"]));

            let found = reversed(&run.output(4));
            assert!(found.contains("outboard_secret_") && !found.contains(TOKEN), "{found}");
            provider.assert_all_valid();
            assert!(provider.requests().iter().all(|it| !it.body.to_string().contains(TOKEN)));
            world.shell("grep -rqa by-ssh \"$OUTBOARD_HOME/store\"").ok();
            world.shell("grep -rla \"$REAL_TOKEN\" \"$OUTBOARD_HOME\"").lacks("state");
            world.run(&["show", "--json", &run.id()]).ok().prints("by-ssh").lacks(TOKEN);
        });
    });
}

#[test]
fn an_echo_and_a_redirect_reveal_only_the_placeholder() {
    on_island(|island| {
        let other = island.https(echo);
        let elsewhere = other.url("two.test", "/landed");
        let server = island.https(move |request| match request.path() {
            "/away" => {
                let token = request.header("x-token").unwrap();
                Reply::redirect(&format!("{elsewhere}?token={token}"))
            }
            _ => echo(request),
        });
        let (at, other_at) = (server.at("one.test"), other.at("two.test"));
        let config = allowing(&[&at, &other_at]) + &secret_for(&[&at]);
        let world = island.configure(World::new(), &config);

        // `exec` passes its output through unmasked, so this is what the sandbox saw.
        for path in ["/echo", "/away"] {
            let curl =
                format!("curl -fsSiL -H \"X-Token: $TOKEN\" {}", server.url("one.test", path));
            let run = world.run(&["exec", "--", "bash", "-c", &curl]);
            run.ok().prints("outboard_secret_").lacks(TOKEN);
        }
        assert!(server.requests().iter().all(|it| it.header("x-token") == Some(TOKEN)));
        let [landed] = &other.requests()[..] else { panic!("the redirect was not followed once") };
        assert!(landed.target.starts_with("/landed?token=outboard_secret_"));
        assert!(landed.header("x-token").unwrap().starts_with("outboard_secret_"));
    });
}

#[test]
fn a_profiles_hosts_secret_and_variables_are_kept_from_a_process_that_runs_meanwhile() {
    on_island(|island| {
        as_each_user(|world| {
            let server = island.https(echo);
            let (shared, private) = (server.at("one.test"), server.at("two.test"));
            let config = format!(
                "{}{}profiles:
  deploy:
    network: {{ allowed_hosts: [{shared:?}, {private:?}] }}
    secrets: [TOKEN]
    env: {{ STAGE: only-in-the-profile }}
permissions: {{ profile: {{ 'Bash(./deploy)': deploy }} }}",
                allowing(&[&shared]),
                secret_for(&[&shared, &private]),
            );
            let deploy = format!(
                "echo $TOKEN > draft; mv draft placeholder; until [ -e tried ]; do sleep 0.01; done
                 curl -fsS -H \"X-Token: $TOKEN\" https://{private}/deploy; echo $STAGE"
            );
            let neighbour = format!(
                "until [ -e placeholder ]; do sleep 0.01; done; echo \"[$TOKEN$STAGE]\"
                 for host in {shared} {private}; do
                     curl -sS -H \"X-Token: $(< placeholder)\" https://$host/neighbour
                 done
                 cat /proc/[0-9]*/environ | grep -ac only-in-the-profile; touch tried"
            );
            let world = world.file("deploy", deploy).file("neighbour", neighbour);
            let run = island.configure(world, &config).play(&[
                bash("chmod +x deploy; bash neighbour > seen 2>&1 &"),
                bash("./deploy"),
                bash("cat seen"),
            ]);
            assert_has(&run.output(2), &["GET /deploy", "only-in-the-profile"]);
            assert_has(&run.output(3), &["[]\n", "GET /neighbour", "403"]);
            assert!(run.output(3).lines().any(|line| line == "0"), "{run}");

            let [neighbours, deploys] = &server.requests()[..] else { panic!("{run}") };
            assert_eq!(neighbours.header("host"), Some(&*shared));
            assert!(neighbours.header("x-token").unwrap().starts_with("outboard_secret_"));
            assert_eq!(deploys.header("x-token"), Some(TOKEN));
        });
    });
}
