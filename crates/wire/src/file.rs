//! Inputs and results of the file tools.
//!
//! Names follow Claude Code's. The doc comments on fields are what the model reads.

use serde::{Deserialize, Serialize};

/// The most text that a built-in tool gives a script.
pub const MAX_SCRIPT_BYTES: usize = 8 << 20;

/// Who reads a tool's text.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Audience {
    /// It gets a page, with line numbers and notes on how to go on.
    #[default]
    Model,
    /// It would take a note for data and a page for the whole, so it gets bare data or an error.
    Script,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileCall {
    Read(ReadInput),
    Write(WriteInput),
    Edit(EditInput),
    Glob(GlobInput),
    Grep(GrepInput),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileReply {
    Text(String),
    /// A file that starts like a PNG, JPEG, GIF or WebP. The host decodes it before believing that.
    Image(#[serde(with = "serde_bytes")] Vec<u8>),
    /// The call failed and changed nothing. The text tells the model why, and what to try.
    Error(String),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct ReadInput {
    /// Absolute path of the file.
    pub file_path: String,
    /// First line to show, counted from 1.
    pub offset: Option<u64>,
    /// How many lines to show.
    pub limit: Option<u64>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct WriteInput {
    /// Absolute path of the file.
    pub file_path: String,
    /// The whole new content.
    pub content: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct EditInput {
    /// Absolute path of the file.
    pub file_path: String,
    /// The exact text to replace.
    pub old_string: String,
    /// The text to put in its place.
    pub new_string: String,
    /// Replace every occurrence.
    #[serde(default)]
    pub replace_all: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct GlobInput {
    /// A glob such as `**/*.{ts,tsx}`.
    pub pattern: String,
    /// Directory to search. Default: the working directory.
    pub path: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct GrepInput {
    /// A regular expression, in ripgrep's syntax.
    pub pattern: String,
    /// File or directory to search. Default: the working directory.
    pub path: Option<String>,
    /// Search only files that match this glob, such as `*.{ts,tsx}`.
    pub glob: Option<String>,
    /// Search only this ripgrep file type, such as `py` or `rust`.
    #[serde(rename = "type")]
    pub file_type: Option<String>,
    /// Default: `files_with_matches`.
    pub output_mode: Option<GrepMode>,
    /// Ignore case.
    #[serde(rename = "-i", default)]
    pub ignore_case: bool,
    /// Show line numbers in `content` mode. Default: true.
    #[serde(rename = "-n")]
    pub line_numbers: Option<bool>,
    /// Show only the matching parts in `content` mode.
    #[serde(rename = "-o", default)]
    pub only_matching: bool,
    /// Lines to show after each match.
    #[serde(rename = "-A")]
    pub after: Option<u64>,
    /// Lines to show before each match.
    #[serde(rename = "-B")]
    pub before: Option<u64>,
    /// Lines to show around each match.
    #[serde(rename = "-C")]
    pub around: Option<u64>,
    /// The same as `-C`.
    pub context: Option<u64>,
    /// Most entries to show. Default: 250; 0 for all.
    pub head_limit: Option<u64>,
    /// Entries to skip first.
    pub offset: Option<u64>,
    /// Let a match span lines, and `.` match a newline.
    #[serde(default)]
    pub multiline: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum GrepMode {
    #[default]
    FilesWithMatches,
    Content,
    Count,
}
