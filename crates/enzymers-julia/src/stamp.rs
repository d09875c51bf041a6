//! What the library was built for. `julia/src/native/check.jl` is the other half.

use std::ffi::c_char;

/// Keeps the stamp in the file, where the package looks for it: a library for another Julia may not even load.
///
/// `interface` goes up, here and in the package, whenever what the two exchange changes. `llvm` is that of `llvm-sys`.
#[unsafe(no_mangle)]
pub extern "C" fn enzymers_stamp() -> *const c_char {
    let stamp = concat!(
        "EnzymeRS library stamp: version=",
        env!("CARGO_PKG_VERSION"),
        " interface=15 julia=",
        env!("ENZYMERS_JULIA_SERIES"),
        " llvm=18\0"
    );
    stamp.as_ptr().cast()
}
