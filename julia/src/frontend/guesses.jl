# Gives arithmetic by run-time dispatch a fast path for floats.
#
# An operand of `+` or `sin` whose type inference does not know is nearly always a float. The derivative for that case
# is inline code, which costs a fraction of a boxed call. So the call is replaced by a `Guess`, which tests the types:
#
#     total::Any + x::Float64     =>     total isa Float64 ? total + x : (the boxed call)

"The signature with a float for each argument whose type is not known, or `nothing` if one cannot be a float."
function guessed_signature(signature::DataType)::Union{Nothing, DataType}
    types = Any[signature.parameters...]
    float = any(T -> T === Float32, types) ? Float32 : Float64
    for i in 2:length(types)
        is_exact(types[i]) && continue
        float <: types[i] || return nothing
        types[i] = float
    end
    return tuple_type(types)
end

"Whether Base has a method for the call that has no effects and gives a float or a truth value."
function is_arithmetic(inference::Inference, signature::DataType)::Bool
    match = only_match(signature, inference.world)
    match !== nothing && Base.moduleroot(match.method.module) === Base || return false
    code = infer(inference, method_instance(match))
    return code !== nothing &&
        code.rettype !== Union{} &&
        code.rettype <: Union{Float, Bool} &&
        is_effect_free(code) &&
        !has_constant_result(code)
end

"Leaves a call to run-time dispatch. If it is arithmetic on unknown types, a fast path for floats comes first."
function call_with_guess!(cursor::Cursor, signature::DataType, arguments::Vector{Any})
    inference = cursor.graph.inference
    is_candidate = !cursor.is_cold && is_exact(signature.parameters[1]) && !Base.isdispatchtuple(signature)
    guessed = is_candidate && length(arguments) <= 1 + MOST_GUESSED_ARGUMENTS ? guessed_signature(signature) : nothing
    guessed !== nothing && statement_type(cursor) === Any && is_arithmetic(inference, guessed) ||
        return call!(cursor, arguments)
    guess = (Guess{tuple_type(Any[guessed.parameters[2:end]...])}::DataType).instance
    call = prepend(guess, signature)
    target = method_instance(only_match(call, inference.world)::MethodMatch)
    return call_method!(cursor, target, call, Any[guess, arguments...])
end
