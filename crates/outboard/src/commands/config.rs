//! `init`, `trust` and `schema`.

use std::fs::File;
use std::io::{ErrorKind, Write};

use outboard_config::{FILE_NAME, Trusted};
use serde_json::json;

use crate::Result;
use crate::app::App;
use crate::exit::{Failure, Status};
use crate::term::{self, Line, Style};

#[derive(clap::Args)]
pub struct Init {}

#[derive(clap::Args)]
pub struct Trust {}

#[derive(clap::Args)]
pub struct Schema {}

impl Init {
    pub fn run(self, app: &App) -> Result {
        let root = app.project_root()?;
        let (path, initial) = (root.join(FILE_NAME), outboard_config::init(&root)?);
        let written =
            File::create_new(&path).and_then(|mut file| file.write_all(initial.text.as_bytes()));
        written.map_err(|cause| match cause.kind() {
            ErrorKind::AlreadyExists => {
                Failure::usage(format!("{} exists; edit it, or move it away first", path.display()))
            }
            _ => Failure::io("write", &path)(cause),
        })?;

        let mut lines = vec![Line::plain(format!("Wrote {}.", path.display()))];
        if !initial.not_carried.is_empty() {
            lines.push(Line::of(Style::Yellow, "Not carried over:"));
            lines.extend(initial.not_carried.iter().map(|what| Line::plain(format!("  {what}"))));
        }
        lines.push(Line::plain("Read it, and then accept it with `outboard trust`. Until then it can only narrow rights."));
        app.print(&json!({ "type": "init", "path": path.to_string_lossy(), "not_carried": initial.not_carried }), lines)
    }
}

impl Trust {
    pub fn run(self, app: &App) -> Result {
        let Trusted { paths, granted, warnings } =
            outboard_config::trust(&app.home, &app.project_root()?)?;
        warnings.iter().for_each(|text| term::warn(text));
        let paths: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
        let said = |path| format!("Trusted {path} as it is now. After an edit, trust it again.");
        let mut lines: Vec<_> = paths.iter().map(said).map(Line::plain).collect();
        if !granted.is_empty() {
            lines.push(Line::of(Style::Yellow, "Now in effect:"));
            lines.extend(granted.iter().map(|what| Line::plain(format!("  {what}"))));
        }
        app.print(
            &json!({ "type": "trusted", "path": paths.first(), "paths": paths, "granted": granted }),
            lines,
        )
    }
}

impl Schema {
    pub fn run(self, app: &App) -> Result {
        let schema = outboard_config::json_schema();
        if app.json { term::json(&schema) } else { term::verbatim(&format!("{schema:#}\n")) }?;
        Ok(Status::DONE)
    }
}
