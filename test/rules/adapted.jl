# Rules that do not take a call as it is. Each says that `round` has slope one, so its function's own code gives zero.
# Bounds checks: forced

using EnzymeRS, EnzymeRS.EnzymeRules, Test, Main.Support
using LinearAlgebra: Diagonal
using Random: Xoshiro, seed!
import EnzymeRS.EnzymeRules: forward, augmented_primal, reverse

const X, WEIGHTS = [1.2, 2.2], [2.0, 3.0]

hidden(x) = Base.inferencebarrier(x)
batched_forward(f, x = X) = collect(gradient(Forward, f, x)[1])
batched_reverse(f, x = X) = jacobian(Reverse, x -> [f(x), 2f(x)], x; chunk = Val(2))[1][2, :] / 2
plain_reverse(f, x = X) = gradient(Reverse, f, x)[1]

@noinline snap!(y, x, p) = (y .= round.(x) .* p; nothing)

function forward(::FwdConfig, ::Const{typeof(snap!)}, ::Type, y::Duplicated, x::Duplicated, p::Const)
    y.dval .= x.dval .* p.val
    return snap!(y.val, x.val, p.val)
end

function augmented_primal(::RevConfig, ::Const{typeof(snap!)}, ::Type, y::Duplicated, x::Duplicated, p::Const)
    return AugmentedReturn(snap!(y.val, x.val, p.val), nothing, copy(p.val))
end

function reverse(::RevConfig, ::Const{typeof(snap!)}, ::Type, p, y::Duplicated, x::Duplicated, ::Const)
    x.dval .+= y.dval .* p
    y.dval .= 0
    return nothing, nothing, nothing
end

snapped(x, p) = (y = similar(x); snap!(y, x, p); y)

gain = 1.0

@testset "constants beside run-time dispatch" begin
    @test plain_reverse(x -> gain * sum(snapped(x, WEIGHTS))) == WEIGHTS
    @test plain_reverse(x -> sum(snapped(x, view([x; WEIGHTS], 3:4)))) == WEIGHTS
    # A new array, and a number that comes through a dynamic call.
    f(x) = sum(hidden(snapped)(x, gain .* WEIGHTS)) + sum(hidden(snapped)(x, 10.0))
    for slopes in (plain_reverse, batched_forward, batched_reverse)
        @test slopes(f) == WEIGHTS .+ 10
    end
end

@testset "a constant that the rule wants a shadow for" begin
    f(x) = (y = copy(x); snap!(y, WEIGHTS, 2.0); sum(y .* x))
    @test plain_reverse(f) == batched_forward(f) == 2WEIGHTS
end

@testset "an argument that turns out to be active" begin
    buffer = zeros(2)
    programs = (
        x -> sum(snapped(x, 2x)),
        x -> (buffer .= x; gain * sum(snapped(x, buffer))),
        x -> sum(hidden(snapped)(x, x[1])),
        x -> (p = 2x; y = snapped(x, p); sizehint!(empty!(p), 100); sum(y)),
    )
    # The second time, the buffer is given the values that it holds already.
    for f in programs, slopes in (plain_reverse, batched_forward), _ in 1:2
        message = refusal(() -> slopes(f))
        @test all(occursin(message), ("`snap!`", "argument 3", "adapted.jl:"))
    end
    @test occursin(
        "augmented_primal(::EnzymeRules.RevConfigWidth{1}, ::Const{typeof(",
        replace(refusal(() -> plain_reverse(programs[1])), "EnzymeRS." => ""),
    )
    @test isnan(plain_reverse(x -> gain * sum(snapped(x, WEIGHTS)) * NaN)[1])
end

@testset "second derivatives" begin
    f(x) = gain * sum(snapped(x, WEIGHTS) .* x)
    @test hessian(f, X) == Diagonal(2WEIGHTS)
    inner(x) = jacobian(Reverse, x -> snapped(x, WEIGHTS) .* x, x; chunk = Val(2))[1]
    @test autodiff(Forward, inner, Duplicated(X, ones(2)))[1] == Diagonal(2WEIGHTS)
    @test occursin("`snap!`", refusal(() -> hessian(x -> sum(snapped(x, 2x)), X)))
end

# Its first sweep takes any width, and only the type of the seed shows that the second does not.
snap(v) = round(v)
forward(::FwdConfig, ::Const{typeof(snap)}, ::Type{<:Duplicated}, v::Duplicated) = Duplicated(snap(v.val), v.dval)
augmented_primal(::RevConfig, ::Const{typeof(snap)}, ::Type, v::Active) = AugmentedReturn(snap(v.val), nothing, nothing)
reverse(::RevConfig, ::Const{typeof(snap)}, seed::Active, _, ::Active) = (seed.val,)

"Squares `x` in place, counts the call, and returns `x` times a random mask."
function masked!(x, calls, rng)
    calls[] += 1
    x .= round.(x).^2
    return x .* (rand(rng, length(x)) .+ rand())
end

function forward(::FwdConfig, ::Const{typeof(masked!)}, ::Type, x::Duplicated, calls::Const, rng::Const)
    x.dval .*= 2 .* round.(x.val)
    y = masked!(x.val, calls.val, rng.val)
    return Duplicated(y, x.dval .* y ./ x.val)
end

function augmented_primal(::RevConfig, ::Const{typeof(masked!)}, ::Type, x::Duplicated, calls::Const, rng::Const)
    before = round.(x.val)
    y = masked!(x.val, calls.val, rng.val)
    dy = zero(y)
    return AugmentedReturn(y, dy, (before, y ./ x.val, dy))
end

function reverse(::RevConfig, ::Const{typeof(masked!)}, ::Type, (before, mask, dy), x::Duplicated, ::Const, ::Const)
    x.dval .= 2 .* before .* (x.dval .+ mask .* dy)
    return nothing, nothing, nothing
end

@testset "rules of width one in a batch" begin
    f(x) = snap(x[1]) + 2snap(x[2])
    @test batched_forward(f) == batched_reverse(f) == [1, 2]
    @test jacobian(Reverse, x -> snapped(x, WEIGHTS), X)[1] == Diagonal(WEIGHTS)
    record, push = autodiff_thunk(ForwardSplit, Const{typeof(f)}, BatchDuplicated, BatchDuplicated{Vector{Float64}, 2})
    x = BatchDuplicated(X, onehot(X))
    @test Tuple(push(Const(f), x, record(Const(f), x)[1])[1]) == (1, 2)

    calls = Ref(0)
    g(x) = (u = copy(x); masked!(u, calls, Xoshiro(1)) + u)
    mask = (seed!(2); rand(Xoshiro(1), 2) .+ rand())
    for mode in (Forward, Reverse)
        seed!(2)
        calls[] = 0
        J = mode === Forward ? jacobian(mode, g, X)[1] : jacobian(mode, g, X; chunk = Val(2), n_outs = Val((2,)))[1]
        @test J ≈ Diagonal(2 .* round.(X) .* (mask .+ 1))
        @test calls[] == 1
    end
end

doubled!(x) = (x .= 2 .* round.(x); sum(x))

function forward(::FwdConfig{false}, ::Const{typeof(doubled!)}, ::Type{<:DuplicatedNoNeed}, x::Duplicated)
    doubled!(x.val)
    return sum(x.dval .*= 2)
end

function augmented_primal(::RevConfig{false}, ::Const{typeof(doubled!)}, ::Type{<:Active}, x::Duplicated)
    doubled!(x.val)
    return AugmentedReturn(nothing, nothing, nothing)
end

reverse(::RevConfig{false}, ::Const{typeof(doubled!)}, seed::Active, _, x::Duplicated) = (
    x.dval .= 2 .* (x.dval .+ seed.val);
    (nothing,)
)

@testset "rules that give no value" begin
    f(x) = (u = copy(x); doubled!(u) * u[1])
    @test gradient(ReverseWithPrimal, f, X) == (derivs = ([16.0, 4.0],), val = 12.0)
    @test batched_forward(f) == [16, 4]
end

"Copies `x` to `y`, and returns what `result` makes of that."
copied!(y, x, result) = result(y .= round.(x))

function forward(::FwdConfig, ::Const{typeof(copied!)}, ::Type{<:Const}, y::Duplicated, x::Duplicated, result::Const)
    y.dval .= x.dval
    return copied!(y.val, x.val, result.val)
end

function augmented_primal(
    ::RevConfig,
    ::Const{typeof(copied!)},
    ::Type{<:Const},
    y::Duplicated,
    x::Duplicated,
    result::Const,
)
    return AugmentedReturn(copied!(y.val, x.val, result.val), nothing, nothing)
end

function reverse(::RevConfig, ::Const{typeof(copied!)}, ::Type{<:Const}, _, y::Duplicated, x::Duplicated, ::Const)
    x.dval .+= y.dval
    y.dval .= 0
    return nothing, nothing, nothing
end

@testset "rules for an unused result, by $slopes" for slopes in (plain_reverse, batched_forward)
    @test slopes(x -> (y = similar(x); copied!(y, x, sum) > 0 ? y[1] + 2y[2] : 0.0)) == [1, 2]
    @test slopes(x -> sum(copied!(similar(x), x, identity))) == [1, 1]
    @test occursin("the result", refusal(() -> slopes(x -> 2copied!(similar(x), x, sum))))
end

# Its reverse rule loses a NaN, as an iteration that stops at a small residual does.
halved(x) = x ./ 2

function augmented_primal(::RevConfig, ::Const{typeof(halved)}, ::Type, x::Duplicated)
    dy = zero(x.val)
    return AugmentedReturn(halved(x.val), dy, dy)
end

function reverse(::RevConfig, ::Const{typeof(halved)}, ::Type, dy, x::Duplicated)
    sum(abs, dy) > 0 && (x.dval .+= dy ./ 2)
    return (nothing,)
end

@testset "an active argument that comes from another rule" begin
    @test occursin("`snap!`", refusal(() -> plain_reverse(x -> sum(snapped(x, halved(x))))))
end

product(a, b) = sum(round.(a) .* round.(b))

for (A, B) in ((Duplicated, Const), (Const, Duplicated))
    @eval function augmented_primal(::RevConfig, ::Const{typeof(product)}, ::Type, a::$A, b::$B)
        return AugmentedReturn(product(a.val, b.val), nothing, nothing)
    end
end

function reverse(::RevConfig, ::Const{typeof(product)}, seed::Active, _, a, b)
    a isa Const ? (b.dval .+= seed.val .* a.val) : (a.dval .+= seed.val .* b.val)
    return nothing, nothing
end

@testset "the method is chosen by which argument is a constant" begin
    @test plain_reverse(x -> gain * (product(x, WEIGHTS) + 10product(WEIGHTS, x))) == 11WEIGHTS
end

@noinline stored!(y, x, p) = (y .= round.(x) .* p; nothing)

# Neither method takes an active output beside an active `p`, and the second would drop the output's derivative.
forward(::FwdConfig, ::Const{typeof(stored!)}, ::Type, y::Duplicated, x::Duplicated, p::Const) = (
    y.dval .= x.dval .* p.val;
    stored!(y.val, x.val, p.val)
)
forward(::FwdConfig, ::Const{typeof(stored!)}, ::Type, y::Const, x::Duplicated, p::Duplicated) = stored!(
    y.val,
    x.val,
    p.val,
)

@testset "a buffer that the call writes to is no constant" begin
    f(x) = (y = zero(x); stored!(y, x, 2x); sum(y))
    @test occursin("argument 1", refusal(() -> batched_forward(f)))
end

struct Scaled
    factor::Float64
    weights::Vector{Float64}
end

(scaled::Scaled)(v; shift = 0.0) = scaled.factor * round(v) + shift

function augmented_primal(::RevConfig, f::Const{Scaled}, ::Type, v::Active; shift = 0.0)
    return AugmentedReturn(f.val(v.val; shift), nothing, nothing)
end

reverse(::RevConfig, f::Const{Scaled}, seed::Active, tape, ::Active; shift = 0.0) = (f.val.factor * seed.val,)

@testset "a constant function and constant keywords beside run-time dispatch" begin
    @test plain_reverse(x -> hidden(Scaled(gain + 2, WEIGHTS))(x[1]; shift = gain)) == [3, 0]
    @test occursin("the function itself", refusal(() -> plain_reverse(x -> Scaled(x[2], WEIGHTS)(x[1]))))
    @test occursin("keyword", refusal(() -> plain_reverse(x -> Scaled(3.0, WEIGHTS)(x[1]; shift = x[2]))))
end

wide(v) = round(v)
forward(::FwdConfigWidth{3}, ::Const{typeof(wide)}, ::Type, v::BatchDuplicated) = BatchDuplicated(wide(v.val), v.dval)

@testset "a call that no method can be made to take" begin
    message = refusal(() -> gradient(Forward, wide, 1.2))
    @test all(occursin(message), ("`wide` has rules", "EnzymeRules.forward(", "Duplicated{Float64})"))
end
