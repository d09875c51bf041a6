# Looks calls up in the rule tables.

const RULE_TABLES = (EnzymeRules.forward, EnzymeRules.augmented_primal)
const CALL_TABLES = (EnzymeRules.inactive, EnzymeRules.inactive_noinl, overlay, math_name)

tuple_type(parameters::Vector{Any}) = Core.apply_type(Tuple, parameters...)

"The signature of `f(args...)`, where `signature` holds the types of `args`."
function prepend(@nospecialize(f), signature::DataType)
    return tuple_type(Any[typeof(f), signature.parameters...])
end

function matches(@nospecialize(signature), world::UInt)::Vector{Any}
    found = Base._methods_by_ftype(signature, -1, world)
    return found isa Vector{Any} ? found : Any[]
end

"The method that every call with this signature reaches, or `nothing`."
function only_match(@nospecialize(signature), world::UInt)::Union{Nothing, MethodMatch}
    found = matches(signature, world)
    length(found) == 1 || return nothing
    match = found[1]::MethodMatch
    return match.fully_covers ? match : nothing
end

"Whether every value of type `T` dispatches in the same way."
is_exact(@nospecialize(T)) = T isa Type && Base.isdispatchelem(T)

function annotated(@nospecialize(T))
    T isa Core.TypeofVararg && return Vararg{Annotation}
    return is_exact(T) ? Annotation{T} : Annotation{<:T}
end

function has_rule(signature::DataType, world::UInt)
    parameters = Any[Any, Any, annotated(signature.parameters[1]), Any]
    for i in 2:length(signature.parameters)
        push!(parameters, annotated(signature.parameters[i]))
    end
    for table in RULE_TABLES
        parameters[1] = typeof(table)
        isempty(matches(tuple_type(parameters), world)) || return true
    end
    return false
end

"Rules see a call with keywords as a call without them."
function without_keywords(signature::DataType)::DataType
    parameters = signature.parameters
    (parameters[1] === typeof(Core.kwcall) && length(parameters) > 2) || return signature
    return tuple_type(Any[parameters[i] for i in 3:length(parameters)])
end

"""
    protection(signature, world) -> Symbol

How a call is treated. The first of these that holds is the answer:

- `:marker`: it is a call of `cut`, `graft` or `original`.
- `:rule`: a method of `EnzymeRules.forward` or `augmented_primal` could apply.
- `:inactive`, `:inactive_noinl`, `:overlay`, `:math`: that table has a method for it.
- `:undecided`: the signature is abstract, and the answer depends on the values' types.
- `:none`.
"""
function protection(@nospecialize(signature::Type), world::UInt)::Symbol
    call = Base.unwrap_unionall(signature)::DataType
    if call !== signature
        widen(@nospecialize(T)) = Base.rewrap_unionall(T, signature)
        call = tuple_type(Any[widen(T) for T in call.parameters])::DataType
    end
    F = call.parameters[1]
    (F === typeof(cut) || F === typeof(graft) || F === typeof(original)) && return :marker
    positional = without_keywords(call)
    has_rule(positional, world) &&
        return Base.isdispatchtuple(positional) ? :rule : :undecided
    for (table, answer) in zip(CALL_TABLES, (:inactive, :inactive_noinl, :overlay, :math))
        is_inactive = answer === :inactive || answer === :inactive_noinl
        found = matches(prepend(table, is_inactive ? positional : call), world)
        isempty(found) && continue
        is_inactive &&
            any(match -> (match::MethodMatch).fully_covers, found) &&
            return answer
        return Base.isdispatchtuple(call) ? answer : :undecided
    end
    return :none
end

"Whether any table has a method for functions of type `F`. Most have none."
function is_listed(@nospecialize(F), world::UInt)
    F === typeof(Core.kwcall) && return true
    return protection(Tuple{F, Vararg{Any}}, world) !== :none
end

"Edges that break when a method is added to any table."
function table_edges(world::UInt)
    edges = Any[]
    for table in (RULE_TABLES..., CALL_TABLES...)
        signature = Tuple{typeof(table), Vararg{Any}}
        found = Compiler.findall(signature, Compiler.InternalMethodTable(world))
        Compiler.add_edges!(
            edges,
            Compiler.MethodMatchInfo(found, Core.methodtable, signature, false),
        )
    end
    return edges
end
