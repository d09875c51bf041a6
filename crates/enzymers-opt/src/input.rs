//! Reading the input module.

use std::{
    env, fs,
    io::{self, Read, Write},
    path::Path,
    process::{Command, Stdio},
};

use enzymers_core::llvm::{self, ContextRef, Module};

use crate::Failure;

pub fn read(context: ContextRef, path: &Path, trust_bitcode: bool) -> Result<Module, Failure> {
    let is_standard = path == Path::new("-");
    let name = if is_standard { "<stdin>".into() } else { path.to_string_lossy() };
    let source = if is_standard { standard_input() } else { fs::read(path) }.map_err(Failure::io("read", path))?;
    if llvm::is_bitcode(&source) && !trust_bitcode && crashes_reader(&source).map_err(Failure::io("check", path))? {
        return Err(Failure::Input(format!("{name} is corrupt bitcode")));
    }
    context.parse_verified(&source, &name).map_err(Failure::Input)
}

fn standard_input() -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// LLVM's reader can crash on corrupt bitcode, so a copy of this command reads it first.
fn crashes_reader(bitcode: &[u8]) -> io::Result<bool> {
    let mut command = Command::new(env::current_exe()?);
    command.args(["--trust-bitcode", "-"]).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = command.spawn()?;
    child.stdin.take().map_or(Ok(()), |mut input| input.write_all(bitcode))?;
    Ok(!matches!(child.wait()?.code(), Some(0 | 1)))
}
