//! A project's files over a server's ceiling.

use std::path::Path;

use crate::layer::{Context, Draft};
use crate::source::Source;
use crate::{Config, Error, Home, Loaded};

/// Lays texts in the form of `outboard.yaml`, each after its name, over a finished config. What
/// would widen it has no effect, and gets a warning. They learn nothing of this machine.
pub fn narrow(config: Config, home: &Home, files: &[(String, String)]) -> Result<Loaded, Error> {
    let env = &|name: &str| (name == "HOME").then(|| "/nonexistent".to_owned());
    let context = Context { home, project_root: Path::new("/workspace"), env };
    let trusted_default = config.permissions.default;
    let (mut draft, mut warnings) = (Draft { config, trusted_default, ..Draft::default() }, vec![]);
    for (name, text) in files.iter().filter(|(_, text)| !text.trim().is_empty()) {
        let source = Source::new(name.into(), text.as_bytes())?;
        let setup = draft.config.setup.iter_mut().map(|setup| &mut setup.rights);
        for rights in draft.config.profiles.values_mut().chain(setup) {
            let config = Config { sandbox: rights.clone(), ..Config::default() };
            let mut own = Draft { config, ..Draft::default() };
            source.lay_over(&mut own, context, false)?;
            *rights = own.config.sandbox;
        }
        let withheld = source.lay_over(&mut draft, context, false)?.withheld;
        warnings.extend((!withheld.is_empty()).then(|| {
            let parts = outboard_core::text::abridge(&withheld.join(", "), 4000).into_owned();
            format!("{name} can only narrow the server's policy, so these have no effect: {parts}.")
        }));
    }
    draft.place_untrusted_asks();
    Ok(Loaded { config: draft.config, warnings })
}
