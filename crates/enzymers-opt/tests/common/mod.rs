//! Running the command.

use std::{
    io::Write,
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
