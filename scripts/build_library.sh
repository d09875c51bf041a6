#!/usr/bin/env bash
# Usage: build_library.sh PREFIX
# Builds the library for distribution, and installs it and the licence in BinaryBuilder's layout.
# build_tarballs.jl and scripts/package both run this. JLRS_JULIA_DIR has Julia's headers and libraries.
set -euo pipefail

prefix=$1
root=$(cd "$(dirname "$0")/.." && pwd -P)
cargo_home=${CARGO_HOME:-$HOME/.cargo}
triple=${CARGO_BUILD_TARGET:-$(rustc -vV | sed -n 's/^host: //p')}
cd "$root"

# Since the target is named, the flags below do not reach build scripts and macros, which are shared
# with a developer's build, and the rest goes into a folder of its own.
target=$(mkdir -p "${CARGO_TARGET_DIR:-target}" && cd "${CARGO_TARGET_DIR:-target}" && pwd -P)
export CARGO_INCREMENTAL=0 CARGO_PROFILE_RELEASE_DEBUG=false CARGO_TARGET_DIR=$target

# The messages of panics name source files. Of several prefixes that match, the last counts.
cargo fetch --locked --target "$triple"
flags=(
    "--remap-path-prefix=$root=."
    "--remap-path-prefix=$target=target"
    "--remap-path-prefix=$cargo_home=cargo"
    "--remap-path-prefix=$(rustc --print sysroot)=rust"
)
for registry in "$cargo_home"/registry/src/*; do
    flags+=("--remap-path-prefix=$registry=dependencies")
done
[[ $triple == *musl* ]] && flags+=(-Ctarget-feature=-crt-static)
# So do the assertions in Julia's headers, which jlrs compiles.
printf -v c_flag %q "-ffile-prefix-map=$JLRS_JULIA_DIR=julia"
export CC_SHELL_ESCAPED_FLAGS=1 CFLAGS=$c_flag
CARGO_ENCODED_RUSTFLAGS=$(IFS=$'\x1f' && echo "${flags[*]}") \
    cargo build --release --locked --target "$triple" --workspace --lib

library=libenzymers_julia.so
[[ $triple == *apple* ]] && library=libenzymers_julia.dylib
for path in "$root/crates" "$target" "$cargo_home" "$JLRS_JULIA_DIR"; do
    if grep -aqF "$path/" "$target/$triple/release/$library"; then
        echo "$library holds a path of this machine: $path" >&2
        exit 1
    fi
done

mkdir -p "$prefix/lib" "$prefix/share/licenses/EnzymeRS"
install -m 0755 "$target/$triple/release/$library" "$prefix/lib/$library"
install -m 0644 LICENSE "$prefix/share/licenses/EnzymeRS/LICENSE"
