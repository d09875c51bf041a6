# Method lookup, and what Julia's compiler has found out about a method.

"""
Calls a function of Julia's compiler as Julia does, in the world that it was compiled for. In a
later one, packages may have invalidated it, and compiling it again takes many seconds.
"""
in_compiler(@nospecialize(call...)) = Base.invoke_in_typeinf_world(call...)

"The `MethodMatch`es of a signature, most specific first."
@noinline function matches(@nospecialize(signature), world::UInt)::Vector{Any}
    found = Base._methods_by_ftype(signature, -1, world)
    return found isa Vector{Any} ? found : Any[]
end

"The method that every call with this signature reaches, or `nothing`."
@noinline function only_match(@nospecialize(signature), world::UInt)::Union{Nothing, MethodMatch}
    found = matches(signature, world)
    length(found) == 1 || return nothing
    match = found[1]::MethodMatch
    return match.fully_covers ? match : nothing
end

method_instance(match::MethodMatch)::MethodInstance = Compiler.specialize_method(match)
method_instance(code::CodeInstance)::MethodInstance = Compiler.get_ci_mi(code)
method_instance(instance::MethodInstance) = instance

function method_instance(method::Method, signature::DataType)::MethodInstance
    found = ccall(:jl_type_intersection_with_env, Any, (Any, Any), signature, method.sig)::Core.SimpleVector
    return Compiler.specialize_method(method, found[1], found[2]::Core.SimpleVector)
end

"Whether a call of these values has no method, or one whose generator throws."
function lacks_code(values::Memory{Any})::Bool
    applicable(values...) || return true
    world = Base.tls_world_age()
    match = only_match(Base.typesof(values...), world)
    (match === nothing || isdefined(match.method, :source)) && return false
    return in_compiler(Compiler.get_staged, method_instance(match), world) === nothing
end

"Adds edges that break when the function of type `F` gets a new method."
function add_method_edges!(edges::Vector{Any}, @nospecialize(F), world::UInt)
    signature = Tuple{F, Vararg{Any}}
    found = Compiler.findall(signature, Compiler.InternalMethodTable(world))
    Compiler.add_edges!(edges, Compiler.MethodMatchInfo(found, Core.methodtable, signature, false))
    return edges
end

"Inference folds a call of this to the return type of `f` for the argument types `Tuple`, in the caller's world."
const inferred_return_type = Compiler.return_type

"Whether Julia never runs the code, and uses `code.rettype_const` in its place."
has_constant_result(code::CodeInstance)::Bool = Compiler.use_const_api(code)

@noinline is_effect_free(code::CodeInstance)::Bool = Compiler.is_effect_free(Compiler.decode_effects(
    code.ipo_purity_bits,
))

"Whether the code touches no mutable memory but its own and that of its arguments."
@noinline function touches_only_arguments(code::CodeInstance)::Bool
    effects = Compiler.decode_effects(code.ipo_purity_bits)
    return Compiler.is_inaccessiblememonly(effects) || Compiler.is_inaccessiblemem_or_argmemonly(effects)
end

"The top-level modules that have been loaded."
loaded_packages()::Vector{Module} = Base.loaded_modules_array()

"The name of the package that the top-level module `root` is, or is an extension of."
function package_name(root::Module)::Symbol
    # Julia's table of extensions lacks those that a package image has loaded. But their UUIDs derive from their owners'.
    (; uuid, name) = Base.PkgId(root)
    for loaded in Base.loaded_modules_order
        owner = Base.PkgId(loaded).uuid
        owner !== nothing && Base.uuid5(owner, name) == uuid && return nameof(loaded)
    end
    return nameof(root)
end

"""
What a generator returns for a method with these parameters, of which the first is the function. Julia
generates the code again when one of the `edges` breaks.
"""
function generated_source(scope::Module, parameters::Vector{Any}, body::Expr, edges::Vector{Any}, world::UInt)
    source = Base.generated_body_to_codeinfo(Expr(:lambda, parameters, Expr(Symbol("scope-block"), body)), scope, false)
    # Code with the default `min_world` of 1 is loaded from a package image as valid for ever.
    source.edges, source.min_world = edges, world
    return source
end
