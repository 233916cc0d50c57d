//! As much of Markdown as the manual uses.

use std::fs;
use std::path::{Path, PathBuf};

pub fn checkout() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}

pub struct Page {
    /// From the top of the repository.
    pub name: String,
    /// All but the fenced blocks.
    pub prose: String,
    pub blocks: Vec<Block>,
}

pub struct Block {
    /// `PAGE:LINE`
    pub place: String,
    pub language: String,
    /// From `title=NAME` after the language.
    pub title: Option<String>,
    pub text: String,
}

impl Page {
    pub fn all() -> Vec<Page> {
        let files = fs::read_dir(checkout().join("docs")).unwrap().flatten();
        let names = files.map(|file| format!("docs/{}", file.file_name().display()));
        let mut names = Vec::from_iter(names.filter(|name| name.ends_with(".md")));
        names.sort();
        ["README.md".to_owned()].iter().chain(&names).map(|name| Page::read(name)).collect()
    }

    pub fn read(name: &str) -> Page {
        Page::parse(name, &fs::read_to_string(checkout().join(name)).unwrap())
    }

    pub fn parse(name: &str, text: &str) -> Page {
        let mut page = Page { name: name.to_owned(), prose: String::new(), blocks: Vec::new() };
        let mut open: Option<Block> = None;
        for (line, number) in text.lines().zip(1..) {
            match (line.trim_start().strip_prefix("```"), &mut open) {
                (Some(_), Some(_)) => page.blocks.extend(open.take()),
                (Some(info), None) => {
                    let (language, rest) = info.split_once(' ').unwrap_or((info, ""));
                    open = Some(Block {
                        place: format!("{name}:{number}"),
                        language: language.to_owned(),
                        title: rest.strip_prefix("title=").map(str::to_owned),
                        text: String::new(),
                    });
                }
                (None, Some(block)) => block.text.extend([line, "\n"]),
                (None, None) => page.prose.extend([line, "\n"]),
            }
        }
        assert!(open.is_none(), "{name} ends inside a fenced block");
        page
    }

    pub fn blocks_in(&self, language: &str) -> impl Iterator<Item = &Block> {
        self.blocks.iter().filter(move |block| block.language == language)
    }

    /// Its shell blocks, as one script that runs `$OUTBOARD` and ends at a failure.
    pub fn commands(&self) -> String {
        let blocks = String::from_iter(self.blocks_in("sh").map(|block| block.text.as_str()));
        format!("set -e; outboard() {{ \"$OUTBOARD\" \"$@\"; }}\n{blocks}")
    }

    /// What stands between backticks.
    pub fn spans(&self) -> Vec<&str> {
        let paragraphs = self.prose.split("\n\n");
        paragraphs.flat_map(|text| text.split('`').skip(1).step_by(2)).collect()
    }

    /// The text and the target of each.
    pub fn links(&self) -> impl Iterator<Item = (&str, &str)> {
        self.prose.match_indices("](").filter_map(|(at, _)| {
            let (text, target) = (self.prose[..at].rsplit('[').next()?, &self.prose[at + 2..]);
            Some((text, target.split(')').next()?))
        })
    }

    /// As GitHub makes them of headings.
    pub fn anchors(&self) -> Vec<String> {
        let (mut slugs, mut anchors) = (Vec::new(), Vec::new());
        for heading in self.prose.lines().filter(|line| line.starts_with('#')) {
            let mut slug = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
            slug.retain(|c| c.is_alphanumeric() || "-_".contains(c));
            anchors.push(match slugs.iter().filter(|other| **other == slug).count() {
                0 => slug.clone(),
                earlier => format!("{slug}-{earlier}"),
            });
            slugs.push(slug);
        }
        anchors
    }

    /// Where a link's file is.
    pub fn resolve(&self, file: &str) -> PathBuf {
        let own = checkout().join(&self.name);
        if file.is_empty() { own } else { own.with_file_name(file) }
    }
}
