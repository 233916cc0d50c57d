//! Connections from inside, served by the test itself.

use outboard_sandbox::{Listener, MAX_RELAYED, Sandbox};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::fixture::{Fixture, exit_of, ok, run, shell, spawn};

async fn listening(fixture: &Fixture) -> (Sandbox, Listener) {
    let sandbox = fixture.launch().await;
    let listener = sandbox.guest().listen(vec![80, 5000]).await.unwrap().unwrap();
    (sandbox, listener)
}

#[tokio::test]
async fn each_direction_carries_its_bytes_exactly_and_ends_by_itself() {
    let fixture = Fixture::new();
    let (sandbox, listener) = listening(&fixture).await;
    let sent: Vec<u8> = (0..3_000_000u32).map(|index| (index % 251) as u8).collect();
    let server = async {
        let connection = listener.accept().await.unwrap();
        assert_eq!(connection.port(), 80);
        let mut received = Vec::new();
        let exchange = async |mut client: tokio::io::DuplexStream| {
            client.write_all(&sent).await.unwrap();
            client.shutdown().await.unwrap();
            client.read_to_end(&mut received).await.unwrap();
        };
        connection.serve(exchange).await;
        received
    };
    let client = ok(&sandbox, "exec 3<> /dev/tcp/127.0.0.1/80; cat <&3 > got; cat got >&3");
    assert!(tokio::join!(server, client).0 == sent);
}

#[tokio::test]
async fn a_last_answer_arrives_though_its_server_has_gone() {
    let fixture = Fixture::new();
    let (sandbox, listener) = listening(&fixture).await;
    let server = async {
        let answer = async |mut client: tokio::io::DuplexStream| {
            client.write_all(&[b'x'; 700_000]).await.unwrap();
        };
        listener.accept().await.unwrap().serve(answer).await;
    };
    let client = ok(&sandbox, "wc -c < /dev/tcp/localhost/5000");
    assert_eq!(tokio::join!(server, client).1, "700000\n");
}

#[tokio::test]
async fn a_stalled_connection_holds_up_only_itself_and_ends_with_its_client() {
    let fixture = Fixture::new();
    let (sandbox, listener) = listening(&fixture).await;
    let client = spawn(&sandbox, shell("sleep 1000 < /dev/tcp/127.0.0.1/80")).await;
    let flood = async |mut client: tokio::io::DuplexStream| {
        let _ = tokio::io::copy(&mut tokio::io::repeat(0), &mut client).await;
        std::future::pending().await
    };
    let serving = tokio::spawn(listener.accept().await.unwrap().serve(flood));
    assert_eq!(ok(&sandbox, "echo alive").await, "alive\n");
    client.killer().kill();
    exit_of(client).await;
    serving.await.unwrap();
}

#[tokio::test]
async fn connections_past_the_limit_wait_for_a_place_and_all_end_with_the_sandbox() {
    let fixture = Fixture::new();
    let (sandbox, listener) = listening(&fixture).await;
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
}
