//! Images on Docker and on the native backend, beside Docker's own commands.

use std::process::Command;
use std::time::Duration;

use outboard_testkit::engine::{Engine, Kind};
use outboard_testkit::oci::{self, Registry, TestImage};

use crate::measure::*;
use crate::support::{World, bash};

const ROUNDS: usize = 25;
/// So that neither pays for the other's clearing up, which goes on in the background.
const PAUSE: Duration = Duration::from_millis(150);

/// An image in a private engine and in Outboard's own store.
struct Bench {
    engine: Engine,
    image: String,
}

impl Bench {
    fn new(registry: &Registry, image: &TestImage) -> Bench {
        let engine = Engine::start(Kind::Docker, 0);
        engine.allow(&registry.host());
        Bench { engine, image: registry.push("system:1", image) }
    }

    /// It has run once, so the image is there.
    fn world(&self, backend: &str) -> World {
        let world = World::new().file("a.txt", "a\n").env("DOCKER_HOST", &self.engine.address());
        let world =
            world.config(&format!("sandbox: {{ type: {backend}, image: '{}' }}", self.image));
        world.run(&["exec", "--", "true"]).ok();
        settle();
        world
    }

    fn docker(&self, world: &World, words: &str) -> Command {
        let mut command = world.program("docker");
        command.args(words.replace("IMAGE", &self.image).split(' '));
        command
    }

    fn start(&self, what: &str, world: &World, target: f64) {
        let (ours, theirs) = alternate(
            ROUNDS,
            || paced(&mut outboard(world, &["exec", "--", "true"]), PAUSE),
            || paced(&mut self.docker(world, "run --rm --network none IMAGE true"), PAUSE),
        );
        row(what, ours, "`docker run`", theirs, Some(target));
    }
}

pub fn docker() {
    let registry = Registry::start();
    let bench = Bench::new(&registry, &oci::debian());
    let (docker, native) = (bench.world("docker"), bench.world("native"));
    bench.start("`outboard exec -- true` on Docker", &docker, 1.2);
    bench.start("the same on the native backend, on that image", &native, 0.05);

    time_command(&mut bench.docker(&docker, "run -d --name peer --network none IMAGE sleep 600"));
    let model = docker.script(&vec![bash("true"); 50]);
    let exec = || time_command(&mut bench.docker(&docker, "exec peer bash -c true"));
    let (ours, theirs) = alternate(
        9,
        || median(Timeline::run(&docker, &model).steps()),
        || median((0..9).map(|_| exec())),
    );
    row("a Bash step in a running Docker sandbox", ours, "`docker exec`", theirs, Some(0.05));
}
