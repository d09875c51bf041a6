# Runs the files in the folders of test/, each in a module of its own, in two worker processes at a time.
# Arguments select the files whose path contains one of them: `scripts/test api/ loops`.
#
# Bounds checks change the IR, so some workers force them and the others leave `@inbounds` in
# effect. Most of test/corpus runs both ways; the other files are dealt out between the two.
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
    folders = filter(
        name -> isdir(joinpath(@__DIR__, name)) && name ∉ NOT_TESTS,
        readdir(@__DIR__),
    )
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

"Runs `files` in a worker until it ends, and gives `(passed, failed)` for each that finished."
function run_worker(files::Vector{String}, bounds::String)
    return mktemp() do report, _
        script = joinpath(@__DIR__, "support", "worker.jl")
        command = `$(julia_command(bounds)) --threads=2 $script $report $files`
        worker = run(pipeline(command; stdout, stderr); wait = false)
        watchdog = Timer(
            _ -> time() - mtime(report) > SECONDS_PER_FILE && kill(worker, Base.SIGKILL),
            5;
            interval = 5,
        )
        wait(worker)
        close(watchdog)
        return [parse.(Int, split(line)) for line in eachline(report)]
    end
end

"`[passed, failed]` over `files`. A file that crashes or hangs its worker counts as one failure."
function run_files(files::Vector{String}, bounds::String)
    counts = Vector{Int}[]
    while length(counts) < length(files)
        append!(counts, run_worker(files[(length(counts) + 1):end], bounds))
        length(counts) == length(files) && break
        println(
            "FAILED $(files[length(counts) + 1]) (--check-bounds=$bounds): the worker crashed or hung",
        )
        push!(counts, [0, 1])
    end
    return sum(counts; init = [0, 0])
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
        success(`$(julia_command("auto")) -e "import $packages"`) &&
            return [run_files([file], "auto"); 0]
        println("skipped $file: cannot load $packages from $ECOSYSTEM")
        return [0, 0, 1]
    end
end

"The workers, in an order in which two at a time finish at about the same time."
const JOBS = [
    ("auto", "corpus"),
    ("yes", "other"),
    ("auto", "programs"),
    ("auto", "other"),
    ("yes", "corpus"),
    ("yes", "programs"),
]

"The slowest files, which leave `@inbounds` in effect only."
const RUN_ONCE = joinpath.(
    "corpus",
    ("array_functions.jl", "base_math.jl", "dynamic.jl", "scalar_math.jl"),
)

kind_of(file::String) = dirname(file) in ("corpus", "programs") ? dirname(file) : "other"

function runs_with(bounds::String, file::String, position::Int)
    kind_of(file) == "corpus" && return bounds == "auto" || file ∉ RUN_ONCE
    return isodd(position) == (bounds == "yes")
end

function main()
    # Statistics cannot be among the test dependencies, since Pkg looks it up in a registry.
    ENV["JULIA_LOAD_PATH"] = join(("@", "@stdlib"), PATH_SEPARATOR)
    files, ecosystem = test_files(), filter(is_selected, ecosystem_files())
    any(is_selected, [files; ecosystem]) ||
        error("no test file matches $(join(ARGS, " or "))")
    finished = asyncmap(JOBS; ntasks = 2) do (bounds, kind)
        share = [
            file
            for (i, file) in enumerate(files)
            if kind_of(file) == kind && runs_with(bounds, file, i)
        ]
        return run_files(filter(is_selected, share), bounds)
    end
    counts = [sum(finished); 0]
    passed, failed, skipped = sum(run_ecosystem_file, ecosystem; init = counts)
    println("Julia tests: $passed passed, $failed failed, $skipped skipped")
    return failed == 0 || exit(1)
end

main()
