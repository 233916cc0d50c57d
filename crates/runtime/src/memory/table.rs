//! Which stores a project's sessions get, and where.

use std::path::Path;

use outboard_config::MemoryConfig;
use outboard_core::Hash;
use outboard_core::memory::{Mount, Mounts, mounts};
use outboard_wire::memory::IN_WORKSPACE;
use outboard_wire::scan::Area;

/// Longer names of projects are hashed, since a store's name has a limit.
const MAX_NAME_BYTES: usize = 400;

/// Every store, also those that are turned off for agents. `person` is `Memory::person`.
pub fn mount_table(root: &Path, config: &MemoryConfig, person: &str) -> Mounts {
    let project = config.project_name.clone();
    let project = project.unwrap_or_else(|| outboard_workspace::project_name(root));
    let project = match project.len() {
        ..=MAX_NAME_BYTES => project,
        _ => Hash::of(project.as_bytes()).to_string(),
    };
    let home = std::env::var("HOME").ok().filter(|home| home.starts_with('/'));
    let in_home = |name: &str| -> Vec<String> {
        home.iter().map(|home| mounts::absolute(&format!(".claude/{name}"), home, home)).collect()
    };
    let mut project_aliases = in_home("memory");
    if has_room(root) {
        let tops = [Area::Workspace.mount_point().into(), root.to_string_lossy()];
        project_aliases.extend(tops.map(|top| format!("{top}/{IN_WORKSPACE}")));
        project_aliases.dedup();
    }
    let team = config.team_name.as_deref().unwrap_or("default");
    let mount =
        |path: &str, aliases, store, access| Mount { path: path.into(), aliases, store, access };
    Mounts(vec![
        mount(mounts::PROJECT, project_aliases, format!("project:{project}"), config.project),
        mount(mounts::TEAM, Vec::new(), format!("team:{team}"), config.team),
        mount(mounts::USER, Vec::new(), format!("user:{person}"), config.user),
        mount(mounts::SKILLS, in_home("skills"), format!("skills:{team}"), config.skills),
    ])
}

fn has_room(root: &Path) -> bool {
    let parent = root.join(".claude").symlink_metadata();
    parent.map_or(true, |it| it.is_dir()) && root.join(IN_WORKSPACE).symlink_metadata().is_err()
}
