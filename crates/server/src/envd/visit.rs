//! One request to one sandbox, and its way through the gate.

use std::io;
use std::sync::Arc;

use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, Uri};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use outboard_core::memory::mounts::absolute;
use outboard_core::text::headline;
use outboard_runtime::hosted::{Act, Pass};
use outboard_sandbox::Disk;

use super::access::is_same;
use super::{Budget, Fault, Result};
use crate::App;
use crate::sandboxes::Live;

const MAX_PATH_BYTES: usize = 4095;
/// A sandbox has one user. It answers to both names that E2B's own sandboxes know.
const USERS: [&str; 3] = ["", "user", "root"];

pub struct Visit {
    pub app: Arc<App>,
    pub live: Arc<Live>,
    head: Parts,
    /// The one in force when the request came. Its body may take until it is revoked.
    token: String,
}

pub fn parameter(uri: &Uri, name: &str) -> Option<String> {
    let mut query = url::form_urlencoded::parse(uri.query()?.as_bytes());
    query.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

pub fn disk(pass: &Pass) -> Disk {
    pass.guest.disk(pass.guarded.clone())
}

/// Returns remarks once the change is durable.
pub async fn keep(pass: Pass) -> Result<Vec<String>> {
    pass.leave(None).await.map_err(|why| Fault::not_kept(&why))
}

impl Visit {
    pub fn new(app: &Arc<App>, live: Arc<Live>, head: Parts) -> Visit {
        Visit { app: Arc::clone(app), token: live.token(), live, head }
    }

    pub fn method(&self) -> &Method {
        &self.head.method
    }

    pub fn uri(&self) -> &Uri {
        &self.head.uri
    }

    pub fn path(&self) -> &str {
        self.head.uri.path()
    }

    pub fn headers(&self) -> &HeaderMap {
        &self.head.headers
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.headers.get(name)?.to_str().ok()
    }

    pub fn budgets(&self) -> [&Budget; 2] {
        [&self.live.envd.messages, &self.app.messages]
    }

    pub fn media_type(&self) -> String {
        let named = self.header("content-type").and_then(|value| value.split(';').next());
        named.unwrap_or_default().trim().to_ascii_lowercase()
    }

    /// The absolute form of a caller's path. The empty one is the home directory.
    pub fn resolve(&self, path: &str) -> Result<String> {
        resolve(self.live.home, path)
    }

    /// For a call that changes what the path names, and so must not guess.
    pub fn resolve_named(&self, path: &str) -> Result<String> {
        if path.is_empty() { Err(Fault::invalid("the path is empty")) } else { self.resolve(path) }
    }

    pub async fn enter(&self, act: Act) -> Result<Pass> {
        let user = self.user().unwrap_or_default();
        if !USERS.contains(&user.as_str()) {
            return Err(Fault::unauthenticated(format!(
                "there is no user '{}': a sandbox has one user, so name none",
                headline(&user, 100)
            )));
        }
        self.check_token()?;
        let pass = self.live.enter(&self.app, act).await?;
        self.check_token().map(|()| pass)
    }

    /// For a call on what has passed the gate already. It may resume the sandbox, like any other.
    pub async fn awake(&self) -> Result<()> {
        self.check_token()?;
        if self.live.wake(&self.app).await? {
            self.check_token()
        } else {
            Err(Fault::not_running())
        }
    }

    /// A guest that is paused answers nothing, and must not be taken for lost over that.
    pub async fn while_running<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let halted = self.live.halted();
        self.check_token()?;
        let done = tokio::select! {
            biased;
            () = halted => Err(Fault::not_running()),
            done = work => done,
        };
        done.map_err(|fault| if self.live.is_running() { fault } else { Fault::not_running() })
    }

    pub async fn on_file<T>(
        &self,
        path: &str,
        work: impl Future<Output = io::Result<T>>,
    ) -> Result<T> {
        self.while_running(async { work.await.map_err(|error| Fault::of_file(path, &error)) }).await
    }

    fn check_token(&self) -> Result<()> {
        match is_same(&self.token, &self.live.token()) {
            true => Ok(()),
            false => Err(Fault::unauthenticated("the sandbox's token was replaced; connect again")),
        }
    }

    fn user(&self) -> Option<String> {
        parameter(self.uri(), "username").or_else(|| {
            let pair =
                STANDARD.decode(self.header("authorization")?.strip_prefix("Basic ")?).ok()?;
            Some(String::from_utf8_lossy(&pair).split(':').next()?.to_owned())
        })
    }
}

/// By the text alone, so that the gate judges the very path that the guest gets.
fn resolve(home: &str, path: &str) -> Result<String> {
    if path.len() > MAX_PATH_BYTES || path.contains('\0') {
        return Err(Fault::invalid(format!(
            "a path has at most {MAX_PATH_BYTES} bytes, and no NUL"
        )));
    }
    Ok(absolute(path, home, home))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_become_absolute_and_plain() {
        for (given, plain) in [
            ("", "/home/user"),
            ("~", "/home/user"),
            ("~/a//b/", "/home/user/a/b"),
            ("~a", "/home/user/~a"),
            ("./a/../b", "/home/user/b"),
            ("../../../..", "/"),
            ("/tmp/./x", "/tmp/x"),
        ] {
            assert_eq!(resolve("/home/user", given).unwrap(), plain);
        }
        assert!(resolve("/home/user", "a\0").is_err());
        assert!(resolve("/home/user", &"a".repeat(4096)).is_err());
    }
}
