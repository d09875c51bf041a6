# Which types have shadows, and of what kind.
# Bounds checks: forced

using Random, Test
using EnzymeRS.Layouts: has_inline_floats, has_mutable_floats, holds_floats, is_tree

struct IntList
    value::Int
    next::Union{Nothing, IntList}
end

struct FloatList
    value::Float64
    next::Union{Nothing, FloatList}
end

kinds(T) = (holds_floats(T), has_inline_floats(T), has_mutable_floats(T), is_tree(T))

@testset "no floats: $T" for T in (
        Int,
        Union{},
        Nothing,
        String,
        Symbol,
        Module,
        DataType,
        Type{Float64},
        Task,
        IOBuffer,
        BigFloat,
        MersenneTwister,
        Vector{Int},
        Array{Int},
        Dict{Symbol, Int},
        Tuple{Vararg{Int}},
        Ptr{Cvoid},
        IntList,
    )
    @test kinds(T) == (false, false, false, true)
end

@testset "inline: $T" for T in (Float16, ComplexF32, Tuple{Int, Float64}, Union{Nothing, Float64})
    @test kinds(T) == (true, true, false, true)
end

@testset "behind pointers: $T" for T in (
        Vector{Float64},
        Vector{Vector{Float32}},
        Base.RefValue{Float64},
        Ptr{Float64},
        Dict{Int, Float64},
        Tuple{Int, Vector{Float64}},
        Vector{Union{Nothing, Float64}},
    )
    @test kinds(T) == (true, false, true, true)
end

@testset "mixed, abstract and recursive" begin
    @test kinds(Tuple{Float64, Vector{Float64}}) == (true, true, true, true)
    @test kinds(Any) == kinds(Real) == kinds(FloatList) == (true, true, true, false)
    @test kinds(Vector{Any}) == kinds(Some{Real}) == kinds(Vector) == (true, false, true, false)
end

@testset "constant at compile time" begin
    folded(x) = Val(kinds(typeof(x)))
    @test @inferred(folded(Any[])) === Val((true, false, true, false))
end
