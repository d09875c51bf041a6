# `tape_report`.
# Bounds checks: forced

using EnzymeRS, Test, Main.Support

"The bytes that the report gives for each line of this file."
function by_line(mode, f, args...)
    text = sprint(EnzymeRS.tape_report, mode, f, args...)
    rows = eachmatch(r"^ *(\d+) +\d+%.*tape_report\.jl:(\d+)$"m, text)
    found = mergewith(+, Dict{Int, Int}(), (Dict(parse(Int, row[2]) => parse(Int, row[1])) for row in rows)...)
    @test startswith(text, "The tape holds $(sum(values(found); init = 0)) bytes")
    return found
end

const FIRST = @__LINE__() + 1
function phases(x, n)
    y = x[1]
    for i in 1:n
        y = y * y / 2 + x[i % 2 + 1] / 10
    end
    kept = x
    for _ in 1:10
        kept = kept .* kept
    end
    return y + Base.inferencebarrier(sum)(kept)::Float64
end

@testset "bytes go to the lines that cause them" begin
    x = wave(1000)
    for mode in (Reverse, ReverseSplitNoPrimal)
        short, long = by_line(mode, phases, x, 1000), by_line(mode, phases, x, 101_000)
        grown = [line for line in keys(long) if long[line] != short[line]]
        @test sum(line -> long[line] - short[line], grown) == 800_000
        @test grown ⊆ FIRST .+ (2:4)
        # Ten arrays and their shadows.
        @test 160_000 <= short[FIRST + 7] <= 260_000
    end
end

@testset "annotations" begin
    x, dx = wave(3), zeros(3)
    @test by_line(Reverse, phases, Active, Duplicated(x, dx), Const(5)) == by_line(Reverse, phases, x, 5)
    @test iszero(dx)
    @test isempty(by_line(Reverse, x -> x^2, 1.0))
    @test occursin("Reverse", refusal(() -> EnzymeRS.tape_report(Forward, sin, 1.0)))
end

@testset "checkpoints count as their snapshots and one step" begin
    looped(x, n) = EnzymeRS.checkpointed((u, _) -> u .= u .* u, copy(x), n; snapshots = 4)[1]
    @test sum(values(by_line(Reverse, looped, wave(1000), 500))) < 10 * 8000
end

@testset "the smallest lines are added up" begin
    tally = EnzymeRS.Engine.Tally()
    merge!(tally.by_line, Dict("line $i" => i for i in 1:30))
    rows = split(chomp(sprint(EnzymeRS.API.print_tally, tally)), '\n')
    @test length(rows) == 21 && endswith(rows[2], "line 30")
    @test occursin(r"^ *66 +14%  11 other lines$", rows[end])
end
