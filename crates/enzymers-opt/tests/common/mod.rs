//! Running the command, and reading the file tests.

// Each test uses a part of this.
#![allow(dead_code)]

use std::{
    fs,
    io::Write,
    path::Path,
    process::{Command, Stdio},
};

pub struct Finished {
    /// None if a signal ended it.
    pub status: Option<i32>,
    pub output: Vec<u8>,
    pub messages: String,
}

impl Finished {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.output).into_owned()
    }
}

pub fn opt(arguments: &[&str], input: &[u8]) -> Finished {
    let mut command = Command::new(env!("CARGO_BIN_EXE_enzymers-opt"));
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().expect("the command starts");
    // A command that rejects its arguments closes the pipe unread.
    let _ = child.stdin.take().expect("its input is a pipe").write_all(input);
    let ended = child.wait_with_output().expect("the command ends");
    Finished {
        status: ended.status.code(),
        output: ended.stdout,
        messages: String::from_utf8_lossy(&ended.stderr).into(),
    }
}

/// The name and the text of each case in `tests/files`, in the order of their names.
pub fn file_cases() -> Vec<(String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/files");
    let entries = |directory: &Path| fs::read_dir(directory).expect("a directory").flatten().map(|entry| entry.path());
    let mut all = Vec::new();
    for path in entries(&root).flat_map(|topic| entries(&topic)) {
        let name = path.strip_prefix(&root).unwrap_or(&path).with_extension("").display().to_string();
        all.extend(cases(&name, &fs::read_to_string(&path).expect("a test")));
    }
    all.sort();
    all
}

/// What precedes the first case is shared by all of them.
fn cases(name: &str, text: &str) -> Vec<(String, String)> {
    let mut parts = text.split("; CASE: ");
    let shared = parts.next().unwrap_or_default();
    let named = parts.filter_map(|part| part.split_once('\n'));
    let cases: Vec<_> = named.map(|(case, module)| (format!("{name}::{case}"), format!("{shared}{module}"))).collect();
    if cases.is_empty() { vec![(name.to_owned(), text.to_owned())] } else { cases }
}
