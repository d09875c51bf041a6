# Usage: worker.jl REPORT CLAIMS FILE...
#
# Runs each file that no other worker has claimed, by making a folder in CLAIMS that is named after its
# position. Appends the file's name to REPORT before it runs, and "passed failed" after, with tabs.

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
    passed, failed = counts.cumulative_passes, counts.cumulative_fails + counts.cumulative_errors
    status = failed == 0 ? "ok    " : "FAILED"
    bounds = Support.FORCED_BOUNDS_CHECKS ? "yes" : "auto"
    println("$status $file (--check-bounds=$bounds): $passed of $(passed + failed) in $(round(Int, seconds)) s")
    flush(stdout)
    return passed, failed
end

function claim(path::String)
    try
        mkdir(path)
        return true
    catch failure
        failure isa Base.IOError && failure.code == Base.UV_EEXIST || rethrow()
        return false
    end
end

function main(report::String, claims::String, files::String...)
    record(text...) = open(io -> print(io, text...), report, "a")
    for (position, file) in enumerate(files)
        claim(joinpath(claims, string(position))) || continue
        record(file)
        passed, failed = run_file(file)
        record('\t', passed, '\t', failed, '\n')
    end
end

main(ARGS...)
