# Inserts the run-time checks of `overlays/caches.jl`, which refuse a hit in a user's memoisation cache that is older
# than the call. The cached value is a constant, so its derivative by the key would silently be zero.
#
# The overlays see the tests of a key that are still calls. This file finds those that Julia has inlined. A *key* is a
# value with floats, or a hash of one, and three patterns count as a test of it:
#
# - a comparison with a field or a global to which the same function assigns the key (`check_field_test!`);
# - a comparison of the elements of two arrays, one of which the same function writes (`check_element_test!`);
# - a look-up of a hash in a dictionary (`check_hashed_lookup!`).
#
#     cache.last == x     =>     check_field_test(cache, Val(:last), x, x)
#                                cache.last == x

const LookupOverlay = Union{
    Tuple{Any, Lookup, AbstractDict, Vararg},
    Tuple{Any, Lookup, Base.Callable, AbstractDict, Vararg},
}

"Whether a call looks up or stores a key without floats, which needs no overlay."
function has_plain_key(call::DataType)::Bool
    types = call.parameters
    types[1] <: Lookup && length(types) >= 3 && !Base.isvatuple(call) || return false
    is_key_last = types[1] === typeof(setindex!) || types[2] <: Base.Callable
    return !holds_floats(types[is_key_last ? end : 3])
end

"Whether each of these matching methods of `overlay` does nothing but check the key of a dictionary."
function is_cache_check(overlays::Vector{Any})
    return all(match -> (match::MethodMatch).method.sig <: LookupOverlay, overlays)
end

const KEY_TESTS = Any[
    ==,
    !=,
    ===,
    isequal,
    isapprox,
    Core.Intrinsics.eq_float,
    Core.Intrinsics.ne_float,
    Core.Intrinsics.eq_float_fast,
    Core.Intrinsics.ne_float_fast,
    Core.Intrinsics.fpiseq,
]

function is_call_of(ir::IRCode, @nospecialize(call), functions::Vector{Any})
    return Meta.isexpr(call, :call) && is_among(constant(ir, call.args[1]), functions)
end

"The statement that defines `value`, or `nothing` if `value` is not an SSA value or has been newly inserted."
function definition(ir::IRCode, @nospecialize(value))
    return value isa SSAValue && value.id <= length(ir.stmts) ? ir.stmts.stmt[value.id] : nothing
end

"Follows `value` back through type assertions and reads of immutable fields, to the value that it is a part of."
function whole_value(ir::IRCode, @nospecialize(value))
    defined = definition(ir, value)
    defined isa PiNode && return whole_value(ir, defined.val)
    is_call_of(ir, defined, Any[getfield, typeassert]) || return value
    is_part = constant(ir, defined.args[1]) === typeassert || !ismutabletype(type_of(ir, defined.args[2]))
    return is_part ? whole_value(ir, defined.args[2]) : value
end

"The function and the arguments of a call, or no values for any other statement."
function call_arguments(@nospecialize(current))::Vector{Any}
    return Meta.isexpr(current, :call) ? current.args : Meta.isexpr(current, :invoke) ? current.args[2:end] : Any[]
end

"Adds to `found` the values with floats from whose `hash` or `objectid` the `UInt` `value` is computed."
function hashed_values!(found::Vector{Any}, ir::IRCode, @nospecialize(value), seen::BitSet = BitSet())
    value isa SSAValue && type_of(ir, value) === UInt && !in!(value.id, seen) || return found
    defined = definition(ir, value)
    is_identity = Meta.isexpr(defined, :foreigncall) && ForeignCall(defined).name === :jl_object_id
    arguments = is_identity ? ForeignCall(defined).arguments : call_arguments(defined)
    is_hash = is_identity || any(argument -> is_among(constant(ir, argument), Any[hash, objectid]), arguments)
    is_hash || !isempty(arguments) && constant(ir, arguments[1]) isa Core.Builtin || return found
    for argument in arguments
        is_hash && holds_floats(type_of(ir, argument)) ?
            push!(found, argument) :
            hashed_values!(found, ir, argument, seen)
    end
    return found
end

"`key` itself if it holds floats, and otherwise the values with floats that it is a hash of."
function key_floats(ir::IRCode, @nospecialize(key))::Vector{Any}
    key isa Union{SSAValue, Argument} || return Any[]
    return holds_floats(type_of(ir, key)) ? Any[key] : hashed_values!(Any[], ir, key)
end

"The `Array` that a reference, a pointer or a loaded element comes from, or `nothing`."
function source_array(ir::IRCode, @nospecialize(value))
    while !(type_of(ir, value) <: Array)
        arguments = call_arguments(definition(ir, value))
        f = isempty(arguments) ? nothing : constant(ir, arguments[1])
        is_among(f, Any[Core.memoryrefget, Core.memoryrefnew, getfield, Core.Intrinsics.bitcast]) || return nothing
        value = arguments[f === Core.Intrinsics.bitcast ? 3 : 2]
    end
    return value
end

"Whether two values are the same constant, or are read from the same chain of fields."
function is_same_place(ir::IRCode, @nospecialize(a), @nospecialize(b))::Bool
    (a === nothing || b === nothing) && return false
    (a === b || constant_value(ir, a) !== nothing && constant_value(ir, a) === constant_value(ir, b)) && return true
    first, second = definition(ir, a), definition(ir, b)
    return is_call_of(ir, first, Any[getfield]) &&
        is_call_of(ir, second, Any[getfield]) &&
        is_same_field(ir, first, second)
end

function is_same_field(ir::IRCode, first::Expr, second::Expr)
    return constant(ir, first.args[3]) === constant(ir, second.args[3]) &&
        is_same_place(ir, first.args[2], second.args[2])
end

"Whether a statement may overwrite `array`, or the field that holds it."
function writes_array(ir::IRCode, @nospecialize(current), @nospecialize(array))::Bool
    if Meta.isexpr(current, :foreigncall)
        call = ForeignCall(current)
        return call.name === :memmove && is_same_place(ir, source_array(ir, call.arguments[1]), array)
    end
    arguments, read = call_arguments(current), definition(ir, array)
    f = length(arguments) >= 3 ? constant(ir, arguments[1]) : nothing
    f === setfield! && return is_call_of(ir, read, Any[getfield]) && is_same_field(ir, current, read)
    return f isa Function &&
        endswith(String(nameof(f)), '!') &&
        is_same_place(ir, source_array(ir, arguments[2]), array)
end

"Inserts a check if user code compares elements of two float arrays, and the function writes to either array."
function check_element_test!(cursor::Cursor, @nospecialize(left), @nospecialize(right))
    ir = cursor.ir
    all(value -> is_call_of(ir, definition(ir, value), Any[Core.memoryrefget]), Any[left, right]) || return nothing
    a, b = source_array(ir, left), source_array(ir, right)
    all(array -> array !== nothing && type_of(ir, array) <: Array{<:Float}, Any[a, b]) || return nothing
    (is_same_place(ir, a, b) || all(method -> is_library(method.module), callers_at(cursor))) && return nothing
    is_written = any(current -> writes_array(ir, current, a) || writes_array(ir, current, b), ir.stmts.stmt)
    return is_written ? insert_call!(cursor, Any[check_elements, ==, a, b]) : nothing
end

"The inlining stack of the statement, from the innermost inlined method to the function itself."
callers_at(cursor::Cursor) = push!(inlined_methods(cursor), instance_of(cursor.caller).def::Method)

"Inserts a check if `stored` is read from a field or a global to which the function also assigns `key`."
function check_field_test!(cursor::Cursor, @nospecialize(stored), @nospecialize(key))
    ir, read = cursor.ir, definition(cursor.ir, stored)
    is_call_of(ir, read, Any[getfield, getglobal, read_global]) || read isa GlobalRef || return nothing
    holder, name = read isa GlobalRef ? (read.mod, read.name) : (read.args[2], constant(ir, read.args[3]))
    stores_key(@nospecialize(call)) = is_call_of(ir, call, Any[setfield!, setglobal!, write_global!]) &&
        constant(ir, call.args[3]) === name &&
        (whole_value(ir, call.args[4]) === key || type_of(ir, key) === UInt)
    floats = key_floats(ir, key)
    name isa Symbol && !isempty(floats) && any(stores_key, ir.stmts.stmt) || return nothing
    return foreach(value -> insert_call!(cursor, Any[check_field_test, holder, Val(name), key, value]), floats)
end

"Inserts a check if a call is passed a dictionary that holds floats, followed by a hash of floats."
function check_hashed_lookup!(cursor::Cursor, arguments::Vector{Any})
    ir = cursor.ir
    is_table(@nospecialize(value)) = (T = type_of(ir, value); T <: AbstractDict && holds_floats(T))
    position = findfirst(is_table, arguments)
    position === nothing && return nothing
    for key in arguments[(position + 1):end], value in hashed_values!(Any[], ir, key)
        is_store = constant(ir, arguments[1]) === setindex! || any(m -> m.name === :setindex!, inlined_methods(cursor))
        table = arguments[position]
        insert_call!(cursor, is_store ? Any[note_new_entry, table, key] : Any[check_lookup, table, key, value])
    end
    return nothing
end

"Inserts a check before the call of `f` if the call matches one of the three patterns."
function check_cache_test!(cursor::Cursor, @nospecialize(f), arguments::Vector{Any})
    parentmodule(instance_of(cursor.caller).def::Method) === Overlays && return nothing
    if length(arguments) == 3 && is_among(f, KEY_TESTS)
        left, right = whole_value(cursor.ir, arguments[2]), whole_value(cursor.ir, arguments[3])
        check_field_test!(cursor, left, right)
        check_field_test!(cursor, right, left)
        check_element_test!(cursor, left, right)
    elseif !(f isa Core.Builtin) && any(value -> type_of(cursor.ir, value) === UInt, arguments)
        check_hashed_lookup!(cursor, arguments)
    end
    return nothing
end
