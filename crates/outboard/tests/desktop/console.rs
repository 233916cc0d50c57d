//! The desktop over a server's WebSocket, with a viewer that sends whatever it likes.

use crate::socket::Socket;
use crate::support::*;
use crate::world;

/// Past the handshake of RFB.
fn screen(client: &Client, target: &str) -> Socket {
    let mut socket = Socket::open(client, target).unwrap();
    socket.expect("RFB 003.008\n");
    // The version, no authentication, and a wish to throw out the other viewers.
    socket.send(b"RFB 003.008\n\x01\x00".to_vec());
    socket.expect("Outboard sandbox");
    socket
}

/// Moves the pointer, and waits for a picture, which the sandbox makes only after all before it.
fn point(socket: &mut Socket, x: u8, y: u8) {
    let (pointer, request) = ([5, 0, 0, x, 0, y], [3, 0, 0, 0, 0, 0, 0, 1, 0, 1]);
    socket.send([&pointer[..], &request].concat());
    // The type of an update, and its padding.
    socket.expect([0, 0]);
}

#[test]
fn a_viewer_only_watches_and_a_member_takes_over() {
    let world = world("true", "");
    let model = world.script(&[bash("outboard-desktop; xdotool mousemove 11 22")]);
    let server = Server::start(world, &["--model", &model, "--linger", "10m"]);
    let (ada, vera) = (server.user("ada", "member"), server.user("vera", "viewer"));
    let id = ada.session();
    let route = |rest: &str| format!("/v1/outboard/sessions/{id}/{rest}");
    ada.post(&route("sharing"), json!({ "shared": true })).ok();
    vera.get(&route("desktop")).refused(409, "a viewer cannot start it");
    ada.turn(&id, "Go.");
    let mut shell = Socket::open(&ada, &route("terminal")).unwrap();
    let mut pointer = || {
        shell.send(
            b"echo \"<$(xdotool getmouselocation | cut -d ' ' -f 1,2)\"'>'$((1 + 1))\n".to_vec(),
        );
        let said = String::from_utf8(shell.expect(">2")).unwrap();
        said.rsplit_once('<').unwrap().1.trim_end_matches(">2").to_owned()
    };

    assert_eq!(Socket::open(&vera, &route("desktop?control=true")).err(), Some(403));
    let mut watching = screen(&vera, &route("desktop"));
    point(&mut watching, 33, 44);
    point(&mut screen(&ada, &route("desktop")), 55, 66);
    assert_eq!(pointer(), "x:11 y:22");

    let mut using = screen(&ada, &route("desktop?control=true"));
    point(&mut using, 77, 88);
    eventually("the pointer", || (pointer() == "x:77 y:88").then_some(()));

    // A request to resize the screen, which is no message that the relay knows.
    watching.send(vec![251, 0, 0, 9, 0, 9, 0, 0]);
    watching.ended();
    let watching = screen(&vera, &route("desktop"));

    // Viewers leave room for those who may act.
    let [vic, val] = ["vic", "val"].map(|name| server.user(name, "viewer"));
    let crowd = [(&vera, 7), (&vic, 8)].into_iter().flat_map(|(who, sockets)| vec![who; sockets]);
    let _crowd = Vec::from_iter(crowd.map(|who| screen(who, &route("desktop"))));
    vera.get(&route("desktop")).refused(429, "you have 8");
    val.get(&route("desktop")).refused(429, "too many others");
    screen(&server.user("bob", "member"), &route("desktop"));

    ada.post(&route("sharing"), json!({ "shared": false })).ok();
    watching.ended();
}
