# A few random programs. `test/support/fuzz/campaign.jl` runs any number.

using EnzymeRS, Test

include("../support/fuzz/Fuzz.jl")
using .Fuzz

@testset "seed $seed" for seed in 1:24
    @test judge(random_program(seed), Fuzz.modes_for(seed)) === :agreed
end

flat_sine(x::Float64) = EnzymeRS.ignore_derivatives(sin(x))
flat_sine(x::Fuzz.Dual) = sin(x)

@testset "a wrong derivative is found and shrunk" begin
    program = Fuzz.tidy(
        quote
            function program(x, y, c, s, n)
                v = x[1] * x[2]
                for i in 1:n
                    y[i] += s * $flat_sine(x[i]) + c[i]
                end
                return v
            end
        end,
    )
    is_wrong(candidate) = (
        verdict = judge(candidate, [("forward", Fuzz.forward, 1)]);
        verdict isa Pair && startswith(verdict[2], "wrong")
    )
    @test is_wrong(program)
    text = program_text(shrink(is_wrong, program))
    @test occursin("flat_sine", text)
    @test !any(occursin(text), ("for ", "c[", "s *"))
end
