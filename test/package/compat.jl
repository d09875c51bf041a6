# Only the module Compat may depend on the version of Julia. Elsewhere there is no use of `VERSION` or of the compiler,
# no `ccall` of Julia's runtime, and no private name of Base or Core but those listed here.

using EnzymeRS, Test

const ROOT = dirname(dirname(pathof(EnzymeRS)))

"Private names that many packages use, or that are Julia's own syntax trees and builtins."
const COMMON_NAMES = Set(
    Symbol.(split(
        """
    BitInteger Callable IOError Ordering PkgId Process ProcessChain RangeIndex RefValue ReshapedArray
    ConsoleLogger handle_message min_enabled_level shouldlog
    @nospecializeinfer compilerbarrier donotdelete inferencebarrier llvmcall
    allocatedinline datatype_fieldtypes fieldindex has_free_typevars isType isbitsunion isdispatchelem isfieldatomic
    isvatuple rewrap_unionall typename uniontypes unwrap_unionall unwrapva
    get_world_counter infer_return_type invoke_in_world is_root_module promote_op promote_typejoin return_types
    current_project format_bytes julia_exename
    dataids deepcopy_internal isstored mapreduce_first mightalias setindex
    Argument BFloat16 Binding Builtin CodeInfo CodeInstance Const EnterNode GotoIfNot GotoNode IntrinsicFunction LLVMPtr
    MethodInstance MethodMatch MethodTable PhiNode PiNode ReturnNode SSAValue SimpleVector TypeName Typeof TypeofVararg
    apply_type eval finalizer get_binding_type ifelse invokelatest kwcall sizeof svec
    memorynew memoryref_isassigned memoryrefget memoryrefmodify! memoryrefnew memoryrefoffset memoryrefreplace!
    memoryrefset! memoryrefsetonce! memoryrefswap!
    """,
    )),
)

"The module of Base or Core that `code` names, or `nothing`."
julia_module(name::Symbol) = name in (:Base, :Core, :Threads, :Sys) ? getglobal(Main, name) : nothing

function julia_module(code)
    Meta.isexpr(code, :.) && code.args[end] isa QuoteNode || return nothing
    parent, name = julia_module(code.args[1]), code.args[2].value
    return parent !== nothing && isdefined(parent, name) && getglobal(parent, name) isa Module ?
        getglobal(parent, name) :
        nothing
end

function is_private(scope::Module, name::Symbol)
    isdefined(scope, name) && getglobal(scope, name) isa Module && return false
    return !Base.ispublic(scope, name) && name ∉ COMMON_NAMES
end

function version_dependent!(found::Vector{String}, code)
    code == :(const Compiler = Ported) && return found # Enzyme.jl's module of that name, not Julia's
    code in (:VERSION, :Compiler, :cglobal) && push!(found, string(code))
    code isa QuoteNode && code.value === :Compiler && push!(found, "Compiler")
    code isa Expr || return found
    if code.head === :. && code.args[end] isa QuoteNode
        scope = julia_module(code.args[1])
        scope !== nothing && is_private(scope, code.args[2].value) && push!(found, string(code))
    elseif code.head === :(:) && Meta.isexpr(code.args[1], :.) && all(name -> Meta.isexpr(name, :.), code.args)
        # This is the list of a `using` or an `import`.
        scope = julia_module(foldl((a, b) -> Expr(:., a, QuoteNode(b)), code.args[1].args))
        for name in code.args[2:end]
            scope !== nothing && is_private(scope, name.args[1]) && push!(found, "$scope.$(name.args[1])")
        end
    elseif code.head in (:call, :macrocall) && code.args[1] in (:ccall, Symbol("@ccall"))
        append!(found, (symbol.match for symbol in eachmatch(r"\bi?jl_\w+", string(code))))
    end
    foreach(argument -> version_dependent!(found, argument), code.args)
    return found
end

version_dependent(source::String) = version_dependent!(String[], Meta.parseall(source))

@testset "each kind of dependence is found" begin
    @test version_dependent("VERSION >= v\"1.13\"") == ["VERSION"]
    @test version_dependent("f(x) = Base.Math._hypot(x) + Base.hypot(x)") == ["Base.Math._hypot"]
    @test version_dependent("using Base.Sort: _sort!, sort!") == ["Base.Sort._sort!"]
    @test version_dependent("ccall(:jl_egal, Cint, (Any, Any), a, b); @ccall jl_gc_safepoint()::Cvoid") ==
        ["jl_egal", "jl_gc_safepoint"]
    @test "Compiler" in version_dependent("Core.Compiler.widenconst(T)")
end

const SOURCES = Dict(
    relpath(joinpath(folder, name), ROOT) => read(joinpath(folder, name), String)
    for (folder, _, names) in walkdir(ROOT)
    for name in names
    if basename(folder) != "compat"
)

@testset "no other module depends on the version" begin
    @test length(SOURCES) > 100
    @test [file => name for (file, source) in SOURCES for name in version_dependent(source)] == []
end

@testset "each private name in Compat's list is used" begin
    listed = [name for (_, list) in EnzymeRS.Compat.PRIVATE_NAMES for name in split(list)]
    @test filter(name -> !any(contains("Compat.$name"), values(SOURCES)), listed) == []
end
