# Runs the files in the folders of test/, each in a module of its own, in two worker processes at a time.
# Arguments select the files whose path contains one of them: `scripts/test api/ loops`.
#
# Bounds checks change the IR, so a file may ask for them in its opening comment. With the line
# `# Bounds checks: forced` it runs under `--check-bounds=yes`. Without such a line `@inbounds` is in
# effect, and with `# Bounds checks: forced, default` the file runs both ways.
#
# The files in test/ecosystem need registered packages, which their first line names. They come
# from the environment that ENZYMERS_ECOSYSTEM names, or else from that folder's project. Each
# file has a process to itself, and is skipped if its packages do not load, or if the environment
# variable in a line `# Variables: NAME` is not set.

const NOT_TESTS = ("support", "ecosystem")
const SECONDS_PER_FILE = 1200
const PATH_SEPARATOR = Sys.iswindows() ? ';' : ':'
const ECOSYSTEM = abspath(get(ENV, "ENZYMERS_ECOSYSTEM", joinpath(@__DIR__, "ecosystem")))

function test_files()
    folders = filter(name -> isdir(joinpath(@__DIR__, name)) && name ∉ NOT_TESTS, readdir(@__DIR__))
    return sort!([
        relpath(joinpath(directory, name), @__DIR__)
        for folder in folders
        for (directory, _, names) in walkdir(joinpath(@__DIR__, folder))
        for name in names
        if endswith(name, ".jl")
    ])
end

function ecosystem_files()
    names = filter(endswith(".jl"), readdir(joinpath(@__DIR__, "ecosystem")))
    return joinpath.("ecosystem", names)
end

is_selected(file::String) = isempty(ARGS) || any(occursin(file), ARGS)

function julia_command(bounds::String)
    return `$(Base.julia_cmd()) --project=$(Base.active_project()) --startup-file=no
            --check-bounds=$bounds`
end

"Files for one kind of worker. Any number of workers may claim files from it."
struct Batch
    bounds::String
    files::Vector{String}
    claims::String
end

Batch(bounds::String, files::Vector{String}) = Batch(bounds, files, mktempdir())

unclaimed(batch::Batch) = length(batch.files) - length(readdir(batch.claims))

"Runs a worker until it ends, and gives whether it ended well, and the fields of its report's lines."
function run_worker(batch::Batch)
    return mktemp() do report, _
        script = joinpath(@__DIR__, "support", "worker.jl")
        command = `$(julia_command(batch.bounds)) --threads=2 $script $report $(batch.claims)
                   $(batch.files)`
        worker = run(pipeline(command; stdout, stderr); wait = false)
        watchdog = Timer(_ -> time() - mtime(report) > SECONDS_PER_FILE && kill(worker, Base.SIGKILL), 5; interval = 5)
        wait(worker)
        close(watchdog)
        return success(worker), split.(eachline(report), '\t')
    end
end

"`[passed, failed]` over the files that are left. One that crashes or hangs its worker counts as one failure."
function run_batch(batch::Batch)
    counts = [0, 0]
    function fail(what::AbstractString, reason::String)
        println("FAILED $what (--check-bounds=$(batch.bounds)): the worker $reason")
        return [0, 1]
    end
    while unclaimed(batch) > 0
        succeeded, lines = run_worker(batch)
        isempty(lines) && !succeeded && return counts + fail("$(unclaimed(batch)) files", "did not start")
        for (file, results...) in lines
            counts += isempty(results) ? fail(file, "crashed or hung") : parse.(Int, results)
        end
    end
    return counts
end

"`[passed, failed, skipped]` for a file of test/ecosystem."
function run_ecosystem_file(file::String)
    packages = only(match(r"^# Needs: (.+)$", readline(joinpath(@__DIR__, file))))
    variable = match(r"^# Variables: (\w+)$"m, read(joinpath(@__DIR__, file), String))
    if variable !== nothing && !haskey(ENV, variable[1])
        println("skipped $file: $(variable[1]) is not set")
        return [0, 0, 1]
    end
    load_path = join(("@", ECOSYSTEM, "@stdlib"), PATH_SEPARATOR)
    return withenv("JULIA_LOAD_PATH" => load_path) do
        success(`$(julia_command("auto")) -e "import $packages"`) && return [run_batch(Batch("auto", [file])); 0]
        println("skipped $file: cannot load $packages from $ECOSYSTEM")
        return [0, 0, 1]
    end
end

"""
The batches in order, as the value of `--check-bounds` and a group of files. The first two each precompile one image of
the package, side by side. The last has only short files, so that both workers finish at about the same time.
"""
const BATCHES = [
    ("auto", "package"),
    ("yes", "other"),
    ("yes", "package"),
    ("auto", "other"),
    ("auto", "programs"),
    ("yes", "programs"),
]

function group_of(file::String)
    folder = first(splitpath(file))
    return folder in ("package", "programs") ? folder : "other"
end

const CHECK_BOUNDS = Dict("forced" => "yes", "default" => "auto")

"The values of `--check-bounds` that `file` asks to run with."
function declared_bounds(file::String)
    line = match(r"^# Bounds checks: (.+)$"m, read(joinpath(@__DIR__, file), String))
    return map(line === nothing ? ["default"] : split(line[1], ", ")) do word
        return get(() -> error("$file: bounds checks are `forced` or `default`, not `$word`"), CHECK_BOUNDS, word)
    end
end

function main()
    # Statistics cannot be among the test dependencies, since Pkg looks it up in a registry.
    ENV["JULIA_LOAD_PATH"] = join(("@", "@stdlib"), PATH_SEPARATOR)
    files, ecosystem = test_files(), filter(is_selected, ecosystem_files())
    any(is_selected, [files; ecosystem]) || error("no test file matches $(join(ARGS, " or "))")
    batches = map(BATCHES) do (bounds, group)
        belongs(file) = group_of(file) == group && bounds in declared_bounds(file) && is_selected(file)
        return Batch(bounds, filter(belongs, files))
    end
    # Whichever of the two runs out of batches first helps with the other's.
    finished = asyncmap(run_batch, [batches; batches]; ntasks = 2)
    counts = [sum(finished); 0]
    passed, failed, skipped = sum(run_ecosystem_file, ecosystem; init = counts)
    println("Julia tests: $passed passed, $failed failed, $skipped skipped")
    return failed == 0 || exit(1)
end

main()
