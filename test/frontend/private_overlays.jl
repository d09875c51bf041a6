# An overlay of a private function does nothing once Julia's library stops calling that function, and the library's new
# code may lose a derivative without a word. So each such overlay must be in the call graph of some public call.

using EnzymeRS, LinearAlgebra, SparseArrays, Test
using EnzymeRS.Frontend: call_graph, instance_of
using EnzymeRS.Overlays: overlay

"The wrappers of BLAS and LAPACK are in Julia's manual, though not declared public."
function is_private(f::Function)
    scope = parentmodule(f)
    EnzymeRS.Frontend.is_library(scope) && scope ∉ (BLAS, LAPACK) || return false
    return !Base.ispublic(scope, nameof(f)) && !Base.ispublic(Base.moduleroot(scope), nameof(f))
end

"The private functions that a signature of `overlay` is for."
function private_functions(signature::Type)
    types = Base.unwrap_unionall(signature).parameters
    F = types[types[2] === typeof(Core.kwcall) ? 4 : 2]
    members = Base.uniontypes(Base.rewrap_unionall(Base.unwrapva(F), signature))
    return [T.instance for T in members if T <: Function && Base.issingletontype(T) && is_private(T.instance)]
end

const PUBLIC_CALLS = [
    (x -> range(x, 2x, 5), Float64),
    (x -> range(x; step = x, length = 5), Float64),
    (x -> range(; stop = x, step = x, length = 5), Float64),
    (x -> StepRangeLen{Float32}(x), LinRange{Float64, Int}),
    (x -> logrange(x, 2x, 5)[2], Float64),
    # Base itself never calls this one, which is there for packages.
    (x -> Base.div12(x, x), Float64),
    (x -> hypot(x, x, x), Float64),
    (x -> @fastmath(sign(x)), Float64),
    (z -> z^z, ComplexF64),
    (x -> extrema((x, 2x)), Float64),
    (x -> x .== x, Vector{Float64}),
    (x -> sort!(x), Vector{Float64}),
    (x -> sort!(x; alg = Base.Sort.InitialOptimizations(InsertionSort)), Vector{Float64}),
    (x -> @debug(x), Float64),
    (x -> @eval($x), Float64),
    (path -> include(path), String),
    (task -> fetch(task), Task),
    (x -> @sync(@async(x[1])), Vector{Float64}),
    (
        x -> Threads.@threads(
            for i in 1:2
                x[i] = 0
            end,
        ),
        Vector{Float64},
    ),
    (x -> givens(x, x, 1, 2), Float64),
    (x -> norm(x), Vector{Float64}),
    (A -> exp(A), Matrix{Float64}),
    (A -> factorize(A), Matrix{Float64}),
    (F -> ordschur(F, [false, true]), Schur{Float64, Matrix{Float64}, Vector{Float64}}),
    (A -> A[1, 1] = 2 * A[1, 1], SparseMatrixCSC{Float64, Int}),
    (F -> F.L, SparseArrays.UMFPACK.UmfpackLU{Float64, Int}),
]

function reached_overlays(f, T::Type)
    instances = map(instance_of, call_graph(Tuple{typeof(f), T}, Base.get_world_counter()).callees)
    overlays = filter(instance -> instance.specTypes <: Tuple{typeof(overlay), Vararg}, instances)
    return [instance.def => g for instance in overlays for g in private_functions(instance.specTypes)]
end

@testset "each overlay of a private function is reached" begin
    # Other files of the tests define overlays too.
    own = filter(EnzymeRS.Frontend.is_own, collect(methods(overlay)))
    wanted = [method => f for method in own for f in private_functions(method.sig)]
    @test length(wanted) > 20
    @test setdiff(wanted, (reached_overlays(f, T) for (f, T) in PUBLIC_CALLS)...) == []
end
