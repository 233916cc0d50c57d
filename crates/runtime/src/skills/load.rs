//! The Skill tool, a typed `/name`, and the end of a grant whose skill has changed.

use outboard_core::conversation::{Call, CallResult};
use outboard_core::event::Body;
use outboard_core::skill::{self, Grant, Loaded, Source};
use outboard_core::text::{abridge, headline, nearest};
use outboard_core::tool::{self, SkillInput, Tool};

use super::frontmatter::Document;
use super::render::{Values, has_inline_commands, render};
use super::{Found, MAX_BUNDLED_FILES, all, find, in_repository, listing, stored};
use crate::{Error, Journal, Permit, Result};

const MAX_NAMES_BYTES: usize = 2_000;
/// A message such as "/tmp is full" begins with a path, unless a skill has that name.
const TOP_DIRECTORIES: [&str; 18] = [
    "bin", "boot", "data", "dev", "etc", "home", "lib", "media", "mnt", "opt", "proc", "root",
    "run", "srv", "sys", "tmp", "usr", "var",
];
/// The programs that run a bundled script, by the end of its name.
const INTERPRETERS: [(&str, &[&str]); 5] = [
    (".sh", &["bash", "sh"]),
    (".py", &["python3", "python"]),
    (".js", &["node"]),
    (".mjs", &["node"]),
    (".rb", &["ruby"]),
];

/// Runs a Skill call, and records its result.
pub async fn load(journal: &mut Journal, permit: Permit) -> Result<()> {
    let call = permit.spend();
    let Tool::Skill(SkillInput { skill: name, args }) = call.tool else {
        unreachable!("the driver brings only Skill calls here");
    };
    let typed =
        journal.state().open_calls().any(|it| it.call.id == call.id && skill::was_typed(it));
    let result = match find(journal, &name).await? {
        None => CallResult::error(unknown(journal, &name, typed).await?),
        Some(found) => match admissible(&found, typed) {
            Err(problem) => CallResult::error(problem),
            Ok(document) => {
                found.version().into_iter().for_each(|version| journal.note_read(version));
                present(journal, &found, document, args.as_deref().unwrap_or_default()).await?
            }
        },
    };
    journal.record(Body::Finished { call: call.id, result, spent: None });
    Ok(())
}

/// The call that a person's message asks for, if it begins with `/name`. What cannot work is
/// refused now, before the message is logged or a model is paid to hear of it.
pub async fn typed_call(journal: &mut Journal, message: &str) -> Result<Option<Call>> {
    let Some((name, args)) = skill::typed(message) else { return Ok(None) };
    crate::memory::look(journal).await?;
    let Some(found) = find(journal, name).await? else {
        if name.contains('.') || name == "workspace" || TOP_DIRECTORIES.contains(&name) {
            return Ok(None);
        }
        let unknown = unknown(journal, name, true).await?;
        return Err(Error::Usage(format!("{unknown} If it is a path, put a word before it.")));
    };
    admissible(&found, true).map_err(Error::Usage)?;
    let state = journal.state();
    let call = skill::typed_call(state.steps() + state.open_calls().count() as u64 + 1, name, args);
    tool::parse(state.origin().kind, &call).map_err(|denial| Error::Usage(denial.reason))?;
    listing::denial(state, name, args).map_or(Ok(Some(call)), |reason| Err(Error::Usage(reason)))
}

/// Ends the grant of each skill whose files are no longer those that were loaded.
pub async fn review_grants(journal: &mut Journal) -> Result<()> {
    for skill in journal.state().skills().active().cloned().collect::<Vec<_>>() {
        if Grant::of(journal.state(), &skill).matters(journal.state())
            && find(journal, &skill.name).await?.is_none_or(|now| now.source != skill.source)
        {
            let text = format!(
                "The files of the skill {} have changed, so it has lost what the config grants it.",
                skill.name
            );
            journal.record(Body::SkillChanged { name: skill.name });
            journal.record(Body::Notice { text });
        }
    }
    Ok(())
}

fn admissible(found: &Found, typed: bool) -> Result<&Document, String> {
    let (document, name) = (found.usable()?, &found.name);
    match typed {
        true if !document.for_people => Err(format!(
            "The skill {name} is only for the model to load (user-invocable: false); describe the task."
        )),
        false if !document.for_models => Err(format!(
            "Only the user can start the skill {name}, by typing /{name} (disable-model-invocation: true)."
        )),
        _ => Ok(document),
    }
}

async fn unknown(journal: &Journal, name: &str, typed: bool) -> Result<String> {
    let mut skills = all(journal).await?;
    skills.retain(|skill| {
        admissible(skill, typed).is_ok()
            && listing::denial(journal.state(), &skill.name, "").is_none()
    });
    let names: Vec<&str> = skills.iter().map(|skill| skill.name.as_str()).collect();
    let guess = nearest(name.trim_start_matches('/'), names.iter().copied());
    let guess = guess.map(|near| format!(" Did you mean {near}?")).unwrap_or_default();
    let known = match names.is_empty() {
        true => "A skill is a file /mnt/skills/NAME/SKILL.md or .claude/skills/NAME/SKILL.md, and \
                 there is none to load."
            .to_owned(),
        false => format!("The skills are: {}.", abridge(&names.join(", "), MAX_NAMES_BYTES)),
    };
    Ok(format!("There is no skill named {:?}.{guess} {known}", headline(name, 80)))
}

async fn present(
    journal: &Journal,
    found: &Found,
    document: &Document,
    args: &str,
) -> Result<CallResult> {
    let Found { name, dir, source, .. } = found;
    let (from, doubt) = match source {
        Source::Store { version, .. } => {
            (format!("version {version}"), stored::doubt(journal, found).await?)
        }
        Source::Repository { .. } => ("the repository's".to_owned(), edited(journal, found).await?),
    };
    let loaded = Loaded {
        name: name.clone(),
        source: source.clone(),
        vouched: doubt.is_none(),
        profile: document.profile.clone(),
        tools: document
            .allowed_tools
            .iter()
            .map(|it| it.replace("${CLAUDE_SKILL_DIR}", dir))
            .collect(),
        scripts: scripts(found),
    };
    let mut lines = vec![format!("Skill {name}, from {} ({from}).", found.path())];
    lines.extend(skill::unmet_needs(journal.state(), &loaded, doubt.as_deref()));
    lines.extend((found.files.len() > 1).then(|| format!("Its relative paths start at {dir}.")));
    if !document.unsupported.is_empty() {
        lines.push(format!("Outboard ignores these keys: {}.", document.unsupported.join(", ")));
    }
    if has_inline_commands(&document.body) {
        lines.push("The commands marked with ! were not run. Run those you need with Bash.".into());
    }
    let session = journal.id().to_string();
    let values = Values { args: args.trim(), names: &document.arguments, dir, session: &session };
    let text = format!("{}\n\n{}", lines.join("\n"), render(&document.body, &values));
    Ok(CallResult { skill: Some(Box::new(loaded)), ..CallResult::ok(text) })
}

/// Why a repository's skill may not be what the user had when the session began.
async fn edited(journal: &Journal, found: &Found) -> Result<Option<String>> {
    let (snapshot, name) = (journal.state().skills().snapshot, found.name.clone());
    let first = in_repository(journal, snapshot, move |repository| repository.find(&name)).await?;
    Ok(match (snapshot, first) {
        (_, Some(first)) if first.source == found.source => None,
        (None, _) => Some("a sub-agent loaded it".to_owned()),
        _ => Some("its files have changed in this session".to_owned()),
    })
}

/// Each script is named in full: a pattern for the directory would also match `DIR/../other`.
fn scripts(found: &Found) -> Vec<String> {
    let mut commands = Vec::new();
    for (file, is_executable) in found.files.iter().take(MAX_BUNDLED_FILES) {
        let path = format!("{}/{file}", found.dir);
        if path.chars().all(|c| c.is_alphanumeric() || "/-_.".contains(c)) {
            let known = INTERPRETERS.iter().filter(|(ending, _)| file.ends_with(ending));
            let programs = known.flat_map(|(_, programs)| *programs);
            commands.extend(programs.map(|program| format!("{program} {path}")));
            commands.extend(is_executable.then_some(path));
        }
    }
    commands
}
