//! Lets the command and its tests find Julia's LLVM when they run.

fn main() {
    let libraries = std::env::var("DEP_JULIA_LLVM_LIBRARIES").expect("the core's build script sets this");
    println!("cargo::rerun-if-env-changed=DEP_JULIA_LLVM_LIBRARIES");
    println!("cargo::rustc-link-arg=-Wl,-rpath,{libraries}");
}
