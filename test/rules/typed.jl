# Calls with rules whose types are known, which pass their operands as leaves. Each function hides its arithmetic from
# differentiation, so only its rule gives a derivative.

using EnzymeRS, EnzymeRS.EnzymeRules, Test, Main.Support
import EnzymeRS.EnzymeRules: forward, augmented_primal, reverse

const X = [0.7, 1.3, 0.4]

struct Spring
    is_on::Bool
    stiffness::Float32
    rest::NTuple{2, Float64}
end

stretch(s::Spring, x) = (ignore_derivatives(s.is_on * s.stiffness * (x - s.rest[2])), Int8(3), ignore_derivatives(x^2))

function forward(::FwdConfigWidth{1}, ::Const{typeof(stretch)}, _, s::Duplicated, x::Duplicated)
    (; is_on, stiffness, rest), ds = s.val, s.dval
    slope = is_on * (ds.stiffness * (x.val - rest[2]) + stiffness * (x.dval - ds.rest[2]))
    return Duplicated(stretch(s.val, x.val), (slope, Int8(3), 2x.val * x.dval))
end

function augmented_primal(::RevConfigWidth{1}, ::Const{typeof(stretch)}, _, s::Active, x::Active)
    return AugmentedReturn(stretch(s.val, x.val), nothing, (s.val.is_on, x.val - s.val.rest[2]))
end

function reverse(_, ::Const{typeof(stretch)}, dy::Active, (is_on, length), s::Active, x::Active)
    pull = is_on * dy.val[1] * s.val.stiffness
    return Spring(is_on, is_on * dy.val[1] * length, (0.0, -pull)), pull + 2x.val * dy.val[3]
end

function springs(x)
    total = 0.0
    for i in eachindex(x)
        total += prod(stretch(Spring(i != 2, 2.0f0, (x[2], x[1]^2)), x[i]))
    end
    # One operand is constant, and then all are.
    return total +
        stretch(Spring(true, 2.0f0, (0.0, 0.5)), x[3])[1] * stretch(Spring(true, 1.0f0, (0.0, 1.0)), length(x) / 2)[1]
end

function square!(a, i)
    a[i] > 0 || throw(ArgumentError("not positive"))
    a[i] = ignore_derivatives(a[i]^2)
    return parent(a)
end

function forward(::FwdConfigWidth{1}, ::Const{typeof(square!)}, _, a::Duplicated, i::Const)
    old, y = a.val[i.val], square!(a.val, i.val)
    a.dval[i.val] *= 2old
    return Duplicated(y, parent(a.dval))
end

function augmented_primal(::RevConfigWidth{1}, ::Const{typeof(square!)}, _, a::Duplicated, i::Const)
    old = a.val[i.val]
    return AugmentedReturn(square!(a.val, i.val), parent(a.dval), old)
end

reverse(_, ::Const{typeof(square!)}, _, old, a::Duplicated, i::Const) = (a.dval[i.val] *= 2old; (nothing, nothing))

squares!(x) = sum(i -> square!(x, i)[1] * square!(view(x, i:i), 1)[i], eachindex(x))

@testset "structs, tuples, arrays and views" begin
    check_gradient(springs, X; widths = (2,), repeats = 1, split_forward = false)
    check_unbatched(x -> squares!(copy(x)), X)
    for f in (springs, squares!), mode in (Forward, Reverse)
        # The first call may grow the tape.
        @test allocations(x -> autodiff(mode, f, x), Duplicated(ones(200), ones(200))) == 0
    end
end

halves(x) = (x[1:1], x[2:end])

function forward(::FwdConfigWidth{1}, ::Const{typeof(halves)}, _, x::Duplicated)
    return Duplicated(halves(x.val), halves(x.dval))
end

function augmented_primal(::RevConfigWidth{1}, ::Const{typeof(halves)}, _, x::Duplicated)
    shadow = halves(zero(x.val))
    return AugmentedReturn(halves(x.val), shadow, shadow)
end

reverse(_, ::Const{typeof(halves)}, _, shadow, x::Duplicated) = (x.dval .+= vcat(shadow...); (nothing,))

@testset "a tuple of arrays" begin
    check_unbatched(x -> prod(sum, halves(x)), X)
end

@testset "a rule throws, and the program catches that" begin
    function guarded(x)
        y, total = [x[1], -x[2], x[3]], 0.0
        for i in eachindex(y)
            try
                total += square!(y, i)[i] * total + y[i]
            catch
                total *= y[i]
            end
        end
        return total
    end
    check_unbatched(guarded, X)
end

# Its tape has another type in each call, and it has no forward rule.
cube(x) = x^3

function augmented_primal(_, ::Const{typeof(cube)}, _, x::Active)
    return AugmentedReturn(cube(x.val), nothing, Base.inferencebarrier(x.val > 1 ? [x.val] : x.val))
end

reverse(_, ::Const{typeof(cube)}, dy::Active, saved, ::Active) = saved[1] > 2 ? (1,) : (3saved[1]^2 * dy.val,)

cubes(x) = sum(cube, x)

@testset "a tape of unknown type, and a mode without a rule" begin
    check_unbatched(cubes, X)
    failure = refusal(() -> gradient(Reverse, cubes, [1.0, 3.0]))
    @test occursin("`cube`", failure) && occursin("cubes at", failure)
end

double!(y) = (y[1] *= 2; y[1] > 1 && error("too large"); nothing)
augmented_primal(_, ::Const{typeof(double!)}, _, y::Duplicated) = AugmentedReturn(double!(y.val), nothing, nothing)
reverse(_, ::Const{typeof(double!)}, _, _, y::Duplicated) = (y.dval[1] *= 2; (nothing,))

@testset "a rule that writes and then throws" begin
    function doubled(x)
        y = copy(x)
        try
            double!(y)
        catch
        end
        return y[1]
    end
    @test gradient(Reverse, doubled, [0.2]) == ([2.0],)
    @test occursin("and then thrown", refusal(() -> gradient(Reverse, doubled, [0.7])))
end
