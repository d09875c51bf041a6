# Judges the random programs of a range of seeds, and prints each failure with a shrunk program.
#
#     scripts/julia test/support/fuzz/campaign.jl FIRST LAST [--updates] [--no-shrink]
#
# `--updates` takes the programs of `updates.jl`, which are meant for Julia's default level of optimisation.
# The programs run in a worker, so that a crash or a hang is a failure like any other.

using Serialization

include("Fuzz.jl")
using .Fuzz

const SECONDS_PER_PROGRAM = 600
"Compiled code is never freed, so a worker is replaced after this many programs."
const PROGRAMS_PER_WORKER = 500

function serve()
    replies = stdout
    redirect_stdout(stderr)
    while !eof(stdin)
        serialize(replies, judge(deserialize(stdin)...))
        flush(replies)
    end
end

mutable struct Worker
    process::Union{Nothing, Base.Process}
    programs::Int
end

function remote_judge(worker::Worker, program::Expr, modes::Vector, shapes::Tuple)
    if worker.process === nothing || (worker.programs += 1) >= PROGRAMS_PER_WORKER
        worker.process === nothing || close(worker.process)
        command = `$(Base.julia_cmd()) --project=$(Base.active_project()) --startup-file=no $(@__FILE__) --serve`
        worker.process, worker.programs = open(command, "r+"), 0
    end
    process = worker.process
    watchdog = Timer(_ -> kill(process, Base.SIGKILL), SECONDS_PER_PROGRAM)
    try
        serialize(process, (program, modes, shapes))
        return deserialize(process)
    catch failure
        failure isa Union{EOFError, Base.IOError} || rethrow()
        worker.process = nothing
        return "some mode" => "crash: the worker crashed or hung"
    finally
        close(watchdog)
    end
end

kind(verdict) = verdict isa Pair ? first(split(last(verdict), ':')) : verdict

function shrunk(worker::Worker, program::Expr, modes::Vector, shapes::Tuple, verdict::Pair)
    failing = filter(mode -> first(verdict) in (first(mode), "some mode"), modes)
    return shrink(smaller -> kind(remote_judge(worker, smaller, failing, shapes)) == kind(verdict), program)
end

function main(case::Function, seeds::UnitRange{Int}, shrinks::Bool)
    worker, counts = Worker(nothing, 0), Dict(:agreed => 0, :unfit => 0, :failed => 0)
    for seed in seeds
        program, modes, shapes = case(seed)
        verdict = remote_judge(worker, program, modes, shapes)
        counts[verdict isa Pair ? :failed : verdict] += 1
        if verdict isa Pair
            println("Seed $seed, $(first(verdict)): $(last(verdict))")
            shrinks && println(program_text(shrunk(worker, program, modes, shapes, verdict)))
        end
        (seed % 50 == 0 || seed == last(seeds)) &&
            println("Up to seed $seed: $(counts[:agreed]) agreed, $(counts[:failed]) failed, $(counts[:unfit]) unfit")
        flush(stdout)
    end
    return counts[:failed] == 0 || exit(1)
end

ARGS == ["--serve"] ?
    serve() :
    main(
        "--updates" in ARGS ? Fuzz.updates_case : Fuzz.general_case,
        parse(Int, ARGS[1]):parse(Int, ARGS[2]),
        "--no-shrink" ∉ ARGS,
    )
