//! `image`: pull, import, build, list and remove images.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use outboard_core::text::quote;
use outboard_runtime::images::{Build, Listed, Removed};
use serde_json::{Value, json};

use crate::Result;
use crate::app::App;
use crate::exit::{Failure, Manners, Status};
use crate::signals::Signals;
use crate::term::units::{self, counted};
use crate::term::{self, Line};
use crate::view::image::{object, title};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Fetch an image from its registry, or bring it up to date
    Pull {
        /// Such as node:20-alpine or NAME@sha256:…; default: sandbox.image
        name: Option<String>,
    },
    /// Add an image from `docker save`, an OCI archive or a root file system's tarball
    Import {
        /// Plain, gzip or zstd; - reads stdin
        file: PathBuf,
        /// What to call it; default: the names in the archive
        name: Option<String>,
    },
    /// Build an image from a recipe that comes with Outboard
    Build {
        recipe: Recipe,
        /// The image to add to, which must be based on Debian; default: debian:12-slim
        #[arg(long, value_name = "IMAGE")]
        from: Option<String>,
        /// A Debian archive to install from, in place of that image's own sources
        #[arg(long, value_name = "URL")]
        mirror: Option<String>,
        /// What to call it; default: the name that `sandbox.desktop` looks for
        #[arg(long)]
        name: Option<String>,
    },
    /// List images (the default)
    #[command(visible_alias = "ls")]
    List,
    /// Remove images
    Rm {
        /// Names, or the starts of ids
        #[arg(value_name = "IMAGE", required = true)]
        names: Vec<String>,
    },
    /// Remove images that have no name, and what interrupted pulls left
    Prune {
        /// Remove every image that no sandbox is using
        #[arg(short, long)]
        all: bool,
    },
}

#[derive(Clone, clap::ValueEnum)]
enum Recipe {
    /// XFCE with a terminal, an editor and Firefox, for `sandbox.desktop`
    Desktop,
}

impl Args {
    pub async fn run(self, app: &App) -> Result {
        let options = app.quiet_options();
        match self.action.unwrap_or(Action::List) {
            Action::Pull { name } => {
                let root = app.config_root()?;
                let pull = app.service.pull_image(&root, name.as_deref(), &options);
                add(app, "Pulled", async { Ok(vec![pull.await?]) }).await
            }
            Action::Import { file, name } => {
                let import = app.service.import_image(open(&file)?, name.as_deref(), &options);
                add(app, "Imported", import).await
            }
            Action::Build { recipe: Recipe::Desktop, from, mirror, name } => {
                let root = app.config_root()?;
                let build = Build { from, mirror, name };
                let build = app.service.build_desktop(&root, build, &options);
                add(app, "Built", async { Ok(vec![build.await?]) }).await
            }
            Action::List => list(app).await,
            Action::Rm { names } => remove(app, &names).await,
            Action::Prune { all } => {
                let removed = app.service.prune_images(all).await?;
                report(app, &counted(removed.images.len(), "image"), &removed)
            }
        }
    }
}

fn open(file: &Path) -> Result<Box<dyn Read + Send>> {
    if file.is_dir() {
        let dir = quote(&file.to_string_lossy()).into_owned();
        let fix = format!("tar -cC {dir} . | outboard image import -");
        Err(Failure::usage(format!("{dir} is a directory; pack it, as in `{fix}`")))
    } else if file != "-" {
        Ok(Box::new(File::open(file).map_err(Failure::io("read", file))?))
    } else if io::stdin().is_terminal() {
        Err(Failure::usage("stdin is a terminal; pipe an archive in, or name a file"))
    } else {
        Ok(Box::new(io::stdin()))
    }
}

async fn add(
    app: &App,
    verb: &str,
    work: impl Future<Output = outboard_runtime::Result<Vec<Listed>>>,
) -> Result {
    let signals = Signals::listen()?;
    let Some(added) = signals.token().run_until_cancelled(work).await else {
        return Ok(signals.stopped().unwrap_or(Status::INTERRUPTED));
    };
    for image in added? {
        let (id, size) = (image.id.short(), units::bytes(image.bytes));
        let said = format!("{verb} {} ({id}, {size}).", title(&image));
        app.print(&object(&image), [Line::plain(said)])?;
    }
    Ok(Status::DONE)
}

async fn list(app: &App) -> Result {
    let images = app.service.list_images().await?;
    let row = |image: &Listed| {
        let name = image.name.as_ref().map_or("(no name)".to_owned(), |name| name.short());
        let added = image.added_at.map_or("-".to_owned(), units::ago);
        let added = added + if image.in_use { ", in use" } else { "" };
        [name, image.id.short().to_owned(), units::bytes(image.bytes), added]
            .map(Line::plain)
            .into()
    };
    let hint = "There are no images. Get one with `outboard image pull NAME`.";
    app.print_list(&images, object, &["IMAGE", "ID", "SIZE", "ADDED"], row, hint)
}

/// One that cannot be removed does not keep the others.
async fn remove(app: &App, names: &[String]) -> Result {
    let mut status = Status::DONE;
    for name in names {
        match app.service.remove_image(name).await {
            Ok(removed) => {
                let titles: Vec<String> = removed.images.iter().map(title).collect();
                let what = if titles.is_empty() { "nothing".to_owned() } else { titles.join(", ") };
                report(app, &what, &removed)?;
            }
            Err(error) => {
                status = Failure::from(error).report(Manners { json: app.json, is_exec: false });
            }
        }
    }
    Ok(status)
}

fn report(app: &App, what: &str, Removed { images, in_use, bytes }: &Removed) -> Result {
    let objects = |images: &[Listed]| images.iter().map(object).collect::<Value>();
    let (removed, kept) = (objects(images), objects(in_use));
    app.print(
        &json!({ "type": "images_removed", "removed": removed, "in_use": kept, "bytes": bytes }),
        [Line::plain(format!("Removed {what} ({} freed).", units::bytes(*bytes)))],
    )?;
    for name in in_use.iter().map(title) {
        term::warn(&format!(
            "a sandbox is using {name}, so its files stay; prune when it has ended"
        ));
    }
    Ok(Status::DONE)
}
