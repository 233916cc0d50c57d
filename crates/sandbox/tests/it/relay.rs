//! Connections from inside, served by the test itself: on sockets that the launcher hands over,
//! and by way of the guest.

use outboard_sandbox::{Duplex, Listener, MAX_RELAYED, Sandbox};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::fixture::{Fixture, exit_of, ok, run, shell, spawn};

const PORTS: [u16; 2] = [80, 5000];

async fn both_ways(test: impl AsyncFn(Sandbox, Listener)) {
    for is_direct in [true, false] {
        let mut fixture = Fixture::new();
        fixture.spec.grants.ports.extend(PORTS.iter().filter(|_| is_direct));
        let mut sandbox = fixture.launch().await;
        let sockets = sandbox.take_listeners();
        assert_eq!(sockets.len() >= PORTS.len(), is_direct);
        let listener = sandbox.guest().listen(PORTS.into(), sockets).await.unwrap().unwrap();
        test(sandbox, listener).await;
    }
}

#[tokio::test]
async fn each_direction_carries_its_bytes_exactly_and_ends_by_itself() {
    let sent: Vec<u8> = (0..3_000_000u32).map(|index| (index % 251) as u8).collect();
    both_ways(async |sandbox, listener| {
        let server = async {
            let connection = listener.accept().await.unwrap();
            assert_eq!(connection.port(), 80);
            let mut received = Vec::new();
            let exchange = async |mut client: Duplex| {
                client.write_all(&sent).await.unwrap();
                client.shutdown().await.unwrap();
                client.read_to_end(&mut received).await.unwrap();
            };
            connection.serve(exchange).await;
            received
        };
        let client = ok(&sandbox, "exec 3<> /dev/tcp/127.0.0.1/80; cat <&3 > got; cat got >&3");
        assert!(tokio::join!(server, client).0 == sent);
    })
    .await;
}

#[tokio::test]
async fn a_last_answer_arrives_though_its_server_has_gone() {
    both_ways(async |sandbox, listener| {
        let server = async {
            let answer = async |mut client: Duplex| {
                client.write_all(&[b'x'; 700_000]).await.unwrap();
            };
            listener.accept().await.unwrap().serve(answer).await;
        };
        let client = ok(&sandbox, "wc -c < /dev/tcp/localhost/5000");
        assert_eq!(tokio::join!(server, client).1, "700000\n");
    })
    .await;
}

#[tokio::test]
async fn a_stalled_connection_holds_up_only_itself_and_ends_with_its_client() {
    both_ways(async |sandbox, listener| {
        let client = spawn(&sandbox, shell("sleep 1000 < /dev/tcp/127.0.0.1/80")).await;
        let flood = async |mut client: Duplex| {
            tokio::io::copy(&mut tokio::io::repeat(0), &mut client).await.unwrap_err();
            // A socket tells its server by that error. A relay also drops it, wherever it waits.
            if matches!(client, Duplex::Right(_)) {
                std::future::pending().await
            }
        };
        let serving = tokio::spawn(listener.accept().await.unwrap().serve(flood));
        assert_eq!(ok(&sandbox, "echo alive").await, "alive\n");
        client.killer().kill();
        exit_of(client).await;
        serving.await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn connections_past_the_limit_wait_for_a_place_and_all_end_with_the_sandbox() {
    both_ways(async |sandbox, listener| {
        let dial =
            format!("for n in {{0..{MAX_RELAYED}}}; do exec {{fd}}<> /dev/tcp/127.0.0.1/80; done");
        assert_eq!(run(&sandbox, &dial).await.0, 0);
        let mut held = Vec::new();
        for _ in 0..MAX_RELAYED {
            held.push(listener.accept().await.unwrap());
        }
        {
            let mut next = std::pin::pin!(listener.accept());
            tokio::select! {
                _ = &mut next => panic!("one too many"),
                _ = ok(&sandbox, "true") => held.truncate(1),
            }
            next.await.unwrap();
        }
        sandbox.stop().await;
        held.remove(0).serve(async |_client| std::future::pending().await).await;
        assert!(listener.accept().await.is_err());
    })
    .await;
}

#[tokio::test]
async fn the_host_does_not_dial_a_port_that_leads_out() {
    both_ways(async |sandbox, _listener| {
        let refusal = sandbox.guest().dial(5000).await.unwrap().err().unwrap();
        assert!(refusal.to_string().contains("leads out of the sandbox"), "{refusal}");
    })
    .await;
}
