//! The command's input, output and messages. The path `-` is a standard stream.

use std::{
    fmt::Display,
    fs,
    io::{self, Read, Write},
    path::Path,
};

fn is_standard(path: &Path) -> bool {
    path == Path::new("-")
}

/// What messages call the input.
pub fn input_name(path: &Path) -> String {
    if is_standard(path) { "<stdin>".into() } else { path.to_string_lossy().into() }
}

pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    if !is_standard(path) {
        return fs::read(path);
    }
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).map(|_| bytes)
}

pub fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    if !is_standard(path) {
        return fs::write(path, bytes);
    }
    let mut output = io::stdout().lock();
    match output.write_all(bytes).and_then(|()| output.flush()) {
        // A reader such as `head` has seen enough.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Unlike `eprintln!`, this does not panic if nobody reads the messages.
pub fn say(severity: &str, message: impl Display) {
    writeln!(io::stderr(), "{severity}: {message}").ok();
}
