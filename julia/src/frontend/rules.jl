# Rewrites the calls that have a rule, and reads the tables `EnzymeRules.mutates` and `inactive_type`.
#
# The core cannot see into a rule, so the call goes through a `RuleMarker` whose type says which operands the call may
# write. A first derivative avoids that boxed call for an `@easy_rule` on scalars, and wherever the types are known:
#
#     g(x)     =>     RuleMarker{effects}()(g, x)     or     call_with_slopes(g, x)     or a call of `typed_rules.jl`

"The value that the method of a table returns for these argument types, if inference finds it."
function table_entry(inference::Inference, signature::DataType)
    match = only_match(signature, inference.world)
    match === nothing && return nothing
    code = infer(inference, method_instance(match))
    code === nothing && return nothing
    isdefined(code, :rettype_const) && code.rettype_const isa code.rettype && return code.rettype_const
    return Base.issingletontype(code.rettype) ? code.rettype.instance : nothing
end

function is_inactive_type(inference::Inference, @nospecialize(T))::Bool
    (T isa DataType && isconcretetype(T)) || return false
    # No `get!`: its closure over `T` would be compiled again for each type.
    haskey(inference.policy.inactive_types, T) && return inference.policy.inactive_types[T]
    for family in pushfirst!(other_families(inference.world), OWN_FAMILY)
        signature = tuple_type(Any[family.inactive_type, Type{T}])
        match = only_match(signature, inference.world)
        # Most types reach the fallback, which is not worth inferring for each.
        (match === nothing || Tuple{family.inactive_type, Type} <: match.method.sig) && continue
        calls_enzyme(match) && continue
        table_entry(inference, signature) === true && return inference.policy.inactive_types[T] = true
    end
    return inference.policy.inactive_types[T] = false
end

"""
The bit for the operand at `position` in a mask, or zero from position 64 on. Those operands share the top bit of a
mask, which therefore cannot be changed for any one of them.
"""
operand_bit(position::Int) = position < 64 ? UInt64(1) << (position - 1) : UInt64(0)

"A mask of the operands that every matching rule of one mode takes as `Const`. Bit 0 is the function."
function constant_operands(signature::DataType, reverse::Bool, world::UInt)::UInt64
    bits, has_rules = typemax(UInt64) >> 1, false
    for family in pushfirst!(other_families(world), OWN_FAMILY)
        table = reverse ? family.augmented_primal : family.forward
        for match in rule_matches(family, table, signature, world)
            types, has_rules = (match::MethodMatch).spec_types, true
            parameters = (Base.unwrap_unionall(types)::DataType).parameters
            for i in 1:length(signature.parameters)
                T = Base.rewrap_unionall(parameters[i == 1 ? 3 : 3 + i], types)
                T <: family.constant || (bits &= ~operand_bit(i))
            end
        end
    end
    return has_rules ? bits : UInt64(0)
end

"The positions that `EnzymeRules.mutates` gives for a call, or `nothing`."
function declared_writes(inference::Inference, call::DataType)
    signature = prepend(EnzymeRules.mutates, call)
    only_match(signature, inference.world) === nothing && return nothing
    entry = table_entry(inference, signature)
    positions = entry isa Val ? typeof(entry).parameters[1] : nothing
    last = min(length(call.parameters) - 1, 60)
    (positions isa Tuple{Vararg{Int}} && all(i -> 1 <= i <= last, Int[positions...])) ||
        refuse(
            "Return a literal tuple of argument positions, such as `Val((1,))`.",
            "The method of `EnzymeRules.mutates` for ",
            call,
            " cannot be used.",
        )
    return Int[positions...]
end

function inferred_call(inference::Inference, signature::DataType)
    target = Base.isdispatchtuple(signature) ? dispatch(inference, signature) : nothing
    return target === nothing ? nothing : infer(inference, target)
end

has_no_effects(code::Union{Nothing, CodeInstance}) = code !== nothing && is_effect_free(code)

"""
The methods of `forward`, or if `reverse` of `augmented_primal`, that match a call. Also gives a flag for each operand,
which says whether all those methods take it as `Const`.
"""
function rule_methods(call::DataType, reverse::Bool, world::UInt)
    methods = Method[]
    for family in pushfirst!(other_families(world), OWN_FAMILY)
        for match in rule_matches(family, reverse ? family.augmented_primal : family.forward, call, world)
            push!(methods, (match::MethodMatch).method)
        end
    end
    bits = constant_operands(call, reverse, world)
    return methods, Bool[bits & operand_bit(i) != 0 for i in 1:length(call.parameters)]
end

"For the keywords, the function and each argument of a call with a rule: whether the call may change it."
function written_operands(call::DataType, keywords::Union{Nothing, DataType}, world::UInt)
    inference = new_inference(world)
    declared = declared_writes(inference, call)
    declared === nothing || return Bool[position in declared for position in -1:(length(call.parameters) - 1)]
    signature = keywords === nothing ? call : tuple_type(Any[typeof(Core.kwcall), keywords, call.parameters...])
    return fill(!has_no_effects(inferred_call(inference, signature)), 1 + length(call.parameters))
end

"Whether all that can change in a `T` is in arrays of plain floats. A write to any other object then leaves it as it is."
function has_only_float_arrays(@nospecialize(T))::Bool
    for leaf in value_leaves(T)
        L = leaf.type
        is_array = isconcretetype(L) && L <: Union{Array, Memory} && is_flat(eltype(L)) && holds_floats(L)
        (is_object(leaf) ? is_array : !is_pointer(leaf)) || return false
    end
    return true
end

"The fields of `Native.RuleEffects`."
const Effects = Tuple{UInt64, UInt64, UInt64, UInt64, Bool, Bool, Bool, Bool}

"""
The effects of a call with a rule. With them the core gives no shadow to a constant that the call cannot write to, so
that the rule sees it as `Const`.
"""
function rule_effects(inference::Inference, signature::DataType)::Effects
    code = inferred_call(inference, signature)
    result = code === nothing ? Any : code.rettype
    call = without_keywords(signature)
    # A call with keywords starts with two more operands: `Core.kwcall` and the named tuple.
    skipped = length(signature.parameters) - length(call.parameters)
    declared = declared_writes(inference, call)
    # A result that may be part of an operand lets the caller write to that operand.
    only_reads = has_no_effects(code) && (!has_mutable_floats(result) || returns_new_objects(inference, code.def))
    written = only_reads && declared === nothing ? Int[] : declared
    read_only = written === nothing ? UInt64(0) : typemax(UInt64)
    for position in something(written, Int[])
        read_only &= ~operand_bit(skipped + 1 + position)
    end
    # Rules take keywords without annotations, so the skipped operands count as `Const`.
    constants(bits::UInt64) = bits == 0 ? bits : (bits << skipped | (UInt64(1) << skipped - 1)) & typemax(UInt64) >> 1
    forward = constants(constant_operands(call, false, inference.world))
    reverse = constants(constant_operands(call, true, inference.world))
    # Whether the call may return or store a reference to an operand.
    keeps = written === nothing ||
        may_reach_floats(result) && !(isbitstype(result) && !has_mutable_floats(result)) ||
        declared === nothing && !isbitstype(result)
    float_arrays = UInt64(0)
    for (position, T) in enumerate(signature.parameters)
        has_only_float_arrays(T) && (float_arrays |= operand_bit(position))
    end
    return (
        read_only,
        forward,
        reverse,
        float_arrays,
        written === nothing,
        keeps,
        call.parameters[1] === typeof(activate!),
        !all(match -> is_own((match::MethodMatch).method), matches(call, inference.world)),
    )
end

is_plain_float(@nospecialize(T)) = T === Float64 || T === Float32 || T === Float16
is_scalar_operand(@nospecialize(T)) = is_plain_float(T) || isbitstype(T) && !holds_floats(T)

"Whether the only rule for a call is an `@easy_rule`, whose arguments and results are floats or hold none."
function has_scalar_rule(inference::Inference, call::DataType, @nospecialize(result))::Bool
    outputs = result isa DataType && result <: Tuple ? result.parameters : Core.svec(result)
    all(is_scalar_operand, call.parameters) && all(is_scalar_operand, outputs) || return false
    F, arguments... = call.parameters
    wanted = NTuple{length(arguments), Bool}
    slopes = tuple_type(Any[typeof(EnzymeRules.scalar_slopes), Const{F}, wanted, (Const{T} for T in arguments)...])
    code = inferred_call(inference, slopes)
    code !== nothing && isbitstype(code.rettype) && code.rettype.parameters[1] === result || return false
    fieldcount(code.rettype.parameters[2]) == length(outputs) || return false
    # All methods of one `@easy_rule` have the same source line. A method from another line is a competing rule.
    own = method_instance(code).def::Method
    return all((false, true)) do is_reverse
        methods, _ = rule_methods(call, is_reverse, inference.world)
        return length(methods) == 1 && (methods[1].file, methods[1].line) == (own.file, own.line)
    end
end

function call_with_rule!(cursor::Cursor, signature::DataType, arguments::Vector{Any})
    (; inference, rule_calls), result = cursor.graph, statement_type(cursor)
    rule_calls !== BOXED_RULES &&
        has_scalar_rule(inference, signature, result) &&
        return call_in_place!(cursor, Any[call_with_slopes, arguments...])
    effects = rule_effects(inference, signature)
    is_typed = rule_calls === TYPED_RULES && signature === signature_of(cursor.ir, arguments)
    # Inference gives no type to a result that is not used.
    code = is_typed && result === Any ? inferred_call(inference, signature) : nothing
    code === nothing || (result = code.rettype)
    is_typed && has_known_leaves(signature, result) && return call_typed!(cursor, signature, result, arguments, effects)
    return call!(cursor, (RuleMarker{effects}::DataType).instance, arguments)
end
