# Judges the calls of every exported function, and prints those that are not right.
#
#     scripts/julia -O0 test/support/sweep/campaign.jl REPORT [--shard=1/1] [NAME...]
#
# REPORT gets a line for each call, and a run goes on from where an earlier one with that file stopped.
# The calls run in a worker, so that a crash or a hang is a failure like any other.
# Exits with 0 if each call is right, or refused and in the manual.

push!(LOAD_PATH, "@stdlib")
include("Sweep.jl")
using .Sweep

const SECONDS_PER_CALL = 400
"Compiled code is never freed, so a worker is replaced after this many calls."
const CALLS_PER_WORKER = 400

"The fields of each line: function, call, outcome, points, seconds, detail. A line without a call ends a function."
records(report::String) = split.(eachline(report), '\t')

function record(report::String, fields...)
    text = join((replace(string(field), r"\s+" => " ") for field in fields), '\t')
    return open(io -> print(io, text), report, "a")
end

function option(name::String, default::String)
    k = findfirst(startswith("--$name="), ARGS)
    return k === nothing ? default : chopprefix(ARGS[k], "--$name=")
end

function remaining_functions(report::String)
    shard, shards = parse.(Int, split(option("shard", "1/1"), '/'))
    wanted = filter(!startswith("--"), ARGS[2:end])
    finished = [fields[1] for fields in records(report) if isempty(fields[2])]
    return filter(swept_functions()[shard:shards:end]) do (; name)
        return (isempty(wanted) || name in wanted) && name ∉ finished
    end
end

"A line is begun before its work and ended after it, so that one which is left open names what crashed."
function line(work::Function, report::String, name::String, call::String)
    record(report, name, call, "")
    seconds = @elapsed outcome, points, detail = work()
    record(report, outcome, points, round(seconds; digits = 1), detail)
    return open(println, report, "a")
end

function work(report::String)
    judged, count = [fields[2] for fields in records(report)], 0
    for subject in remaining_functions(report)
        name = subject.name
        for call in calls_of(subject)
            call.name in judged && continue
            line(() -> judge(call), report, name, call.name)
            count += 1
        end
        line(() -> (:finished, 0, ""), report, name, "")
        count >= CALLS_PER_WORKER && break
    end
    return nothing
end

function run_worker(report::String)
    command = `$(Base.julia_cmd()) --project=$(Base.active_project()) --startup-file=no
               $(@__FILE__) $report $(ARGS[2:end]) --worker`
    touch(report)
    worker = run(pipeline(Cmd(command; dir = mktempdir()); stderr); wait = false)
    watchdog = Timer(5; interval = 5) do _
        return time() - mtime(report) > SECONDS_PER_CALL && kill(worker, Base.SIGKILL)
    end
    wait(worker)
    close(watchdog)
    if endswith(read(report, String), '\t')
        open(io -> println(io, "crashed\t0\t0\tthe worker crashed or hung"), report, "a")
    elseif !success(worker)
        error("the worker stopped outside a derivative, in `$(remaining_functions(report)[1].name)`")
    end
    return nothing
end

function summarise(report::String)
    calls = filter(fields -> !isempty(fields[2]), records(report))
    passed = true
    for (name, call, outcome, _, _, detail) in calls
        outcome in ("right", "unfit") && continue
        is_known = outcome == "refused" && is_listed(name)
        println(is_known ? "listed" : uppercase(outcome), ' ', call, ": ", detail)
        passed &= is_known
    end
    tally = ["$(count(c -> c[3] == String(o), calls)) $o" for o in Sweep.OUTCOMES]
    points = sum(fields -> parse(Int, fields[4]), calls; init = 0)
    functions = length(unique(first.(calls)))
    println("$(length(calls)) calls of $functions functions at $points points: ", join(tally, ", "))
    return passed
end

function main(report::String)
    "--worker" in ARGS && return work(report)
    touch(report)
    while !isempty(remaining_functions(report))
        run_worker(report)
    end
    return summarise(report) || exit(1)
end

main(abspath(ARGS[1]))
