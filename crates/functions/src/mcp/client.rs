//! One MCP server as a source. It connects when it is needed, and again after a death or a hang.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use outboard_core::function::Contract;
use outboard_core::text::headline;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, ClientCapabilities, ClientConfig, ClientRequest,
    ErrorCode, ProtocolVersion,
};
use rmcp::service::{ClientInitializeError, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClientTransportConfig, StreamableHttpError,
};
use rmcp::{RoleClient, ServiceError, ServiceExt};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{LastWords, Launch, Program, identity, silence, tools};
use crate::{Answer, Failure, Source, Web, explain, must_be_as_pinned};

const MAX_PAGES: usize = 1_000;
/// How long a server that left a call unanswered has to show that it is alive.
const PING_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a program that closed its stdout has to exit, so that its last words are known.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

pub enum Transport {
    Stdio(Box<dyn Launch>),
    Http(Web),
}

#[derive(Debug, Clone, Copy)]
pub struct Timeouts {
    /// From the launch to the list of tools.
    pub start: Duration,
    pub call: Duration,
}

pub struct Client {
    name: String,
    transport: Transport,
    timeouts: Timeouts,
    link: Mutex<Link>,
}

#[derive(Default)]
enum Link {
    #[default]
    None,
    Open(Arc<Connection>),
    /// When the last start failed, and why.
    Failed(Instant, String),
}

struct Connection {
    service: RunningService<RoleClient, ClientConfig>,
    contracts: HashMap<String, Contract>,
    process: Option<Process>,
    /// Fires when a call ends with no answer. The server is then asked whether it still lives.
    doubt: std::sync::Mutex<CancellationToken>,
}

/// Dropping it stops the program.
struct Process {
    last_words: LastWords,
    ended: CancellationToken,
    _stop: DropGuard,
}

impl Client {
    pub fn new(name: &str, transport: Transport, timeouts: Timeouts) -> Client {
        Client { name: name.to_owned(), transport, timeouts, link: Mutex::default() }
    }

    async fn connection(&self) -> Result<Arc<Connection>, String> {
        let asked = Instant::now();
        let mut link = self.link.lock().await;
        match &*link {
            Link::Open(connection) if connection.is_alive().await => {
                return Ok(Arc::clone(connection));
            }
            // Gathered calls share one attempt, or they would wait for one each.
            Link::Failed(at, cause) if *at >= asked => return Err(cause.clone()),
            // Calls that are still under way keep the old connection until they end.
            _ => *link = Link::None,
        }
        let connected = self.connect().await.map(Arc::new);
        *link = match &connected {
            Ok(connection) => Link::Open(Arc::clone(connection)),
            Err(cause) => Link::Failed(Instant::now(), cause.clone()),
        };
        connected
    }

    async fn connect(&self) -> Result<Connection, String> {
        let hello = ClientConfig::new(ClientCapabilities::default(), identity())
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
        let mut process = None;
        let starting = async {
            let service = match &self.transport {
                Transport::Stdio(launch) => {
                    let Program { stdin, stdout, last_words, stop, ended } =
                        launch.launch().await?;
                    process = Some(Process { last_words, ended, _stop: stop.drop_guard() });
                    hello.serve((stdout, stdin)).await
                }
                Transport::Http(web) => {
                    let config = StreamableHttpClientTransportConfig::with_uri(web.url.as_str());
                    let client = web.client.clone();
                    hello.serve(StreamableHttpClientTransport::with_client(client, config)).await
                }
            };
            let service = service.map_err(|error| self.without_url(&refused_greeting(error)))?;
            let tools = match service.list_all_tools_with_max_pages(MAX_PAGES).await {
                Ok(listed) => listed.items,
                // It has only prompts or resources.
                Err(ServiceError::McpError(it)) if it.code == ErrorCode::METHOD_NOT_FOUND => vec![],
                Err(error) => return Err(self.without_url(&explain(&error))),
            };
            Ok((service, tools))
        };
        let started = timeout(self.timeouts.start, starting).await;
        let overdue = || format!("{} of its start (start_timeout)", silence(self.timeouts.start));
        let (service, tools) = match started.unwrap_or_else(|_| Err(overdue())) {
            Ok(started) => started,
            Err(cause) => return Err(with_last_words(cause, process.as_ref()).await),
        };
        let contracts = tools.into_iter().map(|tool| tools::contract(&self.name, tool));
        let contracts = contracts.map(|contract| (contract.name.clone(), contract)).collect();
        Ok(Connection { service, contracts, process, doubt: Default::default() })
    }

    /// The address may hold a credential.
    fn without_url(&self, text: &str) -> String {
        match &self.transport {
            Transport::Http(web) => {
                text.replace(web.url.as_str(), &web.url.origin().ascii_serialization())
            }
            Transport::Stdio(_) => text.to_owned(),
        }
    }
}

fn refused_greeting(error: ClientInitializeError) -> String {
    match error {
        _ if error.is_authorization_required() => {
            "it wants credentials; give them under `headers`".to_owned()
        }
        ClientInitializeError::ConnectionClosed(_) => "it ended before it answered".to_owned(),
        ClientInitializeError::TransportError { error, .. } => explain(&*error.error),
        error => explain(&error),
    }
}

async fn with_last_words(cause: String, process: Option<&Process>) -> String {
    let Some(process) = process else { return cause };
    _ = timeout(EXIT_TIMEOUT, process.ended.cancelled()).await;
    match process.last_words.text() {
        words if words.is_empty() => cause,
        words => format!("{cause}: {words}"),
    }
}

impl Connection {
    fn doubt(&self) -> std::sync::MutexGuard<'_, CancellationToken> {
        self.doubt.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    async fn is_alive(&self) -> bool {
        let has_ended = self.process.as_ref().is_some_and(|it| it.ended.is_cancelled());
        if has_ended || self.service.is_transport_closed() {
            return false;
        }
        if !self.doubt().is_cancelled() {
            return true;
        }
        // A slow call is no reason to lose the server's state, but a stuck server is.
        let ping = self.service.send_request(ClientRequest::PingRequest(Default::default()));
        let answer = timeout(PING_TIMEOUT, ping).await;
        let is_alive = matches!(answer, Ok(Ok(_) | Err(ServiceError::McpError(_))));
        if is_alive {
            *self.doubt() = CancellationToken::new();
        }
        is_alive
    }
}

#[async_trait]
impl Source for Client {
    async fn contracts(&self) -> Result<Vec<Contract>, String> {
        let mut all: Vec<_> = self.connection().await?.contracts.values().cloned().collect();
        all.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(all)
    }

    async fn call(&self, contract: &Contract, arguments: Value) -> Result<Answer, Failure> {
        let unavailable = |cause| Failure::NotSent(format!("its server is not available: {cause}"));
        let connection = self.connection().await.map_err(unavailable)?;
        must_be_as_pinned(contract, connection.contracts.get(&contract.name))?;
        let arguments =
            if let Value::Object(fields) = arguments { fields } else { Default::default() };
        let request = CallToolRequestParams::new(contract.name.clone()).with_arguments(arguments);

        let unanswered = connection.doubt().clone().drop_guard();
        let calling = connection.service.peer().call_tool_once(request);
        let cause = match timeout(self.timeouts.call, calling).await {
            Ok(Ok(CallToolResponse::Complete(result))) => {
                unanswered.disarm();
                return tools::answer(contract, result);
            }
            // An internal error may come at any point of the work, or from the transport.
            Ok(Err(ServiceError::McpError(error))) if error.code != ErrorCode::INTERNAL_ERROR => {
                unanswered.disarm();
                return Err(Failure::Reported(error.message.into_owned()));
            }
            Ok(Ok(_)) => "the server wants a dialogue or a task, which Outboard lacks".to_owned(),
            Ok(Err(ServiceError::ResponseTooLarge { .. })) => {
                "the answer is over 16 MiB".to_owned()
            }
            // The HTTP transport ends the same way for both.
            Ok(Err(ServiceError::TransportClosed)) if connection.process.is_none() => {
                "the connection ended, or the answer is over 16 MiB".to_owned()
            }
            Ok(Err(ServiceError::TransportClosed)) => {
                with_last_words("the server ended".to_owned(), connection.process.as_ref()).await
            }
            Ok(Err(ServiceError::UnexpectedResponse)) => {
                "the server's answer is not a tool's result".to_owned()
            }
            Ok(Err(ServiceError::McpError(error))) => {
                format!("the server failed: {}", headline(&error.message, 2_000))
            }
            Ok(Err(ServiceError::TransportSend(error))) => {
                let cause = self.without_url(&explain(&*error.error));
                match error.error.downcast_ref::<StreamableHttpError<reqwest::Error>>() {
                    Some(StreamableHttpError::Client(it)) if it.is_connect() => {
                        return Err(unavailable(cause));
                    }
                    _ => cause,
                }
            }
            Ok(Err(error)) => self.without_url(&explain(&error)),
            Err(_) => silence(self.timeouts.call),
        };
        Err(Failure::CutShort(cause))
    }

    async fn close(&self) {
        let Link::Open(connection) = std::mem::take(&mut *self.link.lock().await) else { return };
        let Some(Connection { mut service, process, .. }) = Arc::into_inner(connection) else {
            return;
        };
        _ = service.close_with_timeout(EXIT_TIMEOUT).await;
        if let Some(ended) = process.map(|process| process.ended) {
            ended.cancelled().await;
        }
    }
}
