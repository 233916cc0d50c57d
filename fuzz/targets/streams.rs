//! A provider's answer, from a server on loopback. The first byte picks the API, and the second the
//! status. The reply then goes back in a second request, as history.

#![no_main]

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, LazyLock, Mutex};

use outboard_core::SessionId;
use outboard_core::conversation::{Answer, Message, Reply, Usage};
use outboard_model::{Model, Purpose, Request};
use tokio::runtime::{Builder, Runtime};

static RESPONSE: Mutex<Vec<u8>> = Mutex::new(Vec::new());
static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_all().build().unwrap());
static MODELS: LazyLock<[Arc<dyn Model>; 3]> = LazyLock::new(|| {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for connection in listener.incoming().flatten() {
            std::thread::spawn(move || serve(connection));
        }
    });
    [("anthropic/a", "chat"), ("openai/b", "responses"), ("openai/c", "chat")].map(|(name, api)| {
        let env = |variable: &str| match variable {
            "ANTHROPIC_BASE_URL" | "OPENAI_BASE_URL" => Some(url.clone()),
            "OUTBOARD_OPENAI_API" => Some(api.to_owned()),
            "OUTBOARD_MODEL_RETRIES" => Some("0".to_owned()),
            _ => None,
        };
        outboard_model::connect(Some(name), &env).unwrap()
    })
});

fn serve(mut connection: TcpStream) -> io::Result<()> {
    connection.set_nodelay(true)?;
    let (mut reader, mut length) = (BufReader::new(connection.try_clone()?), 0);
    loop {
        let mut line = String::new();
        if reader.read_line(&mut line)? == 0 {
            return Ok(());
        } else if let Some(number) = line.strip_prefix("content-length:") {
            length = number.trim().parse().unwrap();
        } else if line == "\r\n" {
            io::copy(&mut (&mut reader).take(std::mem::take(&mut length)), &mut io::sink())?;
            connection.write_all(&RESPONSE.lock().unwrap())?;
        }
    }
}

fn ask(model: &dyn Model, messages: &[Message]) -> Option<Reply> {
    let (session, purpose) = (SessionId(1), Purpose::Agent);
    let request = Request { system: "", tools: &[], messages, session, turn: 0, purpose };
    RUNTIME.block_on(model.ask(request, &|_| ())).ok()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [api, status, body @ ..] = input else { return };
    let status = [200, 200, 200, 200, 400, 401, 429, 500][usize::from(status % 8)];
    let head = format!("HTTP/1.1 {status} -\r\nContent-Length: {}\r\n\r\n", body.len());
    *RESPONSE.lock().unwrap() = [head.as_bytes(), body].concat();

    let model = &*MODELS[usize::from(api % 3)];
    let mut messages = vec![Message::User { results: Vec::new(), texts: vec!["Go.".into()] }];
    let (mut ids, mut used) = (HashSet::new(), Usage::default());
    for _ in 0..2 {
        let Some(reply) = ask(model, &messages).filter(|it| !it.blocks.is_empty()) else { return };
        // The log keeps it as JSON, and a session adds up what its turns used.
        let logged = serde_json::to_value(&reply).unwrap();
        assert_eq!(serde_json::from_value::<Reply>(logged).unwrap(), reply);
        used += reply.usage;
        assert!(reply.calls().all(|call| !call.id.is_empty() && ids.insert(call.id.clone())));
        let answer = |id| Answer { call: id, content: Vec::new(), is_error: false };
        let results = reply.calls().map(|call| answer(call.id.clone())).collect();
        messages.push(Message::Assistant(reply.blocks));
        messages.push(Message::User { results, texts: vec!["More.".into()] });
    }
});
