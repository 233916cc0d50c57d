//! A session's tools as an MCP server on stdin and stdout. Its owner answers the calls.

use outboard_core::conversation::{CallResult, Part, ToolSpec};
use outboard_core::function::Effect;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::identity;
use crate::explain;

pub struct Request {
    pub name: String,
    pub input: Value,
    /// Fires when the client gives the call up.
    pub cancelled: CancellationToken,
    pub reply: oneshot::Sender<CallResult>,
}

struct Handler {
    instructions: String,
    tools: Vec<Tool>,
    requests: mpsc::Sender<Request>,
}

/// Returns when the client has gone.
pub async fn serve(
    instructions: String,
    tools: Vec<(ToolSpec, Effect)>,
    requests: mpsc::Sender<Request>,
) -> Result<(), String> {
    let tool = |(spec, effect): (ToolSpec, Effect)| {
        let schema = spec.input_schema.as_object().cloned().unwrap_or_default();
        let hints = ToolAnnotations::new().read_only(effect == Effect::Reads);
        Tool::new(spec.name, spec.description, schema)
            .with_annotations(hints.idempotent(effect != Effect::Effects))
    };
    let handler = Handler { instructions, tools: tools.into_iter().map(tool).collect(), requests };
    match handler.serve((tokio::io::stdin(), tokio::io::stdout())).await {
        Ok(running) => running.waiting().await.map(drop).map_err(|error| explain(&error)),
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(error) => Err(explain(&error)),
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(identity())
            .with_instructions(self.instructions.clone())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.tools.clone()))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (name, input) = (call.name.into_owned(), call.arguments.unwrap_or_default().into());
        let (reply, result) = oneshot::channel();
        // Should the session be over, the request is dropped, and its reply with it.
        _ = self.requests.send(Request { name, input, cancelled: context.ct, reply }).await;
        let over = |_| ErrorData::internal_error("the session has ended", None);
        let CallResult { content, is_error, denial, .. } = result.await.map_err(over)?;
        let block = |part| match part {
            Part::Text { text } => ContentBlock::text(text),
            Part::Image { media_type, base64 } => ContentBlock::image(base64, media_type),
        };
        let mut result = CallToolResult::success(content.into_iter().map(block).collect());
        result.is_error = Some(is_error);
        result.structured_content = denial.map(|denial| json!({ "denial": denial }));
        Ok(result.into())
    }
}
