# What the front end emits, read from the text of the module.
# Bounds checks: forced

module Programs

using Test
using EnzymeRS
using EnzymeRS: EnzymeRules
using EnzymeRS.Overlays: overlay, original
using EnzymeRS.Frontend: NativeCallee, call_kind, resolve_native, with_program, verified_text

root(f::F, args::Vararg{Any, N}) where {F, N} = f(args...)

function emit(f, types...)
    signature = Tuple{typeof(root), typeof(f), types...}
    return with_program(signature, Base.get_world_counter()) do program
        (; text = verified_text(program), program.objects, program.entry, program.return_type)
    end
end

math_names(text) = Set(m[1] for m in eachmatch(r"\"enzyme_math\"=\"(\w+)\"", text))
defines(text, name) = occursin(Regex("^define .*@\"?julia_$(name)_\\d", "m"), text)
declares(text, name) = occursin(Regex("^declare .*@\"?julia_$(name)_\\d", "m"), text)
refers_to(program, object) = any(other -> other === object, program.objects)

"The layouts of a module, with each number replaced by the layout that it stands for."
function expanded_layouts(text)
    numbers = split(match(r"!enzymers.layouts = !\{(.*)\}", text)[1], ", ")
    table = [match(Regex("^$number = !\\{!\"(.*)\"\\}", "m"), text)[1] for number in numbers]
    function expand(layout, depth)
        depth == 0 && return layout
        inner(reference) = "(" * expand(table[parse(Int, reference[2:end]) + 1], depth - 1) * ")"
        return replace(layout, r"#\d+" => inner)
    end
    return [expand(layout, 4) for layout in table]
end

@inline nested(x, name) = name === :up ? exp(x) : x
@inline deeper(xs...) = nested(xs..., :up)

@testset "mathematical functions stay calls" begin
    (; text, entry, return_type) = emit(x -> deeper(x) + x^7 + @fastmath(exp2(x)) + x^2, Float64)
    @test math_names(text) == Set(["exp", "exp2", "powi"])
    @test !occursin(r"bitcast (double|i64)", text)
    @test return_type === Float64
    @test occursin(Regex("^define swiftcc double @$entry\\(", "m"), text)
    @test math_names(emit(x -> sum(sincos(x)), Float32).text) == Set(["sin", "cos"])
    @test isempty(math_names(emit(x -> sqrt(abs(x))^3, Float64).text))
    @test math_names(emit(x -> sum(exp, x), Vector{Union{Int, Float32}}).text) == Set(["exp"])
end

const WEIGHTS = [1.0, 2.0]

@testset "no stub and no address remains" begin
    program = emit(x -> sum(sort(x) .* WEIGHTS) + length(string(x[1])), Vector{Float64})
    @test !occursin(r"@\"?(j1?_|tojlinvoke|jfptr_)|ijl_invoke|julia\.constgv", program.text)
    @test !occursin(r"inttoptr \(i64 \d{8}", program.text)
    index = findfirst(object -> object === WEIGHTS, program.objects) - 1
    @test occursin("\"enzymers_kind\"=\"mutable\" \"enzymers_object\"=\"$index\"", program.text)
    @test declares(program.text, "throwdm") || declares(program.text, "throw_boundserror")
end

struct Padded
    flag::Bool
    weight::Float32
    values::Vector{Float64}
    either::Union{Int, Float64, Nothing}
    mixed::Union{Float32, Float64}
end
@noinline rebuild(p::Padded) = Padded(!p.flag, p.weight, p.values, p.either, p.mixed)
@noinline choose(x) = x > 0 ? (1, x) : nothing

@testset "layouts" begin
    vector = "24 0:ptr(8 0:f64) 8:obj(16 0:int8 8:ptr(8 0:f64)) 16:int8"
    layouts = expanded_layouts(emit(rebuild, Padded).text)
    @test "48 0:int1 4:f32 8:obj($vector) 16:either64 24:int1 32:mixed8 40:int1" in layouts
    @test "8 0:obj($vector)" in layouts
    @test "16 0:int8 8:either64" in expanded_layouts(emit(choose, Float64).text)
    @test "24 0:int8 8:obj(16 0:int8 8:ptr(8 0:either64)) 16:int8" in
        expanded_layouts(emit(first, Vector{Union{Missing, Float64}}).text)
    @test "16 0:int8 8:ptr(8 0:obj)" in expanded_layouts(emit(first, Vector{Any}).text)
end

@testset "markers" begin
    @test count("call double @enzymers.cut.f64", emit(ignore_derivatives, ComplexF64).text) == 2
    @test occursin("@enzymers.cut.f32", emit(x -> 2 * ignore_derivatives(x), Float32).text)
    @test occursin("@enzymers.graft.f64", emit(x -> range(x, 2x, 5)[2], Float64).text)
    @test occursin("ret i8 1", emit(within_autodiff).text)
    @test !within_autodiff()
    @test occursin("@enzymers.typed", emit(x -> x[1]::ComplexF64, Vector{Any}).text)
    @test occursin("@enzymers.typed", emit(x -> (y = x[1]; y isa Float64 ? y : 0.0), Vector{Any}).text)
    @test !occursin("@enzymers.typed", emit(x -> something(x[1], 0.0), Vector{Union{Nothing, Float64}}).text)
    @test !occursin("genericmemory_copyto", emit(copy, Vector{Vector{Float64}}).text)
end

global level::Float64 = 1.0
global counter::Int = 1

@testset "global variables" begin
    @test refers_to(emit(x -> x * level, Float64), EnzymeRS.Overlays.read_global)
    @test refers_to(emit(x -> (global level = x), Float64), EnzymeRS.Overlays.write_global!)
    @test !refers_to(emit(x -> x * counter, Float64), EnzymeRS.Overlays.read_global)
end

ruled(x; scale = 2) = scale * x
EnzymeRules.forward(config, ::Const{typeof(ruled)}, RT, x::Duplicated{Float64}) = nothing
hook(x) = x
EnzymeRules.augmented_primal(config, ::Const{typeof(hook)}, RT, x) = nothing
silent(x) = x + 1
EnzymeRules.inactive(::typeof(silent), args...) = nothing
@noinline wrapped(x) = sin(x)
EnzymeRS.Overlays.overlay(::typeof(wrapped), x::Float64) = original(wrapped, x) + 0 * cos(x)

@testset "rules, inactive functions and overlays" begin
    world = Base.get_world_counter()
    @test call_kind(Tuple{typeof(ruled), Float64}, world) === :rule
    @test call_kind(Tuple{typeof(ruled), Float32}, world) === :none
    @test call_kind(Tuple{typeof(ruled), Real}, world) === :undecided
    @test call_kind(Tuple{typeof(silent), Any}, world) === :inactive
    @test call_kind(Tuple{typeof(wrapped), Float64}, world) === :overlay
    @test call_kind(Tuple{typeof(exp), Float32}, world) === :math
    calls_rule(f, T) = occursin("@enzymers.rule.", emit(f, T).text)
    @test calls_rule(x -> map(ruled, (x, x)), Float64)
    @test calls_rule(x -> ruled(x; scale = 3), Float64)
    @test !calls_rule(ruled, Float32)
    @test calls_rule(x -> 2 * hook(x), Float64)
    @test declares(emit(x -> x * silent(x), Float64).text, "silent")
    @test math_names(emit(wrapped, Float64).text) == Set(["sin", "cos"])
end

@noinline count_digits(n::Int) = n < 10 ? 1 : 2
@noinline read_weight(i::Int) = WEIGHTS[i]
@noinline pass_through(f, x) = apply(f, x)
@noinline apply(f, x) = f(x)
@noinline change_and_throw!(x) = (x[1] *= 2; error("stop"))
@noinline nest(x, n) = n == 0 ? 1.0 : nest((x,), n - 1)

@testset "which callees have bodies" begin
    (; text) = emit((x, i) -> x * count_digits(i) * read_weight(i), Float64, Int)
    @test declares(text, "count_digits")
    @test defines(text, "read_weight")
    @test defines(emit(change_and_throw!, Vector{Float64}).text, "change_and_throw!")
    (; text) = emit(x -> pass_through(tanh, x), Float64)
    @test math_names(text) == Set(["tanh"])
    @test !occursin("ijl_apply_generic", text)
    @test count(r"^define"m, emit(nest, Float64, Int).text) < 20
end

@testset "native code" begin
    (; objects) = emit(x -> pass_through(tanh, x), Float64)
    natives = filter(object -> object isa NativeCallee, objects)
    # Julia's own dispatch sends this call to code that is not specialised for `tanh`.
    @test Base.invokelatest(pass_through, tanh, 1.0) == tanh(1.0)
    @test length(natives) >= 3
    for callee in natives
        @test callee.address == C_NULL
        resolve_native(callee)
        @test callee.address != C_NULL
    end
    private = EnzymeRS.Compat.private_code(natives[end], Base.get_world_counter())
    @test EnzymeRS.Compat.specialised_address(natives[end], private) != C_NULL
end

@testset "a call without a method is refused" begin
    @test_throws EnzymeRSError with_program(identity, Tuple{typeof(rebuild), Int}, Base.get_world_counter())
end

# Gives the mathematical functions that `f(x)` uses, and is generated again when an edge breaks.
function generate_names(world, source, self, f, x)
    names, edges = with_program(Tuple{typeof(root), f, x}, world) do program
        Tuple(sort!(Symbol.(collect(math_names(verified_text(program)))))), program.edges
    end
    stub = Core.GeneratedFunctionStub(identity, Core.svec(:self, :f, :x), Core.svec())
    code = stub(world, source, :(return $names))
    code isa Core.CodeInfo || (code = Base.generated_body_to_codeinfo(code, @__MODULE__, false))
    code.edges, code.min_world = edges, world
    return code
end

@eval function used_names(f, x)
    $(Expr(:meta, :generated_only))
    $(Expr(:meta, :generated, generate_names))
end

inner(x) = sin(x)
@noinline middle(x) = inner(x) + 1
outer(x) = 2 * middle(x)

@test used_names(outer, 1.0) == (:sin,)
@eval inner(x) = cos(x)
@test used_names(outer, 1.0) == (:cos,)
EnzymeRS.Overlays.overlay(::typeof(inner), x::Float64) = tan(x)
@test used_names(outer, 1.0) == (:tan,)
@eval EnzymeRS.Overlays.overlay(::typeof(inner), x::Float64) = log(x)
@test used_names(outer, 1.0) == (:log,)
EnzymeRules.inactive(::typeof(middle), x) = nothing
@test used_names(outer, 1.0) == ()

end
