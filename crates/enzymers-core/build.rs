//! Links the LLVM that ships with Julia, so that the core and Julia share one copy.

use std::{env, path::PathBuf, process::Command};

fn julia_directory() -> PathBuf {
    if let Some(directory) = env::var_os("JLRS_JULIA_DIR") {
        return directory.into();
    }
    let output = Command::new("julia")
        .args(["--startup-file=no", "-e", "print(dirname(Sys.BINDIR))"])
        .output()
        .expect("Julia was not found: put it on PATH, set JLRS_JULIA_DIR, or use scripts/cargo");
    String::from_utf8_lossy(&output.stdout).into_owned().into()
}

fn main() {
    println!("cargo::rerun-if-env-changed=JLRS_JULIA_DIR");
    let libraries = julia_directory().join("lib").join("julia");
    let libraries = libraries.display();
    println!("cargo::rustc-link-search=native={libraries}");
    println!("cargo::rustc-link-lib=dylib=LLVM");
    println!("cargo::rustc-link-arg=-Wl,-rpath,{libraries}");
    // Executables in other crates read this as DEP_JULIA_LLVM_LIBRARIES.
    println!("cargo::metadata=libraries={libraries}");
}
