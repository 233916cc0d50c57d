//! The desktop of a session that another node has.

use outboard_testkit::postgres::Postgres;

use crate::socket::Socket;
use crate::support::*;
use crate::world;

#[test]
fn a_desktop_is_seen_and_used_through_another_node() {
    let (postgres, key) = (Postgres::shared(), format!("{}=", "A".repeat(43)));
    let url = postgres.url(&postgres.database());
    let [home, other] = [(); 2].map(|()| {
        let world = world("true", "").env("OUTBOARD_DATABASE_URL", &url);
        let model = world.script(&[]);
        Server::start(world.env("OUTBOARD_SECRET_KEY", &key), &["--model", &model])
    });
    let route = format!("/v1/outboard/sessions/{}", home.admin.session());
    let mut shell = Socket::open(&home.admin, &format!("{route}/terminal")).unwrap();
    let mut screen = Socket::open(&other.admin, &format!("{route}/desktop?control=true")).unwrap();
    screen.expect("RFB 003.008\n");
    screen.send(b"RFB 003.008\n\x01\x01".to_vec());
    screen.expect("Outboard sandbox");
    // A move of the pointer.
    screen.send(vec![5, 0, 0, 77, 0, 88]);
    shell.send(b"while sleep 0.1; do xdotool getmouselocation; done\n".to_vec());
    shell.expect("x:77 y:88");
    assert!(descendants(other.pid()).is_empty());
}
