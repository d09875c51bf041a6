//! Links the Julia that `jl-sys` found, and records its version for the library's stamp.

use std::env;

fn detected(name: &str) -> String {
    env::var(format!("DEP_JULIA_{name}")).expect("the build script of jl-sys sets this")
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let version = detected("VERSION");
    let (series, _patch) = version.rsplit_once('.').expect("a version has three parts");
    println!("cargo::rustc-env=ENZYMERS_JULIA_SERIES={series}");

    // Under BinaryBuilder `jl-sys` links nothing, and this folder also holds LLVM.
    println!("cargo::rustc-link-search=native={}/lib", detected("JULIA_DIR"));
    println!("cargo::rustc-link-lib=dylib=julia");

    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "macos") {
        // The default is the path at which the library was built.
        println!("cargo::rustc-link-arg-cdylib=-Wl,-install_name,@rpath/libenzymers_julia.dylib");
    }
}
