//! Every refusal, and the envelope in which clients get it.

use axum::http::StatusCode;
use outboard_runtime::hosted::StoreError;
use serde_json::{Value, json};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone)]
pub struct Error {
    pub(crate) status: StatusCode,
    kind: &'static str,
    code: Option<&'static str>,
    pub message: String,
}

const MOVED: &str = "changed_meanwhile";

impl Error {
    fn new(status: StatusCode, kind: &'static str, message: impl Into<String>) -> Error {
        Error { status, kind, code: None, message: message.into() }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Error {
        Error::new(StatusCode::BAD_REQUEST, "invalid_request_error", message)
    }

    /// A part of the Managed Agents API, or of E2B's, that Outboard does not have.
    pub(crate) fn unserved(what: impl std::fmt::Display) -> Error {
        Error::invalid(format!("Outboard does not serve {what}")).coded("not_served")
    }

    pub(crate) fn unauthenticated(message: impl Into<String>) -> Error {
        Error::new(StatusCode::UNAUTHORIZED, "authentication_error", message)
    }

    pub(crate) fn forbidden(message: impl Into<String>) -> Error {
        Error::new(StatusCode::FORBIDDEN, "permission_error", message)
    }

    /// The same words whether it does not exist or is someone else's.
    pub(crate) fn missing(what: &str, id: &str) -> Error {
        let id = outboard_core::text::headline(id, 100);
        Error::new(StatusCode::NOT_FOUND, "not_found_error", format!("there is no {what} {id}"))
    }

    pub(crate) fn conflict(message: impl Into<String>) -> Error {
        Error::invalid(message).with_status(StatusCode::CONFLICT)
    }

    pub(crate) fn too_large(message: impl Into<String>) -> Error {
        Error::new(StatusCode::PAYLOAD_TOO_LARGE, "request_too_large", message)
    }

    pub(crate) fn busy(message: impl Into<String>) -> Error {
        Error::new(StatusCode::TOO_MANY_REQUESTS, "rate_limit_error", message)
    }

    pub(crate) fn over_quota(message: impl Into<String>) -> Error {
        Error::new(StatusCode::PAYMENT_REQUIRED, "billing_error", message)
    }

    pub(crate) fn internal(message: impl ToString) -> Error {
        Error::new(StatusCode::INTERNAL_SERVER_ERROR, "api_error", message.to_string())
    }

    /// For a while, and by no fault of the request's.
    pub(crate) fn unavailable(message: impl Into<String>) -> Error {
        Error::new(StatusCode::SERVICE_UNAVAILABLE, "api_error", message)
    }

    pub(crate) fn coded(self, code: &'static str) -> Error {
        Error { code: Some(code), ..self }
    }

    pub(crate) fn typed(self, kind: &'static str) -> Error {
        Error { kind, ..self }
    }

    pub(crate) fn with_status(self, status: StatusCode) -> Error {
        Error { status, ..self }
    }

    /// Nothing was written, and the same work on fresh records may succeed.
    pub(crate) fn has_lost_a_race(&self) -> bool {
        self.code == Some(MOVED)
    }

    /// Whether the caller must change what they asked for.
    pub fn is_usage(&self) -> bool {
        self.status.is_client_error()
    }

    /// The request is sound, but the state of things does not allow it.
    pub fn is_conflict(&self) -> bool {
        self.status == StatusCode::CONFLICT
    }

    pub(crate) fn may_pass(&self) -> bool {
        !self.is_usage() || self.status == StatusCode::TOO_MANY_REQUESTS || self.has_lost_a_race()
    }

    /// The server's own failures name its files and addresses, so only the operator reads those.
    pub(crate) fn envelope(&self, request: &str) -> Value {
        let hidden = "the server failed; its operator finds the cause under this request's id";
        let message =
            if self.status == StatusCode::INTERNAL_SERVER_ERROR { hidden } else { &self.message };
        let mut error = json!({ "type": self.kind, "message": message });
        if let Some(code) = self.code {
            error["details"] = json!({ "error_code": code });
        }
        json!({ "type": "error", "error": error, "request_id": request })
    }

    /// The same, with the fields that E2B's SDKs read.
    pub(crate) fn envelope_for_e2b(&self, request: &str) -> Value {
        let mut envelope = self.envelope(request);
        envelope["code"] = self.status.as_u16().into();
        envelope["message"] = envelope["error"]["message"].clone();
        if let Some(code) = self.code {
            envelope["error_code"] = code.into();
        }
        envelope
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Error {
        match error {
            StoreError::RecordMoved | StoreError::MemoryMoved => {
                Error::conflict(error.to_string()).coded(MOVED)
            }
            StoreError::Owned { .. } => {
                Error::conflict("the session is in use; try again").coded(MOVED)
            }
            StoreError::LeaseEnded => Error::unavailable(error.to_string()),
            StoreError::NotFound(id) => Error::missing("session", &id),
            StoreError::BadAddress(_) => Error::invalid(error.to_string()),
            other => Error::internal(other),
        }
    }
}

impl From<outboard_runtime::Error> for Error {
    fn from(error: outboard_runtime::Error) -> Error {
        match error {
            outboard_runtime::Error::Store(error) => error.into(),
            error if error.is_usage() => Error::invalid(error.to_string()),
            error => Error::internal(error),
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Error {
        Error::internal(format!("a stored record cannot be read: {error}"))
    }
}
