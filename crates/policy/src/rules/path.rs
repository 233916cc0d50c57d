//! Path patterns in gitignore syntax.

/// What a tool does to a file, and so which rules bind it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Edit,
}

impl Access {
    pub fn of_tool(tool: &str) -> Option<Access> {
        match tool {
            "Read" | "Grep" | "Glob" => Some(Access::Read),
            "Edit" | "Write" | "MultiEdit" | "NotebookEdit" => Some(Access::Edit),
            _ => None,
        }
    }
}

/// Refuses a pattern that could not mean what its author hoped.
pub fn check(pattern: &str) -> Result<(), String> {
    if pattern.starts_with('!') {
        return Err("`!` makes no exception, since deny beats allow; narrow the other rule".into());
    }
    Ok(())
}
