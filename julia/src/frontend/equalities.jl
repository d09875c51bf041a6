# Makes an equality test on an active float fail, in the methods that `skips_by_value` names. Those skip work where an
# entry is zero or one, which would also skip that entry's derivative.
#
#     eq_float(a, b)   =>   eq_float(a, b) & !(has_derivative(a) | has_derivative(b))
#
# By now Julia has inlined `==`, `iszero` and the like down to one intrinsic. The line table says which
# method the test was written in, so no other code has to be inferred again.

const EQUALITIES = Any[Core.Intrinsics.eq_float, Core.Intrinsics.eq_float_fast]
const INEQUALITIES = Any[Core.Intrinsics.ne_float, Core.Intrinsics.ne_float_fast]
const PREDICATES = (:(==), :(!=), :iszero, :isone, :isinteger)

"Whether `instance` was passed the function of `method`, as `map(iszero, A)` is, or has captured it."
function was_given(instance::MethodInstance, method::Method)
    F = (Base.unwrap_unionall(method.sig)::DataType).parameters[1]
    parameters = (Base.unwrap_unionall(instance.specTypes)::DataType).parameters
    captured = parameters[1] isa DataType ? parameters[1].parameters : Core.svec()
    return any(T -> T === F, parameters) || any(T -> T === F, captured)
end

"""
The method in which the equality test was written, and the module that is responsible for it. Frames of `==`, `iszero`
and their wrappers are skipped. The module is `nothing` if the method only applies a predicate that its caller passed.
"""
function tester(cursor::Cursor)
    method, predicate, owner = instance_of(cursor.caller).def::Method, nothing, nothing
    for place in Compat.inlined_frames(cursor.ir, cursor.index)
        method = (place isa Method ? place : place.def)::Method
        if method.module === Base && method.name in PREDICATES
            predicate = method
        elseif wraps_iszero(method)
            owner = method.module
        elseif owner === nothing
            is_given = predicate !== nothing && place isa MethodInstance && was_given(place, predicate)
            return method, is_given ? nothing : method.module
        else
            break
        end
    end
    return method, owner
end

function can_return(ir::IRCode, start::Int)
    seen, pending = BitSet(), Int[start]
    while !isempty(pending)
        index = pop!(pending)
        index in seen && continue
        push!(seen, index)
        block = ir.cfg.blocks[index]
        terminator = ir.stmts.stmt[last(block.stmts)]
        terminator isa ReturnNode && isdefined(terminator, :val) && return true
        append!(pending, block.succs)
    end
    return false
end

"""
Whether the statement's result decides the next branch, of which exactly one side always throws. Such a test validates
an argument, so it must keep its true answer.
"""
function guards_a_throw(cursor::Cursor)
    ir, derived = cursor.ir, BitSet(cursor.index)
    is_derived(@nospecialize(value)) = value isa SSAValue && value.id in derived
    index = cursor.index
    while index < length(ir.stmts)
        index += 1
        current = ir.stmts.stmt[index]
        if current isa Core.GotoIfNot
            sides = Compat.block_at(ir, index).succs
            return is_derived(current.cond) && can_return(ir, sides[1]) != can_return(ir, sides[end])
        elseif current isa Core.GotoNode
            next = first(ir.cfg.blocks[current.label].stmts)
            next > index || return false
            index = next - 1
        elseif current isa ReturnNode
            return false
        elseif Meta.isexpr(current, :call) && any(is_derived, current.args)
            push!(derived, index)
        end
    end
    return false
end

"Applies this file's rewrite to the call of the builtin `f`, if it qualifies. Returns whether it did."
function rewrite_equality!(cursor::Cursor, @nospecialize(f), arguments::Vector{Any})::Bool
    is_equality = is_among(f, EQUALITIES)
    is_equality || is_among(f, INEQUALITIES) || return false
    ir, operands = cursor.ir, arguments[2:3]
    T = type_of(ir, operands[1])
    T === Float64 || T === Float32 || T === Float16 || return false
    for operand in operands
        known = inferred_value(ir, operand)
        # A small change leaves an infinity or a NaN as it is, so a comparison with one skips no derivative.
        known isa Core.Const && !isfinite(known.val) && return false
    end
    method, owner = tester(cursor)
    owner !== nothing && skips_by_value(owner, method) && !guards_a_throw(cursor) || return false
    before(@nospecialize(call)) = insert_before!(ir, cursor.index, call, Bool)
    name = "has_derivative.f$(8 * sizeof(T))"
    is_active(i::Int) = before(marker(name, Bool, Core.svec(T), operands[i:i]))
    varies = before(Expr(:call, Core.Intrinsics.or_int, is_active(1), is_active(2)))
    answer = before(statement(cursor))
    if is_equality
        stays = before(Expr(:call, Core.Intrinsics.not_int, varies))
        call!(cursor, Core.Intrinsics.and_int, Any[answer, stays])
    else
        call!(cursor, Core.Intrinsics.or_int, Any[answer, varies])
    end
    return true
end
