//! The pods of a dead owner go, and nobody else's.

use crate::cluster::*;
use crate::support::*;

fn hold_a_pod(world: &World) -> Running {
    let mut running = world.spawn(&["exec", "--", "sh", "-c", "echo up; cat; echo alive"]);
    running.expect("up");
    running
}

#[test]
fn the_next_start_removes_only_its_installations_dead() {
    let (ours, theirs) = (Installation::shared(), Installation::shared());
    let worlds = [&ours, &ours, &theirs].map(|site| site.configured("", ""));
    let [living, dead, foreign] = std::thread::scope(|scope| {
        let starting = worlds.each_ref().map(|world| scope.spawn(move || hold_a_pod(world)));
        starting.map(|it| it.join().unwrap())
    });
    [dead, foreign].iter().for_each(|owner| owner.signal(Signal::KILL));
    // With no help from anybody.
    for site in [&ours, &theirs] {
        in_time("the pod to end", || site.pods_in(&["Succeeded"]).pop());
    }

    ours.configured("", "").run(&["exec", "--", "true"]).ok();
    assert_eq!((ours.pods().len(), theirs.pods().len()), (1, 1));
    living.finish().ok().prints("alive");
    worlds[2].run(&["gc"]).ok();
    assert_eq!((ours.pods().len(), theirs.pods().len()), (0, 0));
}

#[test]
fn a_pod_that_never_started_goes_once_its_owner_would_have_given_up() {
    let site = Installation::shared();
    let world = site.configured("", "node_selector: { a: b }, schedule_timeout: 1h");
    let owner = world.spawn(&["exec", "--", "true"]);
    let pod = in_time("the pod", || site.pods_in(&["Pending"]).pop());
    world.run(&["gc"]).ok();
    assert_eq!(site.pods().len(), 1);

    drop(owner);
    site.kubectl(&format!("annotate --overwrite pod {pod} outboard/start-by=1000000000"));
    world.run(&["gc"]).ok();
    assert_eq!(site.pods().len(), 0);
}
