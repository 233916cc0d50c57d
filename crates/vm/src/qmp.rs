//! QEMU's control protocol: a line of JSON for each command, answer and event.

use std::fs::File;
use std::io;
use std::time::Duration;

use outboard_plan::pass;
use outboard_sandbox::Patience;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, Interest};
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};

const MAX_LINE: usize = 64 << 10;
const POLL: Duration = Duration::from_millis(2);

pub struct Qmp {
    stream: BufReader<UnixStream>,
    /// What has come of the present line.
    line: Vec<u8>,
    last_id: u64,
}

impl Qmp {
    pub async fn greet(stream: UnixStream) -> io::Result<Qmp> {
        let mut qmp = Qmp { stream: BufReader::new(stream), line: Vec::new(), last_id: 0 };
        qmp.execute("qmp_capabilities", json!({}), None).await?;
        Ok(qmp)
    }

    pub async fn pause(&mut self) -> io::Result<()> {
        self.execute("stop", json!({}), None).await.map(drop)
    }

    pub async fn resume(&mut self) -> io::Result<()> {
        self.execute("cont", json!({}), None).await.map(drop)
    }

    /// Writes a paused machine's memory and devices at the file's position.
    pub async fn save(&mut self, file: &File) -> io::Result<()> {
        self.execute("migrate-set-parameters", json!({ "max-bandwidth": 1u64 << 40 }), None)
            .await?;
        self.migrate("migrate", file).await
    }

    /// Reads them from there. The machine is then paused.
    pub async fn load(&mut self, file: &File) -> io::Result<()> {
        self.migrate("migrate-incoming", file).await
    }

    async fn migrate(&mut self, command: &str, file: &File) -> io::Result<()> {
        self.execute("getfd", json!({ "fdname": "state" }), Some(file)).await?;
        self.execute(command, json!({ "uri": "fd:state" }), None).await?;
        let finished = async {
            loop {
                let state = self.execute("query-migrate", json!({}), None).await?;
                match state["status"].as_str() {
                    Some("completed") => break,
                    Some("failed" | "cancelled") => return Err(refusal(&state["error-desc"])),
                    _ => sleep(POLL).await,
                }
            }
            // It says that it is complete a moment before it would take `cont`.
            while self.execute("query-status", json!({}), None).await?["status"] == "finish-migrate"
            {
                sleep(POLL).await;
            }
            Ok(())
        };
        timeout(Patience::default().slow, finished).await?
    }

    /// If it is cancelled, the next command passes over its answer.
    async fn execute(&mut self, name: &str, with: Value, file: Option<&File>) -> io::Result<Value> {
        self.last_id += 1;
        let command = json!({ "execute": name, "arguments": with, "id": self.last_id });
        let exchange = async {
            self.send(format!("{command}\n").as_bytes(), file).await?;
            loop {
                let mut message = self.receive().await?;
                if message["id"] == self.last_id {
                    let answer = message.get_mut("return").map(Value::take);
                    return answer.ok_or_else(|| refusal(&message["error"]["desc"]));
                }
            }
        };
        timeout(Patience::default().slow, exchange).await?
    }

    async fn send(&self, bytes: &[u8], file: Option<&File>) -> io::Result<()> {
        let stream = self.stream.get_ref();
        stream.async_io(Interest::WRITABLE, || pass::send_with(stream, bytes, file)).await
    }

    async fn receive(&mut self) -> io::Result<Value> {
        let room = MAX_LINE.saturating_sub(self.line.len()) as u64;
        (&mut self.stream).take(room).read_until(b'\n', &mut self.line).await?;
        if !self.line.ends_with(b"\n") {
            return Err(io::Error::other("QEMU stopped answering"));
        }
        Ok(serde_json::from_slice(&std::mem::take(&mut self.line))?)
    }
}

fn refusal(words: &Value) -> io::Error {
    io::Error::other(outboard_remote::quote(words.as_str().unwrap_or("QEMU refused")))
}
