//! A task or a message, from the command line or from stdin.

use std::io::Read;

use crate::Result;
use crate::exit::Failure;

/// About a million tokens. Anything larger belongs in a file that the agent reads.
const MAX_TASK_BYTES: usize = 4 << 20;

pub fn read(argument: String) -> Result<String> {
    let (text, place) = match argument.as_str() {
        "-" => (from_stdin()?, " on stdin"),
        _ => (argument, ""),
    };
    match text.trim().is_empty() {
        true => {
            Err(Failure::usage(format!("the task{place} is empty; say what the agent should do")))
        }
        false => Ok(text),
    }
}

fn from_stdin() -> Result<String> {
    let mut bytes = Vec::new();
    let read = std::io::stdin().take(MAX_TASK_BYTES as u64 + 1).read_to_end(&mut bytes);
    read.map_err(|cause| Failure::usage(format!("cannot read the task from stdin: {cause}")))?;
    if bytes.len() > MAX_TASK_BYTES {
        return Err(Failure::usage(format!(
            "the task is over the limit of {} MiB; put the long part in a file of the project, and \
             name that file in the task",
            MAX_TASK_BYTES >> 20
        )));
    }
    let text = decode(&bytes);
    if text.contains('\0') {
        return Err(Failure::usage("the task on stdin is not text; save it as UTF-8"));
    }
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").trim_end().to_owned())
}

/// UTF-16 shows in its byte order mark, or in the zero byte of its first character. In anything
/// else, a byte that is not UTF-8 is taken for Latin-1, so a pasted log with one is still a task.
pub fn decode(bytes: &[u8]) -> String {
    let unit = match bytes {
        [0xff, 0xfe, ..] | [1..=0xff, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..=0xff, ..] => u16::from_be_bytes,
        _ => {
            let chunks = bytes.utf8_chunks();
            let latin = |byte: &u8| char::from(*byte);
            return chunks
                .flat_map(|it| it.valid().chars().chain(it.invalid().iter().map(latin)))
                .collect();
        }
    };
    let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
    String::from_utf16_lossy(&units)
}
