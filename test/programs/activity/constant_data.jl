# Constant arrays mixed with active ones.
# Bounds checks: forced, default

using EnzymeRS, Test, Main.Support

# Data held in constant global arrays.
const TIMES = [0.0, 0.5, 1.0, 2.0, 4.0]
const COUNTS = [2.1, 1.6, 1.3, 0.8, 0.45]
decay_misfit(x) = sum(abs2, x[1] .* exp.(-x[2] .* TIMES) .+ x[3] .- COUNTS)
@testset "const_global_data" check_gradient(decay_misfit, [1.5, 0.7, 0.2])

# A comprehension over constant data captures a variable scalar.
spread(μ, data) = sum([(d - μ)^2 for d in data])
@testset "comprehension_over_data" check_gradient(x -> spread(x[1], COUNTS) / x[2] + spread(x[2], x), [1.1, 0.6])

@testset "a large constant costs no memory, however much of it is read" begin
    table = wave(300_001)
    holder = Ref{Any}(table)
    sparse_read = x -> (holder[][1] * x[1]^2 + holder[][end] * x[2])::Float64
    # A shadow that was not cleared would show in the next call.
    through_scratch = x -> (before = sum(holder[]); holder[] .+= x[1] - ignore_derivatives(x[1]); before * x[2])
    for _ in 1:2
        @test gradient(Reverse, sparse_read, [1.0, 2.0]) == ([2table[1], table[end]],)
        @test gradient(Forward, x -> through_scratch(x)::Float64, [1.0, 2.0])[1] ≈ [0, sum(table)]
    end
    @test allocations(gradient, Reverse, sparse_read, [1.0, 2.0]) < sizeof(table) ÷ 20
end

const DESIGN, TARGETS = reshape(wave(20_000), :, 100), wave(200)

@testset "a constant matrix is not copied because a broadcast might copy its operand" begin
    misfit = x -> sum(abs2, DESIGN * x .- TARGETS)
    @test gradient(Reverse, misfit, wave(100))[1] ≈ 2DESIGN' * (DESIGN * wave(100) - TARGETS)
    @test allocations(gradient, Reverse, misfit, wave(100)) < sizeof(DESIGN) ÷ 4
end

struct Workspace
    buffer::Vector{Float64}
end

const WORKSPACE, GARBAGE = Workspace(zeros(2)), Ref{Any}()

"Frees what nothing refers to, and writes over it."
churn() = (GC.gc(); GARBAGE[] = [Ref{Any}(:garbage) for _ in 1:500_000]; nothing)
EnzymeRules.inactive(::typeof(churn)) = nothing

buffer_of(workspace, _) = workspace.buffer

function EnzymeRules.forward(_, ::Const{typeof(buffer_of)}, ::Type, workspace::Duplicated, _)
    return Duplicated(workspace.val.buffer, workspace.dval.buffer)
end

@testset "the shadow of an immutable constant outlives a collection" begin
    function through_workspace(x)
        buffer_of(WORKSPACE, x) .= x
        churn()
        return sum(abs2, buffer_of(WORKSPACE, x))
    end
    @test autodiff(Forward, through_workspace, Duplicated([1.0, 2.0], [1.0, 1.0])) == (6.0,)
end
