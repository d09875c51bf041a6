# Sourced by the other scripts. Sets `root`, `cache` and `julia`, installing Julia if need be.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/enzymers
julia_series=1.12

say() { echo "enzymers: $*" >&2; }

have() { command -v "$1" >/dev/null 2>&1; }

# The real executable behind a launcher such as juliaup's.
julia_executable() { "$@" --startup-file=no -e 'print(joinpath(Sys.BINDIR, "julia"))'; }

find_julia() {
    local found installer prefix=$cache/julia-$julia_series
    if found=$(command -v julia) && ! [ "$found" -ef "$root/scripts/julia" ]; then
        case $("$found" --version 2>/dev/null) in
            "julia version $julia_series."*) echo "$found"; return ;;
        esac
    fi
    if [ -x "$prefix/bin/julia" ]; then
        echo "$prefix/bin/julia"
        return
    fi
    for installer in micromamba mamba conda; do
        have "$installer" || continue
        say "installing Julia $julia_series into $prefix with $installer"
        mkdir -p "$cache"
        if "$installer" create --yes --quiet --prefix "$prefix" --override-channels \
            --channel conda-forge "julia=$julia_series" >&2; then
            echo "$prefix/bin/julia"
            return
        fi
        rm -rf "$prefix"
    done
    if have juliaup; then
        julia "+$julia_series" --version >/dev/null 2>&1 || juliaup add "$julia_series" >&2
        julia_executable julia "+$julia_series" && return
    fi
    say "Julia $julia_series was not found. Put it on PATH, or install juliaup, micromamba," \
        "mamba or conda, and this script will fetch it."
    return 1
}

# Has cargo link against the Julia that the scripts use.
prepare_cargo() {
    have cargo || { say "cargo was not found. Install Rust, for example with rustup."; exit 1; }
    JLRS_JULIA_DIR=$(dirname "$(dirname "$(julia_executable "$julia")")")
    export JLRS_JULIA_DIR
}

# Lets Pkg work without a package server, which takes a registry in some depot. An empty one
# goes into a depot of our own, behind the user's.
keep_pkg_offline() {
    local registry=$cache/depot/registries/Empty
    if ! [ -f "$registry/Registry.toml" ]; then
        mkdir -p "$registry"
        printf '%s\n' 'name = "Empty"' 'uuid = "5d3b1c0e-8f4a-4e57-9b62-0c7a41e9d2f3"' \
            '[packages]' >"$registry/Registry.toml"
    fi
    local depots=${JULIA_DEPOT_PATH:-$HOME/.julia}
    export JULIA_DEPOT_PATH=${depots%:}:$cache/depot: JULIA_PKG_OFFLINE=true JULIA_PKG_SERVER=
}

julia=$(find_julia) || exit 1
