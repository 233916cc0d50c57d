//! Starting a sandbox, running `true` and clearing up, beside every peer that can do that.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use outboard_testkit::engine::{Engine, Kind};
use outboard_testkit::oci::{self, Registry};

use crate::measure::*;
use crate::support::{Value, World, json};
use crate::{chart, page};

/// The arguments before the command.
pub const BUBBLEWRAP: &str = "--unshare-all --die-with-parent --new-session --ro-bind / / --proc /proc --dev /dev --tmpfs /tmp";

fn command(world: &World, words: &str) -> Command {
    let (program, arguments) = words.split_once(' ').expect("it has arguments");
    let mut command = world.program(program);
    command.args(arguments.split(' '));
    command
}

pub fn exec() {
    let (world, pause) = (World::new(), Duration::from_millis(40));
    let (ours, theirs) = alternate(
        200,
        || paced(&mut outboard(&world, &["exec", "--", "true"]), pause),
        || paced(&mut command(&world, &format!("bwrap {BUBBLEWRAP} true")), pause),
    );
    row("`outboard exec -- true`, the whole process", ours, "bubblewrap", theirs, Some(1.5));
    let flusher = Flusher::new(&world);
    let flush = median((0..50).map(|_| time(|| flusher.flush())));
    row("the same", ours, "bubblewrap and two flushes", theirs + 2 * flush, Some(1.0));
}

/// An OCI bundle that runs `true` on busybox.
fn bundle(world: &World) -> PathBuf {
    let (bundle, root) = (world.path("bundle"), world.path("bundle/rootfs"));
    std::fs::create_dir_all(&root).expect("the world is writable");
    let archive = oci::root_file_system("busybox");
    time_command(world.program("tar").arg("-xf").arg(archive).current_dir(root));
    time_command(world.program("crun").arg("spec").current_dir(&bundle));
    let file = bundle.join("config.json");
    let mut spec: Value = serde_json::from_str(&world.read(&file)).expect("crun writes JSON");
    spec["process"]["terminal"] = json!(false);
    spec["process"]["args"] = json!(["true"]);
    world.write(file, spec.to_string());
    bundle
}

pub fn peers() {
    const ROUNDS: usize = 21;
    let (world, registry) = (World::new(), Registry::start());
    let image = registry.push("busybox:1", &oci::busybox());
    let engines = [Kind::Docker, Kind::Podman].map(|kind| Engine::start(kind, 0));
    engines.iter().for_each(|engine| engine.allow(&registry.host()));
    let [docker, podman] = engines.each_ref().map(Engine::address);
    let in_engine = format!("run --rm --network none {image} true");
    let (bundle, state) = (bundle(&world), world.path("runtimes"));
    let in_bundle = format!("--root {} run --bundle {} bench", state.display(), bundle.display());
    let settings = json!({
        "network": { "allowedDomains": [], "deniedDomains": [] },
        "filesystem": { "denyRead": [], "allowWrite": ["."], "denyWrite": [] },
    });
    world.write("srt.json", settings.to_string());

    let mut starts = [
        ("Outboard", outboard(&world, &["exec", "--", "true"])),
        ("bubblewrap", command(&world, &format!("bwrap {BUBBLEWRAP} true"))),
        ("crun", command(&world, &format!("crun --cgroup-manager disabled {in_bundle}"))),
        ("gVisor", command(&world, &format!("runsc --network=none --ignore-cgroups {in_bundle}"))),
        ("Podman", command(&world, &format!("podman --url {podman} {in_engine}"))),
        ("Docker", command(&world, &format!("docker --host {docker} {in_engine}"))),
        ("sandbox-runtime", command(&world, "srt --settings srt.json true")),
    ];
    let mut round =
        || starts.each_mut().map(|start| paced(&mut start.1, Duration::from_millis(150)));
    // The engines pull the image.
    round();
    let rounds = Vec::from_iter((0..ROUNDS).map(|_| round()));
    let time_of = |place: usize| median(rounds.iter().map(|round| round[place]));
    let bars = Vec::from_iter(starts.iter().enumerate().map(|(at, start)| (start.0, time_of(at))));
    for (peer, theirs) in &bars[1..] {
        row("`outboard exec -- true`", bars[0].1, peer, *theirs, None);
    }
    let chart = chart::draw("Start a sandbox, run true, clear up (shorter is better)", &bars);
    std::fs::write(page::docs().join("starts.svg"), chart).expect("the checkout is writable");
}
