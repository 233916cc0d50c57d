//! The one `exec` in a pod's helper. It takes the guest there, and then carries all that is said.

use std::ffi::OsString;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use kube::api::{AttachParams, AttachedProcess};
use outboard_remote::{Failure, Stream, quote};
use outboard_sandbox::executable;
use outboard_wire::frame;
use outboard_wire::launch::MAX_CONTROL;
use outboard_wire::pod::{BRIDGE, Order, Terms};
use outboard_wire::remote::SILENCE_SECONDS;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, ReadHalf, SimplexStream};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::cluster::Cluster;
use crate::manifest::{GUEST, HELPER};

const BUFFER: usize = 64 << 10;
const MAX_COMPLAINT: u64 = 4096;

pub struct Line {
    input: DuplexStream,
    output: ReadHalf<SimplexStream>,
    complaint: JoinHandle<String>,
    /// Dropping it ends the connection.
    process: AttachedProcess,
}

impl Line {
    pub async fn open(cluster: &Cluster, pod: &str) -> Result<Line, Failure> {
        // Nothing follows the guest until that has spoken, so `head` cannot read too much.
        let size = executable::GUEST.len();
        let script = format!(
            "until test -e /.outboard/prepared; do sleep 0.01; done; head -c {size} > {GUEST} && \
             chmod 555 {GUEST} && exec {GUEST} {BRIDGE}"
        );
        let how = AttachParams::default().container(HELPER).stdin(true);
        let how = how.max_stdin_buf_size(BUFFER).max_stdout_buf_size(BUFFER);
        let exec = cluster.pods.exec(pod, ["sh", "-c", script.as_str()], &how);
        let mut process = cluster.ask("run a command in a pod", exec).await?;
        let streams = process.stdin().zip(process.stdout()).zip(process.stderr());
        let ((mut stdin, output), stderr) = streams.expect("all three were asked for");

        // The library's writer says nothing when it is dropped, and the guest must hear of that.
        let (input, mut written) = tokio::io::duplex(BUFFER);
        let (ended, has_ended) = tokio::sync::oneshot::channel::<()>();
        tokio::spawn(async move {
            tokio::select! {
                _ = tokio::io::copy(&mut written, &mut stdin) => drop(stdin.shutdown().await),
                _ = has_ended => {}
            }
        });
        let complaint = tokio::spawn(async move {
            let (mut said, mut stderr, _ended) = (Vec::new(), stderr.take(MAX_COMPLAINT), ended);
            let _ = stderr.read_to_end(&mut said).await;
            let _ = tokio::io::copy(&mut stderr.into_inner(), &mut tokio::io::sink()).await;
            quote(&String::from_utf8_lossy(&said))
        });
        Ok(Line { input, output, complaint, process })
    }

    /// Returns the image's variables, once the sandbox's container runs.
    pub async fn send_guest(&mut self) -> Result<Vec<(String, String)>, Failure> {
        let env: Vec<(OsString, OsString)> = self.exchange(executable::GUEST).await?;
        let text = |(name, value): (OsString, OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        Ok(env.into_iter().filter_map(text).collect())
    }

    /// The first of these that the pod reaches. With none, it shows that both ends are still there.
    pub async fn probe(&mut self, targets: &[SocketAddr]) -> Result<Option<SocketAddr>, Failure> {
        let order = frame::prefixed(&Order::Probe(targets.to_vec()));
        let answer = timeout(Duration::from_secs(SILENCE_SECONDS as u64), self.exchange(&order));
        answer.await.unwrap_or_else(|_| Err(Failure::Link("its pod went silent".to_owned())))
    }

    /// From here on, the guest is a steward.
    pub async fn begin(mut self, name: &str, terms: Terms) -> Stream {
        // A line that is broken is found so by whoever reads it.
        let _ = self.input.write_all(&frame::prefixed(&Order::Begin(terms.into()))).await;
        let Line { input, output, complaint, process } = self;
        let end = async move {
            drop(process);
            complaint.await.unwrap_or_default()
        };
        let (name, input, output) = (format!("the pod {name}"), Box::new(input), Box::new(output));
        Stream { name, input, output, end: Box::pin(end), beats: true }
    }

    async fn exchange<T: DeserializeOwned>(&mut self, bytes: &[u8]) -> Result<T, Failure> {
        let talk = async {
            self.input.write_all(bytes).await?;
            let mut prefix = [0; 4];
            self.output.read_exact(&mut prefix).await?;
            let mut answer = vec![0; frame::length(prefix, MAX_CONTROL)?];
            self.output.read_exact(&mut answer).await?;
            io::Result::Ok(answer)
        };
        if let Ok(answer) = talk.await
            && let Ok(answer) = frame::decode(&answer)
        {
            return Ok(answer);
        }
        self.process.abort();
        let said = (&mut self.complaint).await.unwrap_or_default();
        let said = if said.is_empty() { said } else { format!(" ({said})") };
        Err(Failure::Link(format!("the link to its pod was lost{said}")))
    }
}
