# Builds the library with cargo, once for each state of the Rust sources, which are only read.

const LIBRARY_FILE = "libenzymers_julia." * Libdl.dlext

"Seconds after which the lock of a build whose process has died is broken."
const STALE_LOCK_AGE = 10

"Names what a build depends on."
function build_key(root::String = package_root())::String
    files = [joinpath(root, "Cargo.toml"), joinpath(root, "Cargo.lock")]
    for crate in ("enzymers-core", "enzymers-julia")
        for (folder, _, names) in walkdir(joinpath(root, "crates", crate)), name in names
            any(suffix -> endswith(name, suffix), (".rs", ".toml")) && push!(files, joinpath(folder, name))
        end
    end
    key = hash(Sys.MACHINE, hash(Compat.JULIA_RELEASE))
    for file in filter(isfile, files)
        key = hash(read(file, String), hash(chopprefix(file, root), key))
    end
    return string(key; base = 16, pad = 16)
end

"The library for these sources, from any depot, or else built into the first."
function built_library()::String
    key = build_key()
    for depot in DEPOT_PATH
        path = joinpath(scratch_path("library-$key", depot), LIBRARY_FILE)
        isfile(path) && return path
    end
    # Dispatch keeps the code for a build, which is rarely needed, out of the package image.
    return invokelatest(build_library, key)::String
end

function find_cargo()::String
    cargo = Sys.which("cargo")
    cargo === nothing &&
        refuse(
            "Install Rust 1.88 or later (https://rustup.rs) and start Julia again, " *
                "or install EnzymeRS_jll, or set ENZYMERS_LIBRARY to a library that is built.",
            "the EnzymeRS library has to be built, and `cargo` is not on PATH",
        )
    return cargo
end

function build_library(key::String)::String
    cargo = find_cargo()
    space = scratch_path("library-$key")
    path = joinpath(space, LIBRARY_FILE)
    try
        with_progress() do report
            with_build_lock(joinpath(mkpath(space), "lock"), report) do
                isfile(path) && return
                # An interrupted build leaves this folder, and the next one goes on from there.
                target = scratch_path("build-$key")
                report("EnzymeRS is building its library. This happens once, and takes a few minutes.")
                run_cargo(cargo, target, report)
                # A rename, so that the library is whole or absent.
                Base.Filesystem.rename(cargo_product(target), path)
                record_scratch_use(space)
                rm(target; recursive = true, force = true)
                report("EnzymeRS has built $path")
            end
        end
    catch failure
        failure isa Union{Base.IOError, SystemError} || rethrow()
        refuse(
            "The first entry of DEPOT_PATH must be writable and have 1 GB free.",
            "the EnzymeRS library could not be built in $space: ",
            sprint(showerror, failure),
        )
    end
    return path
end

"Calls `body` with a function that shows a line to the user."
function with_progress(body::Function)
    # Pkg holds back what a package prints as it precompiles, so that goes straight to the terminal, where
    # it replaces Pkg's spinner. A parent that has a terminal asks for colour.
    terminal = nothing
    if Compat.generating_output() && Compat.JLOptions().color == 1
        try
            terminal = open("/dev/tty"; write = true, create = false, truncate = false)
        catch failure
            failure isa SystemError || rethrow()
        end
    end
    terminal === nothing && return body(line -> (println(stderr, line); flush(stderr)))
    try
        return body(line -> (write(terminal, "\r\e[J$line\n"); flush(terminal)))
    finally
        close(terminal)
    end
end

function with_build_lock(body::Function, file::String, report::Function)
    held = trymkpidlock(file; stale_age = STALE_LOCK_AGE)
    if held === false
        report("EnzymeRS is waiting for another process to build its library.")
        held = mkpidlock(file; stale_age = STALE_LOCK_AGE)
    end
    try
        return body()
    finally
        close(held)
    end
end

function run_cargo(cargo::String, target::String, report::Function)
    # The user's own build folders are not used: there cargo would take two copies of the sources for one.
    command = addenv(
        Cmd(`$cargo build --release --locked --workspace --lib --color=never`; dir = package_root()),
        "CARGO_TARGET_DIR" => target,
        "CARGO_BUILD_BUILD_DIR" => target,
        "CARGO_INCREMENTAL" => "0",
        "JLRS_JULIA_DIR" => dirname(Sys.BINDIR),
    )
    output, lines = Pipe(), String[]
    process = run(pipeline(command; stdout = output, stderr = output); wait = false)
    close(output.in)
    try
        for line in eachline(output)
            report(line)
            push!(lines, line)
        end
        wait(process)
    finally
        kill(process)
        close(output)
    end
    success(process) ||
        refuse(
            "The build needs Rust 1.88 or later, a C compiler, Julia's header files and access to crates.io. " *
                "It is tried again when Julia next loads EnzymeRS.",
            "cargo could not build the EnzymeRS library:\n",
            join(last(lines, 20), '\n'),
        )
    return nothing
end

"The library is one folder deeper if the user's configuration names a target."
function cargo_product(target::String)::String
    folders = [target; readdir(target; join = true)]
    products = filter(isfile, joinpath.(folders, "release", LIBRARY_FILE))
    isempty(products) && refuse("Check cargo's configuration.", "cargo left no $LIBRARY_FILE in ", target)
    return first(products)
end
