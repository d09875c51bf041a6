# Runs every benchmark that needs no GPU and no other package, each in a process of its own.
#
#     scripts/julia benchmark/run.jl [--peer=LIBRARY] [--chart=FILE.svg]
#
# `reverse.jl` describes the peer.

include("chart.jl")

const SCRIPTS = [
    "reverse",
    "workloads",
    "styles",
    "batched",
    "hvp",
    "linear_algebra",
    "rules",
    "checkpoints",
    "small_objects",
    "growth",
    "latency",
]

"Shows a script's output as it comes, and returns its lines and whether it succeeded."
function run_script(name::String, arguments::Vector{String})
    println("\n## ", name, "\n")
    script = joinpath(@__DIR__, name * ".jl")
    process = open(`$(Base.julia_cmd()) --project=$(Base.active_project()) --startup-file=no $script $arguments`)
    lines = [(println(line); line) for line in eachline(process)]
    return lines, success(process)
end

function main(arguments::Vector{String})
    peer, chart = filter(startswith("--peer="), arguments), filter(startswith("--chart="), arguments)
    unknown = setdiff(arguments, peer, chart)
    isempty(unknown) || error("there is no option $(first(unknown))")
    results = Dict(name => run_script(name, name == "reverse" ? peer : String[]) for name in SCRIPTS)
    for option in chart
        tables = (first(results[name]) for name in ("reverse", "workloads"))
        open(io -> write_chart(io, tables...), chopprefix(option, "--chart="), "w")
    end
    failed = filter(name -> !last(results[name]), SCRIPTS)
    return isempty(failed) || error("these failed or missed their target: ", join(failed, ", "))
end

main(ARGS)
