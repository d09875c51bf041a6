# Usage: worker.jl REPORT FILE...  Appends "passed failed" to REPORT after each test file.

using Test

include("Support.jl")

function run_file(file::String)
    # Inside a parent, a test set records its failures without throwing.
    parent = Test.DefaultTestSet("worker")
    Test.push_testset(parent)
    seconds = @elapsed @testset "$file" begin
        path = joinpath(dirname(@__DIR__), file)
        Core.eval(
            Main,
            :(
                module $(Symbol(file))
                include($path)
                end
            ),
        )
    end
    Test.pop_testset()
    counts = Test.get_test_counts(parent)
    passed, failed = counts.cumulative_passes,
        counts.cumulative_fails + counts.cumulative_errors
    status = failed == 0 ? "ok    " : "FAILED"
    bounds = Support.FORCED_BOUNDS_CHECKS ? "yes" : "auto"
    println(
        "$status $file (--check-bounds=$bounds): $passed of $(passed + failed) in $(round(Int, seconds)) s",
    )
    flush(stdout)
    return passed, failed
end

for file in ARGS[2:end]
    passed, failed = run_file(file)
    open(io -> println(io, passed, " ", failed), ARGS[1], "a")
end
