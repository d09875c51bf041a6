# What `EnzymeRules` offers beyond plain rules, and `test_derivative`.
# Bounds checks: forced

using EnzymeRS, EnzymeRS.EnzymeRules, Test, Main.Support
using EnzymeRS: test_derivative

c_hypot(x, y) = ccall((:hypot, Base.Math.libm), Float64, (Float64, Float64), x, y)
c_polar(label, r, θ) = c_hypot(r, 0.0) .* sincos(θ)
c_scaled(a, x) = [c_hypot(a, 0.0) * v for v in x], sum(abs2, x)

EnzymeRules.@easy_rule(c_hypot(x::T, y::T) where {T <: Real}, (x / Ω, y / Ω))
EnzymeRules.@easy_rule(
    c_polar(::Symbol, r, θ),
    @setup((s, c) = sincos(θ)),
    (@Constant, s, r * c),
    (@Constant, c, -r * s),
)
EnzymeRules.@easy_rule(c_scaled(a, x), (x, a), (@Constant, 2x))

function easy(a, x)
    y, total = c_scaled(a, x)
    x[1] = c_hypot(total, 2.0)
    return y .* prod(c_polar(:label, a, x[1]))
end

@testset "easy rules" begin
    @test test_derivative(easy, 0.7, [0.3, -0.4])
    @test_throws "tuple with an entry" @macroexpand EnzymeRules.@easy_rule(g(x, y), (1,))
end

"The configuration and the annotations that the last rule was given."
const SEEN = Ref{Any}()

@noinline function apply!(y, w, x)
    y .= w .* x
    return nothing
end

EnzymeRules.mutates(::typeof(apply!), _, _, _) = Val((1,))

function EnzymeRules.augmented_primal(config, ::Const{typeof(apply!)}, RT, y, w, x)
    SEEN[] = (overwritten(config)[3:4], w isa Const)
    kept = overwritten(config)[3] ? copy(w.val) : w.val
    return augmented_rule_return_type(config, RT)(apply!(y.val, w.val, x.val), nothing, kept)
end

function EnzymeRules.reverse(_, ::Const{typeof(apply!)}, _, w, y, _, x)
    x.dval .+= w .* y.dval
    y.dval .= 0
    return nothing, nothing, nothing
end

@noinline spoil!(holder) = holder[][1] = 0.0
@noinline apply_held!(y, holder, x) = apply!(y, holder[], x)

@testset "declared writes" begin
    function applied(x, change)
        y, holder = similar(x), Ref([2.0, 3.0])
        apply_held!(y, holder, x)
        change(holder)
        return sum(y)
    end
    @test gradient(Reverse, applied, [1.0, 1.0], Const(identity))[1] == [2.0, 3.0]
    @test SEEN[] == ((false, false), true)
    @test gradient(Reverse, applied, [1.0, 1.0], Const(spoil!))[1] == [2.0, 3.0]
    @test SEEN[] == ((true, false), true)
end

logged(w, x) = (SEEN[] = w; x * w[1])

function EnzymeRules.augmented_primal(_, ::Const{typeof(logged)}, _, w::Const, x::Active)
    return AugmentedReturn(logged(w.val, x.val), nothing, nothing)
end

EnzymeRules.reverse(_, ::Const{typeof(logged)}, dy, _, ::Const, ::Active) = (nothing, 10dy.val)

@testset "an argument that every rule takes as `Const` stays one" begin
    @test gradient(Reverse, logged, Const([2.0]), 1.0) == (nothing, 10.0)
    @test gradient(Forward, logged, Const([2.0]), 1.0) == (nothing, 2.0)
end

mutable struct Settings
    scale::Float64
    weights::Vector{Float64}
end

configured((x, settings)) = x * settings.scale * sum(settings.weights)
const CONFIGURED = (2.0, Settings(3.0, [1.0, 4.0]))

@test gradient(Reverse, configured, CONFIGURED)[1][2].scale == 10.0
EnzymeRules.inactive_type(::Type{Settings}) = true

@testset "inactive types" begin
    dx, dsettings = gradient(Reverse, configured, CONFIGURED)[1]
    @test (dx, dsettings.scale, dsettings.weights) == (15.0, 0.0, [0.0, 0.0])
    tangent = Duplicated(CONFIGURED, (1.0, Settings(1.0, [1.0, 1.0])))
    @test autodiff(Forward, configured, tangent) == (15.0,)
    @test gradient(Reverse, configured ∘ tuple, CONFIGURED...) == (15.0, nothing)
    @test EnzymeRS.guess_activity(Settings, Reverse) === Const{Settings}
end

@testset "types of results" begin
    config, RT = RevConfig{true, true, 2, (), false, false}(), Duplicated{Vector{Float32}}
    returned = augmented_rule_return_type(config, RT, Int)
    @test primal_type(returned) === primal_type(config, RT) === Vector{Float32}
    @test shadow_type(returned) === NTuple{2, Vector{Float32}}
    @test tape_type(returned) === Int
    @test forward_rule_return_type(FwdConfig{true, true, 1, false, false}, RT) === RT
    @test forward_rule_return_type(FwdConfig{false, false, 1, false, false}(), RT) === Nothing
end

wrong(x) = x^2
EnzymeRules.@easy_rule(wrong(x), (2.001x,))

# It keeps its argument without a copy, which shows only when that changes between the sweeps.
stale(x) = x[1]^2
EnzymeRules.augmented_primal(_, ::Const{typeof(stale)}, _, x) = AugmentedReturn(stale(x.val), nothing, nothing)
EnzymeRules.reverse(_, ::Const{typeof(stale)}, dy, _, x) = (x.dval[1] += 2x.val[1] * dy.val; (nothing,))

@testset "`test_derivative` finds wrong rules" begin
    for mode in (:forward, :reverse)
        message = refusal(() -> test_derivative((a, x) -> a * wrong(x), 1.0, 2.0; modes = (mode,)))
        @test occursin(":$mode", message) && occursin("argument 2", message)
    end
    @test occursin("NaN", refusal(() -> test_derivative(stale, [1.5]; modes = (:split_reverse,))))
    @test occursin("nothing to vary", refusal(() -> test_derivative(wrong, 1)))
end

doubled(x) = 2x

@testset "a C function pointer on constants" begin
    f(x) = x * ccall(@cfunction(doubled, Float64, (Float64,)), Float64, (Float64,), 1.5)
    @test gradient(Reverse, f, 1.0) == (3.0,)
end
