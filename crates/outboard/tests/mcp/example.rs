//! The example that does one job by a script and by direct calls.

use crate::python;
use crate::support::*;

#[test]
fn a_script_gives_the_same_answer_from_less_input() {
    let compare = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/late-orders/compare.py");
    let world = World::new();
    let mut command = world.program(python());
    let ran = Running::start(command.args([compare, env!("CARGO_BIN_EXE_outboard")])).finish().ok();
    let ran = ran.prints("the same answer:\nCustomer-");
    let last_request = |row: usize| -> u64 {
        let out = ran.out().replace(',', "");
        out.lines().nth(row).unwrap().split_whitespace().nth_back(1).unwrap().parse().unwrap()
    };
    assert!(2 * last_request(1) < last_request(2), "{ran}");
}
