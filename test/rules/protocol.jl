# Rules as packages write them for Enzyme.jl.

using EnzymeRS, EnzymeRS.EnzymeRules, Test, Main.Support
import EnzymeRS.EnzymeRules: augmented_primal, forward, reverse

slopes(f, x) = (gradient(Reverse, f, copy(x))[1], gradient(Forward, f, copy(x); chunk = Val(1))[1])

# These rules give no result, although the function has one.
triple!(y) = y .*= 3

function forward(config::FwdConfigWidth{1}, ::Const{typeof(triple!)}, RT, y::Duplicated)
    @assert RT <: Const && !needs_primal(config)
    foreach(triple!, (y.val, y.dval))
    return nothing
end

function augmented_primal(config::RevConfigWidth{1}, ::Const{typeof(triple!)}, RT, y::Duplicated)
    @assert RT <: Const && !needs_primal(config)
    triple!(y.val)
    return AugmentedReturn(nothing, nothing, nothing)
end

reverse(_, ::Const{typeof(triple!)}, _, _, y::Duplicated) = (triple!(y.dval); (nothing,))

@testset "a result that is not used" begin
    @test slopes(x -> (triple!(x); x[1]), [1.0]) == ([3.0], [3.0])
    @test gradient(Forward, x -> (triple!(x); x[1]), [1.0, 2.0]) == ([3.0, 0.0],)
end

const VALUES_COMPUTED = Ref(0)

cube(x) = x^3

function augmented_primal(config::RevConfigWidth{1}, ::Const{typeof(cube)}, ::Type{<:Active}, x::Active)
    VALUES_COMPUTED[] += needs_primal(config)
    return AugmentedReturn(needs_primal(config) ? cube(x.val) : nothing, nothing, nothing)
end

reverse(::RevConfigWidth{1}, ::Const{typeof(cube)}, seed::Active, _, x::Active) = (3x.val^2 * seed.val,)

@testset "a result that is only returned" begin
    doubled(x) = cube(2x)
    @test gradient(Reverse, doubled, 1.0) == (24.0,) && VALUES_COMPUTED[] == 0
    @test gradient(ReverseWithPrimal, doubled, 1.0) == (derivs = (24.0,), val = 8.0)
    @test gradient(Reverse, x -> x[1] = cube(x[1]), [2.0]) == ([12.0],) && VALUES_COMPUTED[] == 2
end

@testset "an exception names its rule" begin
    line = @__LINE__() + 1
    failure = @test_throws EnzymeRSError gradient(Reverse, x -> triple!(x)[1], [1.0])
    @test occursin(r"The rule for `triple!` at \S*protocol.jl:\d+ .*AssertionError", failure.value.message)
    @test endswith(failure.value.frames[1], "protocol.jl:$line")
end

# The result holds the constant `table` and an empty placeholder, and so does its shadow.
function located(table, x)
    x[1] > 0 || throw(ArgumentError("not positive"))
    return (; table, spare = Float64[], y = 2x, scale = 1.0)
end

function forward(::FwdConfigWidth{1}, f::Const{typeof(located)}, _, table::Const, x::Duplicated)
    found = f.val(table.val, x.val)
    return Duplicated(found, merge(found, (y = 2x.dval, scale = 0.0)))
end

function augmented_primal(::RevConfigWidth{1}, f::Const{typeof(located)}, _, table::Const, x::Duplicated)
    found, dy = f.val(table.val, x.val), zero(x.val)
    return AugmentedReturn(found, merge(found, (; y = dy)), dy)
end

reverse(_, ::Const{typeof(located)}, _, dy, ::Const, x::Duplicated) = (x.dval .+= 2dy; (nothing, nothing))

const TABLE = [5.0]

@testset "a result that holds a constant" begin
    @test slopes(x -> (r = located(TABLE, x); r.y[1] * r.table[1] + sum(r.spare)), [1.0]) == ([10.0], [10.0])
    @test TABLE == [5.0]
    @test_throws "shadow in a `Ref`" gradient(Reverse, x -> located(TABLE, x).scale * x[1], [1.0])
    @test_throws ArgumentError gradient(Reverse, x -> located(TABLE, x).y[1], [-1.0])
    overwriting(x) = (located(TABLE, x).table[1] = x[1]; TABLE[1])
    @test_throws "has then been written to" gradient(Reverse, overwriting, [1.0])
end

struct Workspace
    buffer::Vector{Float64}
end

scratch(work, _) = work.buffer
own_buffer(work) = work isa Const ? zero(work.val.buffer) : work.dval.buffer
forward(_, f::Const{typeof(scratch)}, _, work, _) = Duplicated(work.val.buffer, own_buffer(work))
augmented_primal(_, ::Const{typeof(scratch)}, _, work, _) = AugmentedReturn(work.val.buffer, own_buffer(work), nothing)
reverse(_, ::Const{typeof(scratch)}, _, _, _, _) = (nothing, nothing)

const WORK = Workspace(zeros(1))

@testset "a buffer from a constant" begin
    @test slopes(x -> (scratch(WORK, x) .= x.^2; WORK.buffer[1]), [3.0]) == ([6.0], [6.0])
end

# The result is not used, and `reverse` takes its seed for granted.
counted!(y) = (y[1] *= 2; y[1])
augmented_primal(_, f::Const{typeof(counted!)}, _, y) = AugmentedReturn(f.val(y.val), nothing, nothing)
reverse(_, ::Const{typeof(counted!)}, seed, _, y) = (y.dval[1] = 2 * (y.dval[1] + seed.val); (nothing,))

@testset "an `Active` result keeps its seed" begin
    @test gradient(Reverse, x -> (counted!(x); x[1]), [1.0]) == ([2.0],)
end

# Some packages' rules are ignored, and Julia does not list the extensions that a package image has loaded.
@testset "an extension belongs to its package" begin
    extension = Module(:TestExt)
    uuid = Base.uuid5(Base.PkgId(Test).uuid, Base.PkgId(extension).name)
    @test EnzymeRS.Compat.package_name(extension) === :TestExt
    ccall(:jl_set_module_uuid, Cvoid, (Any, NTuple{2, UInt64}), extension, convert(NTuple{2, UInt64}, uuid))
    @test EnzymeRS.Compat.package_name(extension) === :Test
end

@noinline hidden_pair(x) = Base.inferencebarrier((x[1], 1))

function augmented_primal(_, f::Const{typeof(hidden_pair)}, _, x)
    shadow = Ref((0.0, 1))
    return AugmentedReturn(f.val(x.val), shadow, shadow)
end

reverse(_, ::Const{typeof(hidden_pair)}, _, shadow, x) = (x.dval[1] += 2shadow[][1]; (nothing,))

@testset "floats in a result of unknown type" begin
    @test gradient(Reverse, x -> hidden_pair(x)[1]::Float64, [1.0]) == ([2.0],)
    signature = Tuple{typeof(hidden_pair), Vector{Float64}}
    @test EnzymeRules.has_rrule_from_sig(signature) && !EnzymeRules.has_frule_from_sig(signature)
end

# It stands for a message from another process, whose tangent no argument leads to.
const INBOX = Ref(2.0)
receive!(y) = (y[1] = INBOX[]; nothing)
forward(_, ::Const{typeof(receive!)}, _, y::Duplicated) = (y.dval[1] = 5.0; receive!(y.val))
@noinline received() = (y = zeros(1); EnzymeRS.Overlays.activate!(y); receive!(y); y[1])

@testset "a source of active data" begin
    @test autodiff(Forward, x -> x + received(), Duplicated(1.0, 1.0)) == (6.0,)
end
