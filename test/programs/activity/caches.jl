# A value that an earlier call has cached has no derivative, so a hit by an active key is refused.
# Bounds checks: forced

using EnzymeRS, Test
using Main.Support

const MEMO, BY_IDENTITY = Dict{Float64, Float64}(), IdDict{Any, Any}()
untyped_memo = Dict()

mutable struct LastPoint
    x::Vector{Float64}
    t::Float64
    value::Float64
end

const LAST = LastPoint([NaN], NaN, 0.0)

memoised(table, v) = get!(() -> v * sin(v), table, v)
by_tuple(v) = haskey(BY_IDENTITY, (v,)) ? BY_IDENTITY[(v,)] : (BY_IDENTITY[(v,)] = v^3)
by_vector(x) = (LAST.x == x || (LAST.x .= x; LAST.value = sum(sin, x)); LAST.value)
by_scalar(t) = (t != LAST.t && (LAST.t = t; LAST.value = t^3); LAST.value)

struct Key
    value::Float64
end

const BY_STRUCT = Dict{Key, Float64}()
by_struct(key) = haskey(BY_STRUCT, key) ? BY_STRUCT[key] : (BY_STRUCT[key] = key.value^3)

const by_closure = let point = nothing, value = 0.0
    (x...) -> (x != point && (point = x; value = prod(x)); value)
end

const HASHED, BY_HASH = Ref(UInt(0)), Dict{UInt, Float64}()

store_last!(x) = (LAST.x .= x; LAST.value = sum(sin, x))
by_test(is_hit, x) = (is_hit(LAST.x, x) || store_last!(x); LAST.value)
by_hash(x) = (h = hash(x); h == HASHED[] || (HASHED[] = h; LAST.value = sum(sin, x)); LAST.value)
by_hashed_key(x) = get!(() -> sum(sin, x), BY_HASH, hash((x[1], 2)))
by_object_id(x) = get!(() -> sum(sin, x), BY_HASH, objectid(Tuple(x)))

function by_loop(x)
    is_hit = true
    for i in eachindex(x)
        is_hit &= LAST.x[i] == x[i]
    end
    is_hit || (copyto!(LAST.x, x); LAST.value = sum(sin, x))
    return LAST.value
end

last_point, last_value = NaN, 0.0
by_global(t) = (t == last_point || (global last_point = t; global last_value = t^3); last_value)

function forget!()
    by_closure(0.0, 0.0)
    by_global(0.0)
    foreach(empty!, (MEMO, BY_IDENTITY, BY_STRUCT, BY_HASH, untyped_memo))
    HASHED[] = 0
    return LAST.x[1] = LAST.t = NaN
end

@testset "caches that outlive the call" begin
    cached = (
        x -> memoised(MEMO, x[1]),
        x -> memoised(untyped_memo, x[1])::Float64,
        x -> by_tuple(x[1])::Float64,
        by_vector,
        x -> by_struct(Key(x[1])),
        x -> by_closure(x[1], 2x[1])::Float64,
        x -> by_global(x[1])::Float64,
        x -> by_scalar(x[1]),
        x -> by_test((a, b) -> all(a .== b), view(x, :)),
        x -> by_test(≈, x),
        x -> by_test((a, b) -> isapprox(a, b; atol = 1.0e-14), x),
        by_hash,
        by_hashed_key,
        by_object_id,
        by_loop,
    )
    for f in cached, mode in (Forward, Reverse)
        twice = x -> f(x) * f(x)
        expected = finite_gradient(twice, [1.5])
        forget!()
        @test gradient(mode, twice, [1.5])[1] ≈ expected
        @test occursin("kept from before", refusal(() -> gradient(mode, twice, [1.5])))
    end
end

const STEP = Any[0.5]

@testset "a constant key is no obstacle" begin
    check_unbatched(x -> (x[1] * memoised(untyped_memo, STEP[1]))::Float64, [2.0])
    check_gradient(x -> (table = Dict{Float64, Float64}(); memoised(table, x[1]) * memoised(table, x[1])), [2.0])
end
