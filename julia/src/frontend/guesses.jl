# Gives arithmetic by run-time dispatch a fast path for floats.
#
# An operand of `+` or `sin` whose type inference does not know is nearly always a float. The derivative for that case
# is inline code, which costs a fraction of a boxed call. So the call is replaced by a `Guess`, which tests the types:
#
#     total::Any + x::Float64     =>     total isa Float64 ? total + x : (the boxed call)
#
# Where a float would not do, as for the index of an array, the guess is an `Int`. And a `for` loop over a value of
# unknown type, such as `1:settings.steps`, is guessed to count.

"The signature with `guess` for each argument whose type is not known, or `nothing` if that is not arithmetic."
function guessed_signature(inference::Inference, signature::DataType, guess::DataType)::Union{Nothing, DataType}
    types = Any[signature.parameters...]
    for i in 2:length(types)
        is_exact(types[i]) && continue
        guess <: types[i] || return nothing
        types[i] = guess
    end
    return is_arithmetic(inference, tuple_type(types)) ? tuple_type(types) : nothing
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
    is_candidate && length(arguments) <= 1 + MOST_GUESSED_ARGUMENTS && statement_type(cursor) === Any ||
        return call!(cursor, arguments)
    guessed = @something(
        guessed_iteration(signature),
        guessed_signature(inference, signature, is_among(Float32, Any[signature.parameters...]) ? Float32 : Float64),
        guessed_signature(inference, signature, Int),
        (return call!(cursor, arguments)),
    )
    F, types... = guessed.parameters
    if F <: Union{typeof(<), typeof(<=), typeof(>), typeof(>=)} &&
            length(types) == 2 &&
            constant_value(cursor.ir, arguments[end]) isa Int
        threshold = (Threshold{F, constant_value(cursor.ir, arguments[end])}::DataType).instance
        types, arguments = types[1:1], Any[threshold, arguments[2]]
    end
    return call_unspecialised!(cursor, (Guess{tuple_type(Any[types...])}::DataType).instance, arguments)
end

"Calls `f`, which is compiled for the types that inference knows and tests them itself."
function call_unspecialised!(cursor::Cursor, @nospecialize(f), arguments::Vector{Any})
    call = prepend(f, signature_of(cursor.ir, arguments))
    target = method_instance(only_match(call, cursor.graph.inference.world)::MethodMatch)
    return call_method!(cursor, target, call, Any[f, arguments...])
end

"The signature of the next step of a loop that counts, if the call may be one."
function guessed_iteration(signature::DataType)::Union{Nothing, DataType}
    types = signature.parameters
    length(types) == 3 && types[1] === typeof(iterate) && UnitRange{Int} <: types[2] && Int <: types[3] ||
        return nothing
    return Tuple{typeof(iterate), Union{UnitRange{Int}, Base.OneTo{Int}}, Int}
end

"Gives a `getfield` that may read the result of `iterate` a fast path for a loop that counts. Returns whether it did."
function guess_counter!(cursor::Cursor, arguments::Vector{Any})::Bool
    index, T = constant(cursor.ir, arguments[3]), type_of(cursor.ir, arguments[2])
    length(arguments) == 3 && (index === 1 || index === 2) && T === Any && !cursor.is_cold || return false
    statement_type(cursor) === Any && (instance_of(cursor.caller).def::Method).name !== :step_part || return false
    call_unspecialised!(cursor, step_part, arguments[2:3])
    return true
end
