# Builds of the library that meet, fail or are killed. A script stands in for cargo; from_source.jl runs the real one.

using EnzymeRS, Test

const STAND_IN = raw"""
#!/bin/sh
here=$(dirname "$0")
echo >>"$here/runs"
mkdir -p "$CARGO_TARGET_DIR/release"
product=$CARGO_TARGET_DIR/release/$(basename "$LIBRARY")
head -c 1000 "$LIBRARY" >"$product"
case $BEHAVIOUR in
    fails) echo "error: linker cc not found"; exit 101 ;;
    is_killed) kill -KILL $PPID; exit ;;
    waits) for _ in $(seq 6000); do [ -e "$here/go" ] && break; sleep 0.1; done ;;
esac
cp "$LIBRARY" "$product"
"""

const SESSION = """
using EnzymeRS
try
    EnzymeRS.Native.library_handle()
    print("the library works")
catch failure
    showerror(stdout, failure::EnzymeRSError)
end
"""

"A folder with the stand-in, which also serves as the first depot."
function new_machine()
    machine = mktempdir()
    write(joinpath(machine, "cargo"), STAND_IN)
    chmod(joinpath(machine, "cargo"), 0o755)
    return machine
end

"Starts a session, and gives the process and the file of its output."
function start(machine::String, behaviour::String)
    command = addenv(
        `$(Base.julia_cmd()) --project=$(Base.active_project()) --startup-file=no -e $SESSION`,
        "ENZYMERS_LIBRARY" => "",
        "JULIA_DEPOT_PATH" => join([machine; DEPOT_PATH], ':'),
        "PATH" => machine * ':' * ENV["PATH"],
        "LIBRARY" => EnzymeRS.Native.library_path(),
        "BEHAVIOUR" => behaviour,
    )
    log = tempname(machine)
    return open(io -> run(pipeline(command; stdout = io, stderr = io); wait = false), log, "w"), log
end

output((process, log)) = (wait(process); read(log, String))
function shows_while_running((process, log), text::String)
    timedwait(() -> process_exited(process) || occursin(text, read(log, String)), 240)
    return process_running(process) && occursin(text, read(log, String))
end
runs(machine::String) = countlines(joinpath(machine, "runs"))

@testset "two processes build once" begin
    machine = new_machine()
    builder = start(machine, "waits")
    @test shows_while_running(builder, "is building")
    waiter = start(machine, "works")
    @test shows_while_running(waiter, "is waiting")
    touch(joinpath(machine, "go"))
    @test endswith(output(builder), "the library works")
    @test occursin(r"waiting for another process.*the library works$"s, output(waiter))
    @test output(start(machine, "works")) == "the library works"
    @test runs(machine) == 1
end

@testset "a build that failed or was killed is tried again" begin
    machine = new_machine()
    @test occursin(
        "cargo could not build the EnzymeRS library:\nerror: linker cc not found\nHint:",
        output(start(machine, "fails")),
    )
    @test !occursin("the library works", output(start(machine, "is_killed")))
    @test endswith(output(start(machine, "works")), "the library works")
    @test runs(machine) == 3
end

@testset "a depot that cannot be written" begin
    machine = new_machine()
    touch(joinpath(machine, "scratchspaces"))
    @test occursin("must be writable", output(start(machine, "works")))
end

@testset "other sources have another library" begin
    root = mktempdir()
    for name in ("Cargo.toml", "Cargo.lock", "crates")
        cp(joinpath(EnzymeRS.Native.package_root(), name), joinpath(root, name))
    end
    @test EnzymeRS.Native.build_key(root) == EnzymeRS.Native.build_key()
    open(println, joinpath(root, "crates", "enzymers-core", "src", "lib.rs"), "a")
    @test EnzymeRS.Native.build_key(root) != EnzymeRS.Native.build_key()
end
