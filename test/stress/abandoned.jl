# A derivative that is cut short leaves the next one right.

using EnzymeRS, Test
using Main.Support

descend(x, n) = n == 0 ? x[1] : x[2] * descend(x, n - 1) + x[1]

function descend_dynamically(x, n)
    n == 0 && return x[1]
    return x[2] * Base.inferencebarrier(descend_dynamically)(x, n - 1)::Float64 + x[1]
end

function descend_and_catch(x, n)
    try
        return descend_dynamically(x, n)
    catch
        return 0.0
    end
end

@testset "stack overflow in $f" for f in (descend, descend_dynamically, descend_and_catch)
    x = [3.0, 0.5]
    slope(mode, n) = gradient(mode, f, x, Const(n))[1]
    for mode in (Reverse, Forward)
        redirect_stderr(devnull) do
            @test_throws StackOverflowError slope(mode, 10^8)
        end
        @test slope(mode, 2) == [1.75, 6.0]
    end
end

@testset "recursion by run-time dispatch goes on past the task's stack" begin
    for mode in (Reverse, Forward)
        @test collect(gradient(mode, descend_dynamically, [3.0, 0.5], Const(30_000))[1]) ≈ [2, 12]
    end
end

function with_little_stack(f)
    EnzymeRS.Compat.is_stack_low() && return Base.inferencebarrier(f)()
    return Base.inferencebarrier(identity)(with_little_stack(f))
end

@testset "a first call near the end of the stack" begin
    cube(x) = x^3
    slope() = Base.inferencebarrier(gradient)(Reverse, cube, 2.0)
    @test_throws StackOverflowError with_little_stack(slope)
    @test slope() == (12.0,)
    @test with_little_stack(slope) == (12.0,)
end

@testset "interrupts" begin
    script = joinpath(dirname(@__DIR__), "support", "interrupted.jl")
    command = `$(Base.julia_cmd()) --project=$(Base.active_project()) --startup-file=no --threads=1,0 $script`
    @test readlines(pipeline(command; stderr = devnull)) == fill("right", 12)
end
