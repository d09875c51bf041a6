# Making shadows, and setting them to zero.

using EnzymeRS, Test, Main.Support
using EnzymeRS.Shadows: rebox, restore_structure!, save_structure, zero_shadow

mutable struct Node
    const label::Symbol
    const value::Float64
    next::Node
    Node(value) = new(:node, value)
end

struct Cons
    value::Float64
    rest::Union{Nothing, Cons}
end

mutable struct Slots
    small::Union{Nothing, Int, Float64}
    any::Any
end

struct Layer
    gain::Float32
    count::Int8
    weights::Vector{Float64}
end

box_address(v::Vector{Any}, i::Int) = GC.@preserve v unsafe_load(Ptr{UInt}(pointer(v, i)))

@testset "values" begin
    @test @inferred(make_zero(1.5f0)) === 0.0f0
    @test @inferred(make_zero((1, 2.0 + 1im, (a = Float16(3), b = true)))) === (1, 0.0im, (a = Float16(0), b = true))
    @test @inferred(make_zero([1.0 NaN; Inf 4.0])) == zeros(2, 2)
    @test make_zero([(1, 2.0), (3, 4.0)]) == [(1, 0.0), (3, 0.0)]
    @test make_zero(Float64[]) == Float64[]
    @test make_zero(Dict(:a => 1.0, :b => 2.0)) == Dict(:a => 0.0, :b => 0.0)
    layer = Layer(2, 7, [1.0, 2.0])
    shadow = @inferred(make_zero([layer]))[1]
    @test (shadow.gain, shadow.count, shadow.weights) == (0, 7, [0, 0])
    @test layer.weights == [1.0, 2.0]
end

@testset "parts without floats are shared unless asked otherwise" begin
    x = (indices = [1, 2], values = [1.0])
    @test make_zero(x).indices === x.indices
    @test make_zero(x, Val(true)).indices !== x.indices
    @test make_zero(x, Val(true)) == (indices = [1, 2], values = [0.0])
end

@testset "arrays over one Memory share one shadow" begin
    v = collect(1.0:7.0)
    popfirst!(v)
    dv, dm, dview, again = make_zero((v, reshape(v, 2, 3), view(v, 2:3), v))
    dv[3] = 5.0
    @test again === dv
    @test (dm[1, 2], dview[2], v[3]) == (5.0, 5.0, 4.0)
    for shadow in (dv, make_zero(v))
        @test length(shadow.ref.mem) == length(v.ref.mem)
        @test Core.memoryrefoffset(shadow.ref) == Core.memoryrefoffset(v.ref) == 2
    end
    seen = IdDict{Any, Any}()
    @test zero_shadow(v, seen).ref.mem === zero_shadow(reshape(v, 3, 2), seen).ref.mem === seen[v.ref.mem]
end

@testset "cycles, undefined slots and long lists" begin
    a, b = Node(1.0), Node(2.0)
    a.next = b
    @test !isdefined(make_zero(a).next, :next)
    b.next = a
    da = make_zero(a)
    @test da.next.next === da !== a
    @test (da.label, da.value, da.next.value, a.value) == (:node, 0.0, 0.0, 1.0)

    partial = Vector{Vector{Float64}}(undef, 2)
    partial[2] = [1.0]
    @test !isassigned(make_zero(partial), 1) && make_zero(partial)[2] == [0.0]

    n = 200_000
    chain = make_zero(foldl((rest, i) -> (node = Node(i); node.next = rest; node), 1:n; init = Node(1)))
    list = make_zero(foldl((rest, i) -> Cons(i, rest), 1:n; init = nothing))
    cleared = 0
    while list !== nothing
        cleared += iszero(list.value) + iszero(chain.value)
        list, chain = list.rest, chain.next
    end
    @test cleared == 2n
end

@testset "unions keep their member and lose their payload" begin
    x = Union{Nothing, Int, Float64}[1.5, 2.5, 3]
    x[2] = nothing
    dx = make_zero(x)
    @test all(dx .=== Any[0.0, nothing, 0])
    @test GC.@preserve dx unsafe_load(Ptr{UInt}(dx.ref.mem.ptr), 2) == 0
    @test make_zero(Slots(4, 1)).small === 0
    @test make_zero(Slots(4.0, 1)).small === 0.0
    @test make_zero(Slots(nothing, 1)).any === 1
end

@testset "every boxed float gets a box of its own" begin
    shared = fill!(Vector{Any}(undef, 2), (1, 0.5))
    shared[2] = shared[1]
    original = copy(shared)
    for renew in (make_zero, dx -> (make_zero!(dx); dx), rebox)
        dx = renew(copy(shared))
        @test allunique([box_address(dx, 1), box_address(dx, 2), box_address(shared, 1)])
        @test dx == fill((1, renew === rebox ? 0.5 : 0.0), 2)
    end
    @test original == [(1, 0.5), (1, 0.5)]
end

@testset "make_zero!" begin
    layers = [Layer(2, 7, [1.0, 2.0])]
    weights = layers[1].weights
    @test make_zero!(layers) === nothing
    @test (layers[1].gain, layers[1].count, weights) == (0, 7, [0, 0])
    @test allocations(make_zero!, (layers, Ref(1.0), [[1.0im]])) == 0

    slots = Slots(2.0, nothing)
    slots.any = Any[slots, 3.0, [4.0]]
    make_zero!(slots)
    @test slots.small === 0.0 && slots.any[1] === slots && slots.any[2:3] == [0.0, [0.0]]

    either = Union{Float64, Vector{Float64}}[1.0, [2.0]]
    held = Ref{Union{Float64, Vector{Float64}}}(3.0)
    make_zero!((either, held))
    @test (either, held[]) == ([0.0, [0.0]], 0.0)

    matrix = ones(2, 2)
    make_zero!(view(matrix, :, 1))
    @test matrix == [0 1; 0 1]

    @test occursin("cannot clear", refusal(() -> make_zero!((1.0, [1.0]))))
    @test occursin("cannot clear", refusal(() -> make_zero!(Some{Any}(1.0))))
    mixed = (1.0, [1.0])
    remake_zero!(mixed)
    @test mixed == (1.0, [0.0])
end

mutable struct Counted
    values::Vector{Float64}
    copies::Int
end

EnzymeRS.make_zero(::Type{Counted}, ::IdDict, x::Counted, ::Val) = Counted(zero(x.values), x.copies + 1)

@testset "a type's own method of make_zero" begin
    @test make_zero(Counted([1.0], 0)).copies == make_zero(Counted([1.0], 0), Val(true)).copies == 1
end

@testset "make_zero! with a set" begin
    skipped, cleared = [1.0], [2.0]
    seen = push!(IdSet(), skipped)
    make_zero!([skipped, cleared], seen)
    @test skipped == [1] && cleared == [0] && cleared in seen
end

@testset "the structure of a shadow is restored around its floats" begin
    dx = [1.0, 2.0]
    saved = save_structure(dx)
    dx[1] = 5.0
    append!(dx, ones(100))
    restore_structure!(saved)
    @test dx == [5.0, 2.0]

    first_weights, second_weights = [1.0], [2.0, 3.0]
    layers = [Layer(1, 1, first_weights), Layer(2, 2, second_weights)]
    saved = save_structure(layers)
    layers[1] = Layer(9, 0, second_weights)
    append!(layers, fill(layers[1], 10))
    pop!(second_weights)
    restore_structure!(saved)
    @test layers == [Layer(9, 1, first_weights), Layer(2, 2, second_weights)]
    @test second_weights == [2.0, 3.0]

    table = Dict(:a => 1.0, :b => 2.0)
    shadow = make_zero(table)
    saved = save_structure(shadow)
    shadow[:a] = 3.0
    delete!(table, :a)
    restore_structure!(saved)
    @test shadow == Dict(:a => 3.0, :b => 0.0)

    slots = Slots(1.0, first_weights)
    saved = save_structure(slots)
    slots.small, slots.any = 4.0, nothing
    restore_structure!(saved)
    @test slots.small === 4.0 && slots.any === first_weights
end
