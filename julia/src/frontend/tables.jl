# Looks calls up in the rule tables. A table is a generic function, and has an entry for a call if one of its methods
# matches the call's types. No method of a table is ever run, so the generator of a generated function may do look-ups.

@noinline tuple_type(parameters::Vector{Any}) = Core.apply_type(Tuple, parameters...)

"The signature of `f(args...)`, where `signature` holds the types of `args`."
@noinline function prepend(@nospecialize(f), signature::DataType)
    return tuple_type(Any[typeof(f), signature.parameters...])
end

"Whether every value of type `T` dispatches in the same way."
@noinline is_exact(@nospecialize(T)) = T isa Type && Base.isdispatchelem(T)

"""
One package's set of rule tables: this package's, or EnzymeCore's. The first two fields are the package's types
`Annotation` and `Const`, and the others are the types of its rule functions.
"""
struct Family
    annotation::Any
    constant::Any
    forward::Any
    augmented_primal::Any
    inactive::Any
    inactive_noinl::Any
    inactive_type::Any
end

const OWN_FAMILY = Family(
    Annotation,
    Const,
    typeof(EnzymeRules.forward),
    typeof(EnzymeRules.augmented_primal),
    typeof(EnzymeRules.inactive),
    typeof(EnzymeRules.inactive_noinl),
    typeof(EnzymeRules.inactive_type),
)

"The families that extensions have registered, each by a method of `rule_family` whose argument type lists it."
function other_families(world::UInt)::Vector{Family}
    families = Family[]
    for match in matches(Tuple{typeof(rule_family), RuleFamily}, world)
        parts = ((match::MethodMatch).spec_types::DataType).parameters[2].parameters[1]
        push!(families, Family((parts::DataType).parameters...))
    end
    return families
end

function annotated(family::Family, @nospecialize(T))
    T isa Core.TypeofVararg && return Vararg{family.annotation}
    return is_exact(T) ? family.annotation{T} : family.annotation{<:T}
end

"Packages whose rules for EnzymeCore call Enzyme.jl's own compiler, and are therefore ignored."
const CALLERS_OF_ENZYME = (:Enzyme, :KernelAbstractions, :CUDA, :CUDACore)

calls_enzyme(match::MethodMatch) = Compat.package_name(Base.moduleroot(match.method.module)) in CALLERS_OF_ENZYME

"The methods of `table`, which is the type of a rule function, that could apply to a call."
function rule_matches(family::Family, @nospecialize(table), signature::DataType, world::UInt)
    parameters = Any[table, Any, annotated(family, signature.parameters[1]), Any]
    for i in 2:length(signature.parameters)
        push!(parameters, annotated(family, signature.parameters[i]))
    end
    found = matches(tuple_type(parameters), world)
    return family === OWN_FAMILY ? found : Any[match for match in found if !calls_enzyme(match)]
end

"Strips `Core.kwcall` and the keywords from a signature, since rules are matched on positional arguments alone."
function without_keywords(signature::DataType)::DataType
    parameters = signature.parameters
    (parameters[1] === typeof(Core.kwcall) && length(parameters) > 2) || return signature
    return tuple_type(Any[parameters[i] for i in 3:length(parameters)])
end

"""
    call_kind(signature, world, [used]) -> Symbol

How a call is treated. The first of these that holds is the answer:

- `:marker`: it is a call of `original`, or of a marker of the core such as `cut`.
- `:rule`: a method of `EnzymeRules.forward` or `augmented_primal` could apply.
- `:inactive`, `:inactive_noinl`, `:overlay`, `:math`: that table has a method for it.
- `:undecided`: the signature is abstract, and the answer depends on the values' types.
- `:none`.

The `MethodMatch`es that the answer rests on are added to `used`.
"""
function call_kind(@nospecialize(signature::Type), world::UInt, used::Vector{Any} = Any[])::Symbol
    call = Base.unwrap_unionall(signature)::DataType
    if call !== signature
        widen(@nospecialize(T)) = Base.rewrap_unionall(T, signature)
        call = tuple_type(Any[widen(T) for T in call.parameters])::DataType
    end
    F = call.parameters[1]
    any(marker -> F === typeof(marker), (cut, graft, absorb, pole, has_derivative, ranks_first_higher, original)) &&
        return :marker
    answer = call_kind(OWN_FAMILY, call, world, used)
    for family in (answer === :none ? other_families(world) : Family[])
        answer === :none && (answer = call_kind(family, call, world, used))
    end
    return answer
end

function call_kind(family::Family, call::DataType, world::UInt, used::Vector{Any})::Symbol
    positional = without_keywords(call)
    for table in Any[family.forward, family.augmented_primal]
        append!(used, rule_matches(family, table, positional, world))
    end
    isempty(used) || return Base.isdispatchtuple(positional) ? :rule : :undecided
    tables = Any[family.inactive, family.inactive_noinl]
    family === OWN_FAMILY && push!(tables, typeof(overlay), typeof(math_name))
    for (table, answer) in zip(tables, (:inactive, :inactive_noinl, :overlay, :math))
        is_inactive = answer === :inactive || answer === :inactive_noinl
        parameters = (is_inactive ? positional : call).parameters
        found = matches(tuple_type(Any[table, parameters...]), world)
        family === OWN_FAMILY || filter!(!calls_enzyme, found)
        (isempty(found) || answer === :overlay && has_plain_key(call) && is_cache_check(found)) && continue
        append!(used, found)
        is_inactive && any(match -> (match::MethodMatch).fully_covers, found) && return answer
        return Base.isdispatchtuple(call) ? answer : :undecided
    end
    return :none
end

"Whether any table has a method for functions of type `F`. Most have none."
function is_listed(@nospecialize(F), world::UInt)
    F === typeof(Core.kwcall) && return true
    return call_kind(Tuple{F, Vararg{Any}}, world) !== :none
end

"The edges by which Julia invalidates a derivative when a method is added to any table."
function table_edges(world::UInt)
    edges = Any[]
    tables = Any[typeof(overlay), typeof(math_name), typeof(EnzymeRules.mutates), typeof(rule_family)]
    for family in pushfirst!(other_families(world), OWN_FAMILY)
        push!(
            tables,
            family.forward,
            family.augmented_primal,
            family.inactive,
            family.inactive_noinl,
            family.inactive_type,
        )
    end
    for table in tables
        Compat.add_method_edges!(edges, table, world)
    end
    return edges
end
