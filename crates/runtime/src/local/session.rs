//! Beginning a session, or taking one over.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use outboard_config::backend::SHELL;
use outboard_config::{Config, Home, SandboxConfig};
use outboard_core::budget::Budget;
use outboard_core::conversation::ToolSpec;
use outboard_core::event::{Body, Context, HostGrant, Origin, SessionKind, Terms};
use outboard_core::function::Functions;
use outboard_core::text::headline;
use outboard_core::{SessionId, State, tool};
use outboard_policy::net::{Endpoint, Host};
use outboard_workspace::Project;

use super::owned::LocalSession;
use super::{Local, config_files, environment, sources};
use crate::attach::Door;
use crate::driver::Driver;
use crate::functions::{self, Servers};
use crate::guest::{GuestSandbox, Site, Workspace};
use crate::memory::{self, mount_table};
use crate::ports::Model;
use crate::service::{Observer, Options, Person, Update};
use crate::{Error, Journal, Result, Seat, prompt, skills};

/// Assumed of whatever makes the calls in a session with no model.
const CLIENT_WINDOW: u64 = 200_000;

/// With a label, the session has no model.
pub async fn create(
    local: &Local,
    dir: &Path,
    label: Option<&str>,
    options: Options,
) -> Result<LocalSession> {
    let (root, mut origin) = locate(dir, label.map_or(SessionKind::Agent, |_| SessionKind::Tools))?;
    origin.label = label.map(|label| headline(label, 200));
    config_files::warn_of_unread(&origin, &options);
    let config = config(local, &root, origin.kind, &options)?;
    let model = local.connect(origin.kind, config.model.as_deref()).await?;
    let mounts = mount_table(&root, &config.memory, local.store().await?.memory().person());
    let terms = terms(&config, model.as_ref().map(|it| it.name()), options.check.clone())?;
    let terms = Terms { mounts: mounts.for_agent(), ..terms };
    let id = local.clock.new_id();
    let workspace = Workspace::copy(local.copies(&config), vec![id]);
    let site = Site { mounts: terms.mounts.clone(), ..local.site(id, &root, &config, &options)? };
    let sandbox = GuestSandbox::new(site, workspace.clone())?;

    if config.sandbox.image.is_some() {
        // An image that cannot be had is found out before a model is paid.
        sandbox.site().launcher.base().await?;
    }

    let mut journal = local.journal(id, Arc::clone(&options.observer)).await?;
    let (stage, subdir) = (journal.store().stage(), origin.subdir.clone());
    journal.attach(stage.clone());
    let read = move |copy: &_| prompt::instructions(copy, &subdir);
    let copying = environment::begin(local, sandbox.site(), &stage, read);
    let servers = sources::servers(local, &root, &config, &options);
    let pinning = functions::pin(&servers, &config, (&local.home, &root), &options.observer);
    let ((copy, tree, instructions), functions) = tokio::try_join!(copying, pinning)?;
    drop(stage);
    // A client reads the project's instructions by itself.
    let instructions = instructions.filter(|_| model.is_some());

    config_files::remember(local, id, &options)?;
    journal.record_with(Body::Created(origin.clone()), Some(tree));
    workspace.adopt(copy);
    journal.record(Body::Terms(Box::new(terms)));
    let system = prompt::system(&origin, &config);
    introduce(&mut journal, &config, model.as_deref(), functions, (system, instructions)).await?;
    Ok(assemble(local, journal, (sandbox, servers), &config, model, options))
}

/// Pins a new session's functions, and commits what its model is told before the first message.
pub(super) async fn introduce(
    journal: &mut Journal,
    config: &Config,
    model: Option<&dyn Model>,
    functions: Functions,
    (system, instructions): (String, Option<String>),
) -> Result<()> {
    if !functions.is_empty() {
        journal.record(Body::Pinned { functions });
    }
    let mut tools = journal.state().tools();
    let (name, window) = match model {
        Some(model) => (model.name().to_owned(), model.window().await),
        None => (String::new(), CLIENT_WINDOW),
    };
    let system = system
        + &functions::offer(journal.state(), config, &mut tools, journal.observer())
        + &memory::guidance(&journal.state().terms().mounts)
        + prompt::desktop(&tools);
    memory::look(journal).await?;
    let skills = skills::listing(journal, window).await?;
    let instructions = instructions.into_iter().chain(skills).reduce(|a, b| format!("{a}\n\n{b}"));
    journal.record(Body::Context(Context { model: name, window, system, tools, instructions }));
    memory::tell(journal).await?;
    journal.flush().await
}

pub async fn open(local: &Local, id: SessionId, options: Options) -> Result<LocalSession> {
    take_over(local, id, options, false).await
}

/// Takes a session only to let people in, which needs no model and no key.
pub async fn visit(local: &Local, id: SessionId, mut options: Options) -> Result<LocalSession> {
    options.flags.model = None;
    let session = take_over(local, id, options, true).await?;
    match &session.door {
        Ok(_) => Ok(session),
        Err(error) => Err(Error::Failed(format!(
            "cannot make a socket in {}: {error}",
            local.doors().display()
        ))),
    }
}

async fn take_over(
    local: &Local,
    id: SessionId,
    mut options: Options,
    is_visit: bool,
) -> Result<LocalSession> {
    let mut journal = local.take(id, Arc::clone(&options.observer)).await?;
    let state = journal.state();
    must_be_resumable(id, state.origin())?;
    let root = PathBuf::from(&state.origin().root);
    let forked_from = state.forked_from().iter().rev().copied();
    let lineage: Vec<_> = std::iter::once(id).chain(forked_from).collect();
    if options.flags.config.is_none() {
        options.flags.config = config_files::recall(local, &lineage)?;
    }
    let config = config(local, &root, state.origin().kind, &options)?;
    // A session keeps its model unless the command line names another.
    let name = options.flags.model.as_deref().or(Some(&state.context().model));
    let model = if is_visit { None } else { local.connect(state.origin().kind, name).await? };
    let name =
        model.as_ref().map(|it| it.name()).or(name.filter(|name| is_visit && !name.is_empty()));
    let check = options.check.clone().or_else(|| state.terms().check.clone());
    let mounts = mount_table(&root, &config.memory, journal.store().memory().person()).for_agent();
    let terms = Terms { mounts, ..terms(&config, name, check)? };
    let workspace = Workspace::copy(local.copies(&config), lineage);
    let site = Site { mounts: terms.mounts.clone(), ..local.site(id, &root, &config, &options)? };
    let sandbox = GuestSandbox::new(site, workspace)?;
    if config.setup.is_some() {
        let first = journal.store().history(id).await?.first().and_then(|event| event.tree);
        environment::provide(local, sandbox.site(), first, &journal.store().stage()).await?;
    }

    config_files::remember(local, id, &options)?;
    if is_visit {
        journal.record_visit()
    } else {
        journal.record_resume()
    }
    bring_up_to_date(&mut journal, terms, model.as_deref()).await;
    let servers = sources::servers(local, &root, &config, &options);
    let mut session = assemble(local, journal, (sandbox, servers), &config, model, options);
    session.driver.journal.flush().await?;
    Ok(session)
}

/// Logs how today's terms, model and desktop differ from those of the last owner.
pub(super) async fn bring_up_to_date(
    journal: &mut Journal,
    terms: Terms,
    model: Option<&dyn Model>,
) {
    if journal.state().terms().no_shell != terms.no_shell {
        journal.record(Body::Notice { text: prompt::shell_changed(terms.no_shell) });
    }
    if *journal.state().terms() != terms {
        journal.record(Body::Terms(Box::new(terms)));
    }
    let context = Arc::clone(journal.state().context());
    if let Some(model) = model.filter(|model| model.name() != context.model) {
        let (name, window) = (model.name().to_owned(), model.window().await);
        journal.record(Body::Context(Context { model: name, window, ..Context::clone(&context) }));
    }
    if let Some(context) = with_present_desktop(journal.state()) {
        journal.record(Body::Context(context));
    }
}

/// The context anew, if a desktop has come or gone, or has another size.
fn with_present_desktop(state: &State) -> Option<Context> {
    let is_computer = |spec: &ToolSpec| spec.name == tool::COMPUTER;
    let (old, new) = (state.context(), state.tools().into_iter().find(is_computer));
    let display = |spec: Option<&ToolSpec>| spec.and_then(|spec| spec.display);
    if display(old.tools.iter().find(|it| is_computer(it))) == display(new.as_ref()) {
        return None;
    }
    let tools = Vec::from_iter(old.tools.iter().filter(|it| !is_computer(it)).cloned().chain(new));
    let system = old.system.replace(prompt::desktop(&old.tools), "") + prompt::desktop(&tools);
    Some(Context { system, tools, ..Context::clone(old) })
}

pub(super) fn assemble(
    local: &Local,
    journal: Journal,
    (sandbox, servers): (GuestSandbox, Servers),
    config: &Config,
    model: Option<Arc<dyn Model>>,
    options: Options,
) -> LocalSession {
    let sandbox = Arc::new(sandbox);
    let person = saving_hosts(local, Path::new(&journal.state().origin().root), &options);
    let mut seat = Seat::new(sandbox.clone(), config.sandbox.idle, person);
    let door =
        Door::open(&local.doors(), journal.id(), Arc::clone(&sandbox), seat.open_to_people());
    let driver = Driver::new(journal, seat, model).with_scripts(local.scripts(config));
    LocalSession { door, driver: driver.with_functions(Arc::new(servers)), sandbox }
}

fn config(local: &Local, root: &Path, kind: SessionKind, options: &Options) -> Result<Config> {
    let mut config = local.config(root, options)?;
    if kind == SessionKind::Tools {
        config.code_mode.get_or_insert(true);
    }
    Ok(config)
}

pub fn must_be_resumable(id: SessionId, origin: &Origin) -> Result<()> {
    let id = id.short();
    match (origin.kind, origin.parent) {
        (SessionKind::Exec | SessionKind::Replay, _) => Err(Error::Usage(format!(
            "session {id} has no agent; it can be shown, but not continued"
        ))),
        (_, Some(parent)) => Err(Error::Usage(format!(
            "session {id} is a sub-agent; use its parent, {}",
            parent.short()
        ))),
        _ => Ok(()),
    }
}

/// The top of the project that holds `dir`.
pub fn locate(dir: &Path, kind: SessionKind) -> Result<(PathBuf, Origin)> {
    let project = Project::discover(dir).map_err(|error| Error::Usage(error.to_string()))?;
    let text = |path: &Path| {
        let not_text =
            || Error::Usage(format!("the path {path:?} is not UTF-8; rename the directory"));
        path.to_str().map(str::to_owned).ok_or_else(not_text)
    };
    let origin = Origin {
        kind,
        root: text(&project.root)?,
        subdir: text(&project.subdir)?,
        ..Origin::default()
    };
    Ok((project.root, origin))
}

pub(super) fn connect(kind: SessionKind, name: Option<&str>) -> Result<Option<Arc<dyn Model>>> {
    let connect = || outboard_model::connect(name, &|variable| std::env::var(variable).ok());
    Ok((kind != SessionKind::Tools).then(connect).transpose()?)
}

/// The part of the config that the gate decides by, which goes into the log.
pub fn terms(config: &Config, model: Option<&str>, check: Option<String>) -> Result<Terms> {
    let limits = &config.limits;
    let price = model.and_then(|model| config.price(model)).copied();
    if let (Some(model), Some(_), None) = (model, limits.cost, price) {
        return Err(Error::Usage(format!(
            "limits.cost is set, but there is no price for {model}; add it under `prices` in outboard.yaml"
        )));
    }
    let no_shell = !config.sandbox.backend.supports(SHELL);
    if let Some(check) = check.as_ref().filter(|_| no_shell) {
        return Err(Error::Usage(format!(
            "the {} backend has no shell to run the check {:?} (--check); choose another sandbox.type",
            config.sandbox.backend.name(),
            headline(check, 80)
        )));
    }
    let writable = |rights: &SandboxConfig| {
        let volumes = rights.volumes.iter().filter(|volume| volume.writable);
        volumes.map(|volume| volume.inside.clone()).collect()
    };
    let time_ms = limits.time.map(|time| time.as_millis() as u64);
    Ok(Terms {
        check,
        budget: Budget { turns: limits.turns, tokens: limits.tokens, time_ms, cost: limits.cost },
        price: price.unwrap_or_default(),
        permissions: config.permissions.clone(),
        home: std::env::var("HOME").unwrap_or_default(),
        home_is_workspace: false,
        tool_rates: limits.tool_rates.clone(),
        network: config.sandbox.network.clone(),
        writable_volumes: writable(&config.sandbox),
        profile_volumes: config
            .profiles
            .iter()
            .map(|(name, rights)| (name.clone(), writable(rights)))
            .collect(),
        code_mode: config.code_mode.unwrap_or(config.has_functions()),
        script: limits.script,
        no_shell,
        mounts: Default::default(),
        desktop: config.sandbox.desktop,
    })
}

/// The person, with their answer "save" carried out.
pub fn saving_hosts(local: &Local, root: &Path, options: &Options) -> Option<Arc<dyn Person>> {
    struct Saving {
        person: Arc<dyn Person>,
        home: Home,
        root: PathBuf,
        observer: Observer,
    }

    #[async_trait]
    impl Person for Saving {
        async fn allow_host(&self, endpoint: &str, profile: Option<&str>) -> Option<HostGrant> {
            let grant = self.person.allow_host(endpoint, profile).await?;
            // Listed with its port, a name could also be reached at a private address.
            let entry = match endpoint.parse::<Endpoint>() {
                Ok(to) if !matches!(to.host, Host::Ip(_)) => to.host.to_string(),
                _ => endpoint.to_owned(),
            };
            if grant == HostGrant::Saved
                && let Err(error) =
                    outboard_config::save_allowed_host(&self.home, &self.root, &entry)
            {
                (self.observer)(Update::Warning(&format!(
                    "{endpoint} is allowed for this session only: {error}"
                )));
                return Some(HostGrant::Session);
            }
            Some(grant)
        }

        fn name(&self) -> String {
            self.person.name()
        }
    }

    let (home, observer) = (local.home.clone(), Arc::clone(&options.observer));
    Some(Arc::new(Saving {
        // A server's policy is not the person's to widen.
        person: options.person.clone().filter(|_| local.link.is_none())?,
        home,
        root: root.to_owned(),
        observer,
    }))
}
