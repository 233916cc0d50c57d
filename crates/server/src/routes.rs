//! Every route, once. The router, the checks before a handler, the OpenAPI document and through
//! that the tests of authorization all come from this table.

use futures_util::future::BoxFuture;
use outboard_protocol::{self as protocol, Page as List};
use schemars::{Schema, SchemaGenerator};

use crate::agents::{
    definitions, environments, events, files, listing, memories, resources, sessions, skills,
    stream, vaults, versions,
};
use crate::call::{Call, Reply};
use crate::native;
use crate::objects::{self, Kind};
use crate::sandboxes;
use crate::team::{keys, organizations, secrets, shapes, sign_in, users};
use crate::{Result, attach, openapi, telemetry};

/// Who may call a route.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Need {
    /// With no key.
    Anyone,
    /// Any key, whatever its scopes.
    Key,
    Viewer,
    Member,
    /// A member who made the first record of the path, or an admin.
    Owner,
    Admin,
    /// An admin of the first organisation.
    Operator,
}

#[derive(Clone, Copy)]
pub enum Takes {
    Nothing,
    Json(fn(&mut SchemaGenerator) -> Schema),
    Upload,
    /// The body as it is, up to the limit of an upload.
    Bytes,
}

#[derive(Clone, Copy)]
pub enum Gives {
    /// An object of the Managed Agents API, whose SDKs have its schema.
    Object,
    Json(fn(&mut SchemaGenerator) -> Schema),
    Media(&'static str),
}

pub struct Route {
    pub method: &'static str,
    pub path: &'static str,
    /// What a key's scopes name.
    pub area: &'static str,
    pub need: Need,
    /// It needs the node that has the path's session, and is forwarded there.
    pub is_at_home: bool,
    /// Any other parameter of the query is refused, unless one is `*`.
    pub query: &'static [&'static [&'static str]],
    pub takes: Takes,
    /// Its body may be as large as an upload.
    pub is_large: bool,
    pub gives: Gives,
    pub summary: &'static str,
    pub handler: for<'a> fn(&'a Call) -> BoxFuture<'a, Result<Reply>>,
}

impl Route {
    pub fn parameters(&self) -> impl Iterator<Item = &'static str> {
        self.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'))
    }

    pub fn query_names(&self) -> impl Iterator<Item = &'static str> {
        self.query.iter().flat_map(|group| group.iter().copied())
    }

    pub fn writes(&self) -> bool {
        self.method != "GET"
    }
}

macro_rules! routes {
    (@takes) => { Takes::Nothing };
    (@takes upload) => { Takes::Upload };
    (@takes bytes) => { Takes::Bytes };
    (@takes large $body:ty) => { routes!(@takes $body) };
    (@takes $body:ty) => { Takes::Json(SchemaGenerator::subschema_for::<$body>) };
    (@large upload) => { true };
    (@large bytes) => { true };
    (@large large $body:ty) => { true };
    (@large $($body:tt)*) => { false };
    (@home) => { false };
    (@home at_home) => { true };
    (@gives) => { Gives::Object };
    (@gives media $media:literal) => { Gives::Media($media) };
    (@gives json $answer:ty) => { Gives::Json(SchemaGenerator::subschema_for::<$answer>) };
    ($($area:literal { $(
        $(#[doc = $summary:literal])*
        $method:ident $path:literal $([$($query:expr),*])? $(($($body:tt)*))? $need:ident $($home:ident)?
            => $handler:path $([$kind:ident])? $(as $answer:ty)? $(: $media:literal)?;
    )* })*) => {
        pub static AREAS: &[&str] = &[$($area),*];
        pub static ROUTES: &[Route] = &[$($(Route {
            method: stringify!($method),
            path: $path,
            area: $area,
            need: Need::$need,
            is_at_home: routes!(@home $($home)?),
            query: &[$($($query),*)?],
            takes: routes!(@takes $($($body)*)?),
            is_large: routes!(@large $($($body)*)?),
            gives: routes!(@gives $(json $answer)? $(media $media)?),
            summary: concat!($($summary),*),
            handler: |call| Box::pin(async move { $handler(call $(, Kind::$kind)?).await.map(Reply::from) }),
        }),*),*];
    };
}

const PAGE: &[&str] = &["limit", "page"];
const ARCHIVED: &[&str] = &["include_archived"];
const PERIOD: &[&str] = &["created_at[gt]", "created_at[gte]", "created_at[lt]", "created_at[lte]"];
const VIEW: &[&str] = &["view"];

routes! {
    "agents" {
        POST "/v1/agents" (definitions::Fields) Member => definitions::create;
        GET "/v1/agents" [PAGE, ARCHIVED, PERIOD] Viewer => objects::list[Agent];
        GET "/v1/agents/{agent_id}" [&["version"]] Viewer => definitions::get;
        POST "/v1/agents/{agent_id}" (definitions::Fields) Owner => definitions::update;
        POST "/v1/agents/{agent_id}/archive" Owner => objects::archive;
        GET "/v1/agents/{agent_id}/versions" [PAGE] Viewer => objects::list[AgentVersion];
    }
    "environments" {
        POST "/v1/environments" (environments::Fields) Member => environments::create;
        GET "/v1/environments" [PAGE, ARCHIVED] Viewer => objects::list[Environment];
        GET "/v1/environments/{environment_id}" Viewer => objects::get;
        POST "/v1/environments/{environment_id}" (environments::Fields) Owner => environments::update;
        DELETE "/v1/environments/{environment_id}" Owner => objects::delete[Environment];
        POST "/v1/environments/{environment_id}/archive" Owner => objects::archive;
    }
    "sessions" {
        POST "/v1/sessions" (sessions::NewSession) Member => sessions::create;
        GET "/v1/sessions" [PAGE, ARCHIVED, PERIOD, listing::FILTERS] Viewer => listing::list;
        GET "/v1/sessions/{session_id}" Viewer => listing::get;
        POST "/v1/sessions/{session_id}" (sessions::SessionUpdate) Owner => sessions::update;
        DELETE "/v1/sessions/{session_id}" Owner at_home => sessions::delete;
        POST "/v1/sessions/{session_id}/archive" Owner at_home => sessions::archive;
        POST "/v1/sessions/{session_id}/events" (events::Sent) Member => events::send;
        GET "/v1/sessions/{session_id}/events" [PAGE, PERIOD, &["order", "types[]"]] Viewer => events::list;
        GET "/v1/sessions/{session_id}/events/stream" [&["event_deltas[]"]] Viewer at_home => stream::open: "text/event-stream";
        POST "/v1/sessions/{session_id}/resources" (resources::Resource) Owner => resources::add;
        GET "/v1/sessions/{session_id}/resources" [PAGE] Viewer => resources::list;
        GET "/v1/sessions/{session_id}/resources/{resource_id}" Viewer => resources::get;
        POST "/v1/sessions/{session_id}/resources/{resource_id}" (resources::Token) Owner => resources::update;
        DELETE "/v1/sessions/{session_id}/resources/{resource_id}" Owner => resources::delete;
        /// Shares a session, or makes it private again. Members can then direct it, on its owner's quota, unless it has vaults or tokens.
        POST "/v1/outboard/sessions/{session_id}/sharing" (native::sessions::Sharing) Owner => native::sessions::share as serde_json::Value;
        /// Uploads blobs for a new session. Each follows its length, as four bytes with the lowest first.
        POST "/v1/outboard/uploads" (bytes) Member => native::uploads::add as protocol::sessions::Upload;
        /// Begins a session with an uploaded directory.
        POST "/v1/outboard/sessions" (protocol::sessions::NewProjectSession) Member => native::uploads::begin as protocol::sessions::Begun;
        /// Begins a session with its first message, in an empty workspace or on a clone.
        POST "/v1/outboard/tasks" (protocol::console::Task) Member => native::tasks::begin as protocol::sessions::Session;
        /// Lists sessions, newest first, or those whose ids begin with `prefix`. A page of a search may be short.
        GET "/v1/outboard/sessions" [PAGE, native::sessions::FILTERS, native::SEARCH] Viewer => native::sessions::list as List<protocol::sessions::Session>;
        /// Gives a session with its latest event.
        GET "/v1/outboard/sessions/{session_id}/head" [&["known"]] Viewer => native::sessions::head as protocol::sessions::Head;
        /// Queues a message, an answer, an interrupt, a resume, a call, or the client's functions.
        POST "/v1/outboard/sessions/{session_id}/input" (protocol::sessions::Input) Member => native::sessions::send as protocol::sessions::Queued;
        /// Lists the events that led to the session's present; with `abandoned`, also what rewinds left behind.
        GET "/v1/outboard/sessions/{session_id}/log" [PAGE, &["agent", "abandoned"]] Viewer => native::log::list as List<outboard_core::history::Entry>;
        /// Streams the session's own events, from the first, or from the one after `Last-Event-ID` or `after`.
        GET "/v1/outboard/sessions/{session_id}/log/stream" [&["after"]] Viewer at_home => native::log::follow: "text/event-stream";
        /// Gives a part of the session's past: the newest, the one beside a position, or the one around a step or an event.
        GET "/v1/outboard/sessions/{session_id}/timeline" [&["limit", "agent"], native::timeline::SELECTORS] Viewer => native::timeline::page as protocol::console::Timeline;
        /// Lists the sessions that share a beginning with this one, and itself.
        GET "/v1/outboard/sessions/{session_id}/forks" Viewer => native::forks::list as List<protocol::console::Relative>;
        /// A WebSocket to a shell in the sandbox, for a key that may write. Without the handshake, it only checks.
        GET "/v1/outboard/sessions/{session_id}/terminal" [attach::terminal::SIZE] Member at_home => attach::terminal::open as serde_json::Value;
        /// The same to the desktop, which speaks RFB. `control=true` passes keys and the pointer, and is for members.
        GET "/v1/outboard/sessions/{session_id}/desktop" [&["control"]] Viewer at_home => attach::desktop::open as serde_json::Value;
        /// Makes a new session, the caller's own, from a past step.
        POST "/v1/outboard/sessions/{session_id}/fork" (protocol::sessions::Fork) Member => native::sessions::fork as protocol::sessions::Session;
        /// Takes the conversation and the files back to a step.
        POST "/v1/outboard/sessions/{session_id}/rewind" (protocol::sessions::Rewind) Owner at_home => native::sessions::rewind as protocol::sessions::Rewound;
        /// Lists the files that differ between two steps. With `against`, the first is of that session.
        GET "/v1/outboard/sessions/{session_id}/changes" [native::files::SPAN] Viewer => native::files::changes as protocol::sessions::Changes;
        /// Gives the same as a patch that `git apply` takes. One of more than `max_bytes` is refused.
        GET "/v1/outboard/sessions/{session_id}/patch" [native::files::SPAN, native::files::SIZE] Viewer => native::files::patch: "application/octet-stream";
        /// Lists a directory of the sandbox as it was at a step.
        GET "/v1/outboard/sessions/{session_id}/files" [PAGE, native::files::PLACE] Viewer => native::files::list as List<protocol::sessions::DirectoryEntry>;
        /// Gives a file as it was at a step.
        GET "/v1/outboard/sessions/{session_id}/files/content" [native::files::PLACE] Viewer => native::files::content: "application/octet-stream";
        /// Gives the session as one file that `outboard replay` takes.
        GET "/v1/outboard/sessions/{session_id}/export" Viewer => native::files::export: "application/octet-stream";
        /// Gives the hashes, 32 bytes each, that an upload with this session as its base may leave out.
        GET "/v1/outboard/sessions/{session_id}/manifest" Viewer => native::blobs::manifest: "application/octet-stream";
        /// Gives blobs of the session's checkpoints, in the form of an upload.
        GET "/v1/outboard/sessions/{session_id}/blobs" [&["hash"]] Viewer => native::blobs::read: "application/octet-stream";
        /// Lists the calls that wait for a person, in all the sessions that the caller may see.
        GET "/v1/outboard/approvals" [PAGE] Viewer => native::sessions::approvals as List<protocol::sessions::Waiting>;
        /// Lists calls, decisions, approvals and connections, oldest first unless `order` is `desc`. Only an admin gets everybody's.
        GET "/v1/outboard/audit" [PAGE, native::audit::FILTERS] Viewer => native::audit::list as List<outboard_core::audit::Line>;
        /// Sums tokens, cost and sandbox time by day and person. Only an admin gets everybody's.
        GET "/v1/outboard/usage" [native::usage::PERIOD] Viewer => native::usage::report as protocol::console::UsageReport;
        /// Checks the log's chains of hashes.
        POST "/v1/outboard/audit/verify" (protocol::sessions::Verify) Admin => native::audit::verify as protocol::sessions::Verification;
        /// Says which of these settings would have no effect, since a session can only narrow the policy.
        POST "/v1/outboard/policy/trial" (protocol::sessions::Trial) Member => native::uploads::try_settings as protocol::sessions::Tried;
        /// Gives the policy for a session on the caller's own machine.
        GET "/v1/outboard/laptop" Viewer => native::laptop::policy as protocol::laptop::Policy;
    }
    "sandboxes" {
        POST "/v2/sandboxes" (sandboxes::create::NewSandbox) Member => sandboxes::create::create;
        POST "/sandboxes" (sandboxes::create::NewSandbox) Member => sandboxes::create::create;
        GET "/v2/sandboxes" [sandboxes::listing::PAGE, sandboxes::listing::FILTERS] Viewer => sandboxes::listing::list;
        GET "/sandboxes" [&["metadata"]] Viewer => sandboxes::listing::list_running;
        GET "/sandboxes/{sandbox_id}" Viewer at_home => sandboxes::listing::get;
        DELETE "/sandboxes/{sandbox_id}" Owner at_home => sandboxes::control::kill;
        GET "/sandboxes/{sandbox_id}/metrics" [&["start", "end"]] Viewer at_home => sandboxes::metrics::list;
        POST "/v2/sandboxes/{sandbox_id}/connect" (sandboxes::control::Connect) Owner at_home => sandboxes::control::connect;
        POST "/sandboxes/{sandbox_id}/connect" (sandboxes::control::Connect) Owner at_home => sandboxes::control::connect;
        POST "/sandboxes/{sandbox_id}/timeout" (sandboxes::control::Timeout) Owner at_home => sandboxes::control::set_timeout;
        PUT "/sandboxes/{sandbox_id}/paused-retention" (sandboxes::control::Retention) Owner at_home => sandboxes::control::set_retention;
        POST "/sandboxes/{sandbox_id}/fork" (sandboxes::copies::Fork) Owner at_home => sandboxes::copies::fork;
        POST "/sandboxes/{sandbox_id}/snapshots" (sandboxes::snapshots::NewSnapshot) Owner at_home => sandboxes::snapshots::create;
        POST "/sandboxes/{sandbox_id}/pause" (sandboxes::control::Pause) Owner at_home => sandboxes::control::pause;
        GET "/snapshots" [sandboxes::listing::PAGE, &["sandboxID", "name"]] Viewer => sandboxes::snapshots::list;
        GET "/templates/aliases/{template_id}" Viewer => sandboxes::templates::get;
        DELETE "/templates/{template_id}" Member => sandboxes::snapshots::delete;
    }
    "models" {
        /// Describes a model that the caller may use.
        GET "/v1/outboard/laptop/model" [&["name"]] Member => native::laptop::model as protocol::laptop::Model;
        /// Asks a model for one turn with the server's key, and counts its tokens as the caller's.
        POST "/v1/outboard/laptop/turns" (large protocol::laptop::Ask) Member => native::laptop::relay: "text/event-stream";
    }
    "memory" {
        /// Gives memory's clock, and the stores that an agent of `project` would have.
        GET "/v1/outboard/memory" [native::memory::PROJECT] Viewer => native::memory::stores as protocol::memory::Stores;
        /// Lists every store that the caller may read.
        GET "/v1/outboard/memory/stores" [PAGE, native::memory::PROJECT] Viewer => native::memory::readable as List<protocol::console::Store>;
        /// Lists the files at or below a path, now or `at` a clock.
        GET "/v1/outboard/memory/files" [PAGE, native::memory::PLACE, &["at", "contents"]] Viewer => native::memory::files as List<protocol::memory::Version>;
        /// Gives a file's newest version, now or `at` a clock.
        GET "/v1/outboard/memory/head" [native::memory::PLACE, &["at"]] Viewer => native::memory::head as protocol::memory::Head;
        /// Says which version brought each line of a file.
        GET "/v1/outboard/memory/blame" [native::memory::PLACE] Viewer => native::memory::blame as protocol::memory::Blame;
        /// Lists versions. With `open=true`, only the conflicts and proposals that wait for someone.
        GET "/v1/outboard/memory/versions" [PAGE, native::memory::PLACE, native::memory::FILTERS] Viewer => native::memory::log as List<protocol::memory::Version>;
        /// Gives one version.
        GET "/v1/outboard/memory/versions/{number}" [native::memory::PROJECT] Viewer => native::memory::version as protocol::memory::Version;
        /// Lists the server's sessions that were given a version.
        GET "/v1/outboard/memory/versions/{number}/readers" Viewer => native::memory::readers as protocol::memory::Readers;
        /// Writes, deletes, reverts, reviews and resolves, in one commit.
        POST "/v1/outboard/memory/changes" [native::memory::PROJECT] (large protocol::memory::Changes) Member => native::amendments::apply as protocol::memory::Outcomes;
        POST "/v1/memory_stores" (memories::Store) Member => memories::create_store;
        GET "/v1/memory_stores" [PAGE, ARCHIVED, PERIOD] Viewer => objects::list[MemoryStore];
        GET "/v1/memory_stores/{memory_store_id}" Viewer => objects::get;
        POST "/v1/memory_stores/{memory_store_id}" (memories::Store) Owner => memories::update_store;
        DELETE "/v1/memory_stores/{memory_store_id}" Owner => objects::delete[MemoryStore];
        POST "/v1/memory_stores/{memory_store_id}/archive" Owner => objects::archive;
        POST "/v1/memory_stores/{memory_store_id}/memories" [VIEW] (memories::NewMemory) Member => memories::create;
        GET "/v1/memory_stores/{memory_store_id}/memories" [PAGE, VIEW, &["depth", "path_prefix"]] Viewer => memories::list;
        GET "/v1/memory_stores/{memory_store_id}/memories/{memory_id}" [VIEW] Viewer => memories::get;
        POST "/v1/memory_stores/{memory_store_id}/memories/{memory_id}" [VIEW] (memories::MemoryUpdate) Member => memories::update;
        DELETE "/v1/memory_stores/{memory_store_id}/memories/{memory_id}" [&["expected_content_sha256"]] Member => memories::delete;
        GET "/v1/memory_stores/{memory_store_id}/memory_versions" [PAGE, PERIOD, VIEW, versions::FILTERS] Viewer => versions::list;
        GET "/v1/memory_stores/{memory_store_id}/memory_versions/{memory_version_id}" [VIEW] Viewer => versions::get;
    }
    "files" {
        POST "/v1/files" (upload) Member => files::upload;
        GET "/v1/files" [PAGE, &["after_id", "scope_id", "ids[]"]] Viewer => files::list;
        GET "/v1/files/{file_id}" Viewer => files::get;
        DELETE "/v1/files/{file_id}" Member => files::delete;
        GET "/v1/files/{file_id}/content" Viewer => files::content: "application/octet-stream";
    }
    "skills" {
        POST "/v1/skills" (upload) Member => skills::create;
        GET "/v1/skills" [PAGE, &["source"]] Viewer => skills::list;
        GET "/v1/skills/{skill_id}" Viewer => skills::get;
        DELETE "/v1/skills/{skill_id}" Owner => skills::delete;
        POST "/v1/skills/{skill_id}/versions" (upload) Owner => skills::add_version;
        GET "/v1/skills/{skill_id}/versions" [PAGE] Viewer => objects::list[SkillVersion];
        GET "/v1/skills/{skill_id}/versions/{version}" Viewer => skills::get_version;
        DELETE "/v1/skills/{skill_id}/versions/{version}" Owner => skills::delete_version;
    }
    "vaults" {
        POST "/v1/vaults" (vaults::Vault) Member => vaults::create;
        GET "/v1/vaults" [PAGE, ARCHIVED] Viewer => objects::list[Vault];
        GET "/v1/vaults/{vault_id}" Viewer => objects::get;
        POST "/v1/vaults/{vault_id}" (vaults::Vault) Owner => vaults::update;
        DELETE "/v1/vaults/{vault_id}" Owner => vaults::delete[Vault];
        POST "/v1/vaults/{vault_id}/archive" Owner => vaults::archive;
        POST "/v1/vaults/{vault_id}/credentials" (vaults::Credential) Owner => vaults::add_credential;
        GET "/v1/vaults/{vault_id}/credentials" [PAGE, ARCHIVED] Viewer => objects::list[Credential];
        GET "/v1/vaults/{vault_id}/credentials/{vault_credential_id}" Viewer => objects::get;
        POST "/v1/vaults/{vault_id}/credentials/{vault_credential_id}" (vaults::Credential) Owner => vaults::update_credential;
        DELETE "/v1/vaults/{vault_id}/credentials/{vault_credential_id}" Owner => vaults::delete[Credential];
        POST "/v1/vaults/{vault_id}/credentials/{vault_credential_id}/archive" Owner => vaults::archive_credential;
    }
    "team" {
        /// This document.
        GET "/v1/outboard/openapi.json" Anyone => openapi::document as serde_json::Value;
        /// Names the identity provider, if there is one.
        GET "/v1/outboard/login" Anyone => sign_in::offer as shapes::Offer;
        /// Sends a browser to the identity provider.
        GET "/v1/outboard/login/begin" [&["challenge", "return_to", "organization"]] Anyone => sign_in::begin: "text/plain";
        /// Takes a browser back from the provider, and gives it a code.
        GET "/v1/outboard/login/callback" [&["state", "code", "error", "*"]] Anyone => sign_in::callback: "text/plain";
        /// Exchanges that code for a key.
        POST "/v1/outboard/login" (sign_in::Claim) Anyone => sign_in::finish as shapes::IssuedKey;
        /// Revokes the key of this request.
        POST "/v1/outboard/logout" Key => keys::revoke_own as shapes::RevokedKey;
        /// The caller, with their quota and what they have used.
        GET "/v1/outboard/me" Key => users::me as shapes::Account;
        /// What kind of server this is, who is calling, and what a new session would get.
        GET "/v1/outboard/about" Key => native::tasks::about as protocol::console::About;
        /// Adds a user.
        POST "/v1/outboard/users" (users::NewUser) Admin => users::create as shapes::User;
        /// Lists the organisation's users.
        GET "/v1/outboard/users" [PAGE, ARCHIVED, &["order"]] Viewer => objects::list[User] as shapes::Page<shapes::User>;
        /// A user, with what they have used.
        GET "/v1/outboard/users/{user_id}" Admin => users::get as shapes::Account;
        /// Changes a user's role or quota.
        POST "/v1/outboard/users/{user_id}" (users::UserUpdate) Admin => users::update as shapes::User;
        /// Ends a user's keys, sign-in, streams and work, and erases the secrets in their vaults.
        POST "/v1/outboard/users/{user_id}/offboard" Admin => users::offboard as shapes::Offboarded;
        /// Makes a key.
        POST "/v1/outboard/keys" (keys::NewKey) Viewer => keys::create as shapes::IssuedKey;
        /// Lists the caller's keys, or everyone's for an admin.
        GET "/v1/outboard/keys" [PAGE, ARCHIVED] Viewer => keys::list as shapes::Page<shapes::Key>;
        /// Revokes a key; with `descendants=true`, also the keys that came from it.
        DELETE "/v1/outboard/keys/{key_id}" [&["descendants"]] Viewer => keys::revoke as shapes::RevokedKey;
        /// Sets a secret for every session of the organisation.
        POST "/v1/outboard/secrets" (secrets::Secret) Admin => secrets::set as shapes::StoredSecret;
        /// Lists the secrets, without their values.
        GET "/v1/outboard/secrets" [PAGE] Viewer => objects::list[Secret] as shapes::Page<shapes::StoredSecret>;
        /// Deletes a secret.
        DELETE "/v1/outboard/secrets/{name}" Admin => secrets::delete as shapes::Deleted;
        /// The organisation's policy.
        GET "/v1/outboard/policy" Admin => organizations::policy as shapes::StoredPolicy;
        /// Replaces the organisation's policy.
        POST "/v1/outboard/policy" (organizations::PolicyText) Admin => organizations::set_policy as shapes::StoredPolicy;
        /// Says what a policy would have decided otherwise in the newest sessions, and stores nothing.
        POST "/v1/outboard/policy/rehearsal" (protocol::console::Rehearsal) Admin => native::rehearsal::run as protocol::console::Rehearsed;
        /// Founds an organisation, with an admin and their first key.
        POST "/v1/outboard/organizations" (organizations::NewOrganization) Operator => organizations::create as shapes::Founded;
        /// Lists the organisations.
        GET "/v1/outboard/organizations" [PAGE] Operator => organizations::list as shapes::Page<shapes::Object>;
        /// What an organisation may have beyond the server's own settings.
        GET "/v1/outboard/organizations/{organization_id}/grants" Operator => organizations::grants as shapes::StoredPolicy;
        /// Replaces those grants.
        POST "/v1/outboard/organizations/{organization_id}/grants" (organizations::PolicyText) Operator => organizations::grant as shapes::StoredPolicy;
    }
    "monitoring" {
        /// Whether the process answers.
        GET "/healthz" Anyone => telemetry::health as shapes::Health;
        /// Whether its database does.
        GET "/readyz" Anyone => telemetry::readiness as shapes::Health;
        /// Metrics for Prometheus.
        GET "/metrics" Operator => telemetry::metrics: "text/plain";
    }
}

/// The rest of the Managed Agents API and of E2B's: the start of each path, and its name for the refusal.
pub static UNSERVED: &[(&str, &str)] = &[
    ("/v1/deployments", "deployments"),
    ("/v1/deployment_runs", "deployment runs"),
    ("/v1/dreams", "dreams"),
    ("/v1/tunnels", "tunnels"),
    ("/v1/models", "the list of models"),
    ("/v1/messages", "the Messages API"),
    ("/v1/complete", "text completions"),
    ("/v1/compliance", "the Compliance API"),
    ("/v1/organizations", "the Admin API; users, keys and policies are under /v1/outboard/"),
    ("/v1/user_profiles", "user profiles"),
    ("/v1/environments/*/work", "the work queue of self-hosted environments"),
    ("/v1/sessions/*/threads", "threads"),
    ("/v1/skills/*/versions/*/content", "the download of a skill"),
    (
        "/v1/memory_stores/*/memory_versions/*/redact",
        "the redaction of one version; use `outboard audit redact`",
    ),
    ("/v1/vaults/*/credentials/*/mcp_oauth_validate", "MCP OAuth credentials"),
    ("/templates", sandboxes::templates::BUILDS),
    ("/v2/templates", sandboxes::templates::BUILDS),
    ("/v3/templates", sandboxes::templates::BUILDS),
    ("/volumes", sandboxes::create::VOLUMES),
    ("/volumecontent", sandboxes::create::VOLUMES),
    ("/secrets", "E2B's secrets; an admin can set one with `outboard secret`"),
    ("/sandboxes/*/network", "a change to a sandbox's network; make a new one from a snapshot"),
    ("/sandboxes/*/logs", sandboxes::LOGS),
    ("/v2/sandboxes/*/logs", sandboxes::LOGS),
];
