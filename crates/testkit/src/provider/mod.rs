//! A stand-in for the three model APIs, on loopback.
//!
//! It refuses what a real provider would refuse, and shares no code with the client that it
//! checks. It runs on threads of its own, so it serves blocking and async tests alike.
//!
//! ```
//! use outboard_testkit::provider::{Answer, Api, Provider};
//!
//! let provider = Provider::queue([
//!     Answer::call("Bash", serde_json::json!({ "command": "ls" })),
//!     Answer::text("Done."),
//! ]);
//! let mut command = std::process::Command::new("outboard");
//! command.envs(provider.env(Api::Messages)).args(["run", "--model", Api::Messages.model()]);
//! // After running it:
//! provider.assert_all_valid();
//! ```

mod answer;
mod computer;
mod events;
mod http;
mod received;
mod validate;

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

pub use answer::{Answer, Fault, Stop, Usage};
pub use received::{Item, Received};

/// The key that the stand-in expects.
pub const KEY: &str = "sk-stand-in-4f9a1c7e2b";
/// How long anything waits before it takes the test for stuck.
const PATIENCE: Duration = Duration::from_secs(120);
/// How far back from a cache mark Anthropic looks for an earlier entry, in blocks.
const CACHE_LOOK_BACK: usize = 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Api {
    Messages,
    Responses,
    Chat,
}

impl Api {
    pub const ALL: [Api; 3] = [Api::Messages, Api::Responses, Api::Chat];

    /// A model name to use with [`Provider::env`].
    pub fn model(self) -> &'static str {
        match self {
            Api::Messages => "anthropic/claude-sonnet-5-6",
            Api::Responses => "openai/gpt-6-sol",
            Api::Chat => "openai/local-model",
        }
    }
}

/// Stops listening when dropped.
pub struct Provider {
    address: SocketAddr,
    shared: Arc<Shared>,
    listener: Option<JoinHandle<()>>,
}

struct Shared {
    fallback: Box<dyn Fn(&Received) -> Answer + Send + Sync>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Answer>,
    requests: Vec<Received>,
    cache: HashSet<u64>,
    pages: HashMap<String, String>,
    keyless: bool,
    context_limit: Option<u64>,
    marker: Option<String>,
    stopped: bool,
}

impl Provider {
    /// Gives these answers in order. A request that is refused uses none of them up.
    pub fn queue(answers: impl IntoIterator<Item = Answer>) -> Provider {
        let provider = Provider::answering(|_| Answer::error(418, "no answer is left to give"));
        provider.shared.state().queue.extend(answers);
        provider
    }

    /// Asks `answer` about each valid request. It may block, and run on several threads at once.
    pub fn answering(answer: impl Fn(&Received) -> Answer + Send + Sync + 'static) -> Provider {
        let socket = TcpListener::bind("127.0.0.1:0").expect("a free port on loopback");
        let address = socket.local_addr().expect("a bound address");
        let shared = Arc::new(Shared {
            fallback: Box::new(answer),
            state: Mutex::default(),
            changed: Condvar::new(),
        });
        let serving = shared.clone();
        let listener = thread::spawn(move || {
            for connection in socket.incoming().take_while(|_| !serving.state().stopped).flatten() {
                let serving = serving.clone();
                // An I/O error only means that the client has left.
                thread::spawn(move || serving.serve(connection));
            }
        });
        Provider { address, shared, listener: Some(listener) }
    }

    /// Takes requests with any key or none, as a local server does.
    pub fn keyless(self) -> Provider {
        self.shared.state().keyless = true;
        self
    }

    /// Answers a request of more [`Received::tokens`] with its API's overflow error.
    pub fn with_context_limit(self, tokens: u64) -> Provider {
        self.shared.state().context_limit = Some(tokens);
        self
    }

    /// Answers 400 to a request whose tool results or user texts hold `marker`.
    pub fn refusing(self, marker: &str) -> Provider {
        self.shared.state().marker = Some(marker.to_owned());
        self
    }

    /// Answers `path`, which is none of the three routes, with `body`.
    pub fn with_page(self, path: &str, body: &str) -> Provider {
        self.shared.state().pages.insert(path.to_owned(), body.to_owned());
        self
    }

    /// Queues one more answer. Queued answers come before those of a closure.
    pub fn push(&self, answer: Answer) {
        self.shared.state().queue.push_back(answer);
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The variables that send [`Api::model`] here.
    pub fn env(&self, api: Api) -> Vec<(&'static str, String)> {
        let (url, key) = match api {
            Api::Messages => ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"),
            Api::Responses | Api::Chat => ("OPENAI_BASE_URL", "OPENAI_API_KEY"),
        };
        let mut env = vec![(url, self.url()), (key, KEY.to_owned())];
        if api == Api::Responses {
            env.push(("OUTBOARD_OPENAI_API", "responses".to_owned()));
        }
        env
    }

    /// Every request so far to one of the three routes, the refused ones too.
    pub fn requests(&self) -> Vec<Received> {
        self.shared.state().requests.clone()
    }

    pub fn request_count(&self) -> usize {
        self.shared.state().requests.len()
    }

    /// For a long test, between conversations: call ids begin again.
    pub fn forget_requests(&self) {
        self.shared.state().requests.clear();
    }

    /// Blocks until `count` requests have arrived.
    pub fn wait_for_requests(&self, count: usize) {
        let too_few = |state: &mut State| state.requests.len() < count;
        let waited = self.shared.changed.wait_timeout_while(self.shared.state(), PATIENCE, too_few);
        assert!(waited.is_ok_and(|(_, wait)| !wait.timed_out()), "request {count} never came");
    }

    /// Panics if any request was malformed.
    #[track_caller]
    pub fn assert_all_valid(&self) {
        for (number, request) in self.requests().iter().enumerate() {
            if let Some(violation) = &request.violation {
                panic!("request {number} is invalid: {violation}\n{:#}", request.body);
            }
        }
    }
}

impl Drop for Provider {
    fn drop(&mut self) {
        self.shared.state().stopped = true;
        self.shared.changed.notify_all();
        // One more connection wakes the listener, which then sees the flag.
        if let (Ok(_), Some(listener)) = (TcpStream::connect(self.address), self.listener.take()) {
            let _ = listener.join();
        }
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn serve(&self, mut connection: TcpStream) -> io::Result<()> {
        connection.set_read_timeout(Some(PATIENCE))?;
        connection.set_nodelay(true)?;
        let request = http::read(&connection)?;
        if let Some(page) = self.state().pages.get(&request.target) {
            return http::respond(&mut connection, 200, &[], page);
        }
        let Some(mut request) = Received::new(request) else {
            return http::respond(&mut connection, 404, &[], "404 page not found");
        };
        let (number, answer) = {
            let mut state = self.state();
            let answer = state.refusal(&request).or_else(|| {
                request.cached_items = state.use_cache(&request);
                state.queue.pop_front()
            });
            state.requests.push(request.clone());
            (state.requests.len(), answer)
        };
        self.changed.notify_all();
        let answer = answer.unwrap_or_else(|| (self.fallback)(&request));

        if let Some((status, body)) = answer.whole_response(request.api) {
            return http::respond(&mut connection, status, &answer.headers, &body);
        }
        http::stream(&mut connection, &events::render(&answer, &request, number))?;
        match answer.fault {
            Some(Fault::BreakOff) => Ok(()),
            Some(Fault::Hang) => {
                drop(self.changed.wait_timeout_while(self.state(), PATIENCE, |s| !s.stopped));
                Ok(())
            }
            _ => http::end_stream(&mut connection),
        }
    }
}

impl State {
    fn refusal(&self, request: &Received) -> Option<Answer> {
        if !self.keyless && request.key() != Some(KEY) {
            // Some servers do repeat the key.
            let message = format!("Incorrect API key provided: {}", request.key().unwrap_or(""));
            return Some(Answer::error(401, &message));
        }
        if let Some(violation) = &request.violation {
            return Some(Answer::error(400, violation));
        }
        if let Some(limit) = self.context_limit.filter(|limit| request.tokens > *limit) {
            return Some(Answer::overflow(request.api, request.tokens, limit));
        }
        let marker = self.marker.as_deref()?;
        let marked = request.items.iter().any(|item| match item {
            Item::User(text) | Item::Result { text, .. } => text.contains(marker),
            _ => false,
        });
        marked.then(|| Answer::error(400, "Could not process a content block"))
    }

    /// How many items the request's marks find cached. Each mark then writes its own entry.
    fn use_cache(&mut self, request: &Received) -> usize {
        let reach = |&mark: &usize| mark.saturating_sub(CACHE_LOOK_BACK - 1)..=mark;
        let looked_at = request.marks.iter().flat_map(reach);
        let found = looked_at.filter(|&at| self.cache.contains(&request.prefixes[at])).max();
        self.cache.extend(request.marks.iter().map(|&mark| request.prefixes[mark]));
        found.unwrap_or(0)
    }
}
