# Each rule gives a derivative that the function's own code would not, so that its use shows.
# Bounds checks: forced

using EnzymeRS, Test, Main.Support
using EnzymeRS.EnzymeRules: AugmentedReturn, width
import EnzymeRS.EnzymeRules: forward, augmented_primal, reverse

shadows(a::Duplicated) = (a.dval,)
shadows(a::BatchDuplicated) = a.dval
packed(config, lanes) = width(config) == 1 ? only(lanes) : Tuple(lanes)
duplicated(y, dys) = length(dys) == 1 ? Duplicated(y, only(dys)) : BatchDuplicated(y, Tuple(dys))
seeds(seed::Active) = (seed.val,)
seeds(lanes::Tuple) = map(seed -> seed.val, lanes)

"The annotations that the last rule was given."
const SEEN = Ref{Any}()

function split_forward(f, x, dxs...)
    record, push = autodiff_thunk(ForwardSplit, Const{typeof(f)}, Duplicated, Duplicated{typeof(x)})
    tape, _ = record(Const(f), Duplicated(x, make_zero(x)))
    return [only(push(Const(f), Duplicated(x, dx), tape)) for dx in dxs]
end

"Tests that every mode gives `expected`."
function check_modes(f, x, expected)
    @test gradient(Reverse, f, copy(x))[1] ≈ expected
    @test gradient(Forward, f, x; chunk = Val(1))[1] ≈ expected
    @test gradient(Forward, f, x; chunk = Val(3))[1] ≈ expected
    @test jacobian(Reverse, x -> [f(x), 2f(x)], x; chunk = Val(2))[1] ≈ [1, 2] * expected'
    @test split_forward(f, copy(x), onehot(x)...) ≈ expected
    return nothing
end

@inline scaled(a, b) = a * b

function forward(_, ::Const{typeof(scaled)}, _, a::Annotation, b::Annotation)
    SEEN[] = (a, b)
    return duplicated(a.val * b.val, map(da -> 10 * b.val * da, shadows(a)))
end

function augmented_primal(_, ::Const{typeof(scaled)}, _, a::Active, b::Annotation)
    SEEN[] = (a, b)
    return AugmentedReturn(a.val * b.val, nothing, 10 * b.val)
end

function reverse(config, ::Const{typeof(scaled)}, seed, slope, ::Active, b::Annotation)
    return packed(config, slope .* seeds(seed)), b isa Const ? nothing : packed(config, 0 .* seeds(seed))
end

@testset "scalars, inlined and in a loop" begin
    check_modes(x -> sum(a -> scaled(a, 3.0)^2, x), [1.0, 2.0], [180.0, 360.0])
    @test SEEN[][2] === Const(3.0)
    @test autodiff(Reverse, scaled, Active(2.0), Const(5.0)) == ((50.0, nothing),)
    @test SEEN[] === (Active(2.0), Const(5.0))
    @test gradient(Reverse, (a, b) -> a * scaled(b, b), 1.0, Const(3.0)) == (9.0, nothing)
    @test gradient(Reverse, x -> x[1](x[2], 2.0), Any[scaled, 1.0])[1][2] == 20.0
end

function weighted(x, w)
    total = 0.0
    for i in eachindex(x)
        total += x[i] * w[i]
    end
    return total
end

function forward(_, ::Const{typeof(weighted)}, _, x::Annotation, w::Const)
    return duplicated(weighted(x.val, w.val), map(dx -> 10 * weighted(dx, w.val), shadows(x)))
end

function augmented_primal(_, ::Const{typeof(weighted)}, _, x::Annotation, w::Const)
    return AugmentedReturn(weighted(x.val, w.val), nothing, copy(w.val))
end

function reverse(_, ::Const{typeof(weighted)}, seed, w, x::Annotation, ::Const)
    foreach((dx, dy) -> dx .+= 10 * dy .* w, shadows(x), seeds(seed))
    return nothing, nothing
end

@testset "a constant array is `Const` if the function has no effects" begin
    w = [2.0, 3.0]
    check_modes(x -> weighted(x, w), [1.0, 2.0], [20.0, 30.0])
    check_modes(x -> weighted(x, [2.0, 3.0]), [1.0, 2.0], [20.0, 30.0])
    for mode in (Forward, Reverse)
        @test occursin("argument 2", refusal(() -> gradient(mode, x -> weighted(x, x), [1.0, 2.0])))
    end
end

squares(x) = x.^2

function forward(_, ::Const{typeof(squares)}, _, x::Annotation)
    return duplicated(squares(x.val), map(dx -> 20 .* x.val .* dx, shadows(x)))
end

function augmented_primal(config, ::Const{typeof(squares)}, _, x::Annotation)
    dys = map(zero, shadows(x))
    return AugmentedReturn(squares(x.val), packed(config, dys), (copy(x.val), dys))
end

function reverse(_, ::Const{typeof(squares)}, _, (saved, dys), x::Annotation)
    foreach((dx, dy) -> dx .+= 20 .* saved .* dy, shadows(x), dys)
    return (nothing,)
end

@testset "an array result" begin
    check_modes(x -> sum(squares(squares(x))), [1.0, 2.0], [400.0, 3200.0])
end

function multiply!(y, x, a)
    y .= a .* x
    return nothing
end

function forward(_, ::Const{typeof(multiply!)}, _, y::Annotation, x::Annotation, a::Const)
    foreach((dy, dx) -> multiply!(dy, dx, 10a.val), shadows(y), shadows(x))
    return multiply!(y.val, x.val, a.val)
end

function augmented_primal(_, ::Const{typeof(multiply!)}, _, y::Annotation, x::Annotation, a::Const)
    return AugmentedReturn(multiply!(y.val, x.val, a.val), nothing, nothing)
end

function reverse(_, ::Const{typeof(multiply!)}, _, _, y::Annotation, x::Annotation, a::Const)
    for (dy, dx) in zip(shadows(y), shadows(x))
        dx .+= 10a.val .* dy
        fill!(dy, 0.0)
    end
    return nothing, nothing, nothing
end

@testset "in place, into a constant buffer and with a constant scalar" begin
    buffer, factor = zeros(2), 3.0
    check_modes(x -> (multiply!(buffer, x, factor); sum(abs2, buffer)), [1.0, 2.0], [180.0, 360.0])
    check_modes(x -> (y = similar(x); multiply!(y, x, 3.0); y[1] * x[2]), [1.0, 2.0], [60.0, 3.0])
end

@testset "a scalar that is constant only at this call" begin
    y, x = Duplicated(zeros(1), zeros(1)), Duplicated([2.0], [1.0])
    autodiff(Forward, multiply!, y, x, Const(3.0))
    @test (y.val, y.dval) == ([6.0], [30.0])
end

both(a) = (a, [a])

function augmented_primal(_, ::Const{typeof(both)}, ::Type{<:MixedDuplicated}, a::Active)
    shadow = Ref((0.0, [0.0]))
    return AugmentedReturn(both(a.val), shadow, shadow)
end

reverse(_, ::Const{typeof(both)}, _, shadow, ::Active) = (10shadow[][1] + 100shadow[][2][1],)

@testset "a mixed result, and a mode without a rule" begin
    f(a) = (y = both(a); 2y[1] + 3y[2][1])
    @test gradient(Reverse, f, 1.0) == (320.0,)
    @test gradient(Forward, f, 1.0) == (5.0,)
end

shifted(a; by = 0.0) = a + by
forward(::Any, ::Const{typeof(shifted)}, ::Type, a::Duplicated; by = 0.0) = Duplicated(a.val + by, by * a.dval)

@testset "keywords" begin
    @test gradient(Forward, a -> shifted(a; by = 7.0), 1.0) == (7.0,)
    @test occursin("keyword", refusal(() -> gradient(Forward, a -> shifted(a; by = a), 1.0)))
end

late(a) = a * a
late_slopes() = (gradient(Forward, a -> 2late(a), 3.0)..., gradient(Reverse, a -> 2late(a), 3.0)...)

@test late_slopes() == (12.0, 12.0)
forward(_, ::Const{typeof(late)}, _, a::Duplicated) = Duplicated(late(a.val), 10a.dval)
@test late_slopes() == (20.0, 12.0)
augmented_primal(_, ::Const{typeof(late)}, _, a::Active) = AugmentedReturn(late(a.val), nothing, nothing)
@test occursin(r"`late` has .* no `reverse` rule", refusal(late_slopes))
reverse(_, ::Const{typeof(late)}, seed::Active, _, ::Active) = (100seed.val,)
@test late_slopes() == (20.0, 200.0)

"What the rules of `faulty` return."
const RETURNED = Dict{Symbol, Any}()

faulty(x, _) = copy(x)
forward(_, ::Const{typeof(faulty)}, _, ::Annotation, ::Annotation) = RETURNED[:forward]
augmented_primal(_, ::Const{typeof(faulty)}, _, ::Annotation, ::Annotation) = RETURNED[:augmented]
reverse(_, ::Const{typeof(faulty)}, _, _, ::Annotation, ::Annotation) = RETURNED[:reverse]

@testset "a result of the wrong shape is reported by name" begin
    f(x) = faulty(x, x[1])[2]
    function is_reported(mode, expected::String; returned...)
        merge!(RETURNED, returned)
        message = refusal(() -> gradient(mode, f, [1.0, 2.0]; (mode === Forward ? (chunk = 1,) : (;))...))
        return all(occursin(message), ("`faulty`", "rules.jl:", expected))
    end
    @test is_reported(Forward, "`Duplicated`"; forward = ones(2))
    @test is_reported(Forward, "size (1,)"; forward = Duplicated(ones(2), ones(1)))
    @test is_reported(Forward, "Vector{Float64}"; forward = Duplicated(1.0, 1.0))
    @test is_reported(Reverse, "`AugmentedReturn`"; augmented = ones(2))
    @test is_reported(Reverse, "a shadow"; augmented = AugmentedReturn(ones(2), nothing, nothing))
    RETURNED[:augmented] = AugmentedReturn(ones(2), zeros(2), nothing)
    @test is_reported(Reverse, "each argument"; reverse = (nothing,))
    @test is_reported(Reverse, "Float64 for argument 2"; reverse = (nothing, 1.0f0))
end

second(_, c) = c
forward(_, ::Const{typeof(second)}, _, ::Duplicated, c::Const) = Duplicated(c.val, zero(c.val))

@testset "a result that is a constant argument is refused" begin
    f(a, c) = (second(a, c)[1] = a; c[1])
    @test occursin("`second`", refusal(() -> autodiff(Forward, f, Duplicated(1.0, 1.0), Const([0.0]))))
end
