# Finds the code of caches, for the checks in `overlays/caches.jl`.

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

function definition(ir::IRCode, @nospecialize(value))
    return value isa SSAValue && value.id <= length(ir.stmts) ? ir.stmts.stmt[value.id] : nothing
end

"The value that `value` is, or is a field of without being mutable."
function whole_value(ir::IRCode, @nospecialize(value))
    defined = definition(ir, value)
    defined isa PiNode && return whole_value(ir, defined.val)
    is_call_of(ir, defined, Any[getfield, typeassert]) || return value
    is_part = constant(ir, defined.args[1]) === typeassert || !ismutabletype(type_of(ir, defined.args[2]))
    return is_part ? whole_value(ir, defined.args[2]) : value
end

"Finds a cache of the last point: a key is compared with a field or a global, and the same function stores it there."
function check_cache_test!(site::Site, @nospecialize(f), arguments::Vector{Any})
    length(arguments) == 3 && is_among(f, KEY_TESTS) || return nothing
    ir = site.ir
    left, right = whole_value(ir, arguments[2]), whole_value(ir, arguments[3])
    for (stored, key) in (Any[left, right], Any[right, left])
        read = definition(ir, stored)
        is_call_of(ir, read, Any[getfield, read_global]) || continue
        key isa Union{SSAValue, Argument} && holds_floats(type_of(ir, key)) || continue
        name = constant(ir, read.args[3])
        stores_key(@nospecialize(call)) = is_call_of(ir, call, Any[setfield!, setglobal!, write_global!]) &&
            constant(ir, call.args[3]) === name &&
            whole_value(ir, call.args[4]) === key
        name isa Symbol &&
            any(stores_key, ir.stmts.stmt) &&
            insert_call!(site, Any[check_last_field, read.args[2], Val(name), key])
    end
    return nothing
end
