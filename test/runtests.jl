# Runs the files in the folders of test/, each in a module of its own, in two worker processes.
# Arguments select the files whose path contains one of them: `scripts/test api/ loops`.
#
# Bounds checks change the IR, so one worker forces them and the other leaves `@inbounds` in
# effect. Both run test/programs; the other files are dealt out between them.

const NOT_TESTS = ("support", "ecosystem")
const SECONDS_PER_FILE = 600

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

is_selected(file::String) = isempty(ARGS) || any(occursin(file), ARGS)

"Runs `files` in a worker until it ends, and gives `(passed, failed)` for each that finished."
function run_worker(files::Vector{String}, bounds::String)
    return mktemp() do report, _
        script = joinpath(@__DIR__, "support", "worker.jl")
        command = `$(Base.julia_cmd()) --project=$(Base.active_project()) --startup-file=no
                   --check-bounds=$bounds --threads=2 $script $report $files`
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

function main()
    files = test_files()
    any(is_selected, files) || error("no test file matches $(join(ARGS, " or "))")
    workers = map(enumerate(("yes", "auto"))) do (k, bounds)
        share = [
            file
            for (i, file) in enumerate(files)
            if startswith(file, "programs") || mod1(i, 2) == k
        ]
        return @async run_files(filter(is_selected, share), bounds)
    end
    passed, failed = sum(fetch, workers)
    println("Julia tests: $passed passed, $failed failed")
    return failed == 0 || exit(1)
end

main()
