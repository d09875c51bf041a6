# Rewrites the optimised Julia IR of one function, a statement at a time, into IR whose LLVM the core can differentiate.
#
#     invoke exp(x)            =>   invoke exp(x)                  a declaration that is marked as mathematics
#     invoke sincos(x)         =>   invoke overlay(sincos, x)      the overlay's body is differentiated
#     invoke g(x), with a rule =>   RuleMarker{effects}()(g, x)    or a typed call; the engine hands it to the rule
#     invoke println(n)        =>   invoke println(n)              a declaration; Julia's own code runs
#     invoke h(x)              =>   invoke h(x)                    `h` joins the call graph, and is rewritten in turn
#     Main.scale               =>   read_global(Main, :scale)      the engine keeps the variable's shadow
#
# Each statement keeps its value and its inferred type, so the statements around it stay valid.

"""
One statement of the function `caller`, whose IR is being rewritten. It `is_cold` if every path from the statement ends
in a throw.
"""
struct Cursor
    graph::CallGraph
    caller::Callee
    ir::IRCode
    index::Int
    is_cold::Bool
end

@noinline statement(cursor::Cursor) = cursor.ir.stmts.stmt[cursor.index]
@noinline statement_type(cursor::Cursor) = type_at(cursor.ir, cursor.index)

"The tuple type of a call's function and arguments, or `nothing` if one has type `Union{}`, as in dead code."
@noinline function signature_of(ir::IRCode, arguments::Vector{Any})
    types = Any[type_of(ir, argument) for argument in arguments]
    return any(T -> T === Union{}, types) ? nothing : tuple_type(types)::DataType
end

@noinline function expression(head::Symbol, @nospecialize(first), rest::Vector{Any})
    result = Expr(head, first)
    append!(result.args, rest)
    return result
end

@noinline function set_statement!(cursor::Cursor, @nospecialize(replacement))
    cursor.ir.stmts.stmt[cursor.index] = replacement
    return nothing
end

@noinline call!(cursor::Cursor, arguments::Vector{Any}) = set_statement!(
    cursor,
    expression(:call, arguments[1], arguments[2:end]),
)
@noinline call!(cursor::Cursor, @nospecialize(f), arguments::Vector{Any}) = set_statement!(
    cursor,
    expression(:call, f, arguments),
)

@noinline function invoke!(cursor::Cursor, callee::Callee, arguments::Vector{Any})
    return set_statement!(cursor, expression(:invoke, callee.emitted, arguments))
end

"A call of the core's marker function `name`."
@noinline function marker(name::String, @nospecialize(result), types::Core.SimpleVector, arguments::Vector{Any})
    return Compat.declared_call("enzymers." * name, result, types, arguments)
end

"Whether dispatch on `signature` would not pick `method`, which means that the program calls it through `invoke`."
function bypasses_dispatch(method::Method, signature::DataType, world::UInt)
    found = matches(signature, world)
    return !any(match -> (match::MethodMatch).method === method, found)
end

"Leaves the call to run-time dispatch. `target` is the instance that an `invoke` statement called, or else `nothing`."
Base.@nospecializeinfer function call_dynamically!(
    cursor::Cursor,
    @nospecialize(target::Union{Nothing, MethodInstance}),
    arguments::Vector{Any},
    is_inactive::Bool,
)
    if target !== nothing
        method, signature = target.def::Method, signature_of(cursor.ir, arguments)
        if signature !== nothing &&
                !method.is_for_opaque_closure &&
                bypasses_dispatch(method, signature, cursor.graph.inference.world)
            arguments = Any[Core.invoke, arguments[1], method, arguments[2:end]...]
        end
    end
    return is_inactive ? call!(cursor, call_inactive, arguments) : call!(cursor, arguments)
end

"Makes the statement an inactive call of Julia's compiled code, directly if its calling convention is known."
Base.@nospecializeinfer function call_without_body!(
    cursor::Cursor,
    @nospecialize(target::Union{Nothing, MethodInstance}),
    arguments::Vector{Any},
)
    code = target !== nothing && allows_specsig(target) ? infer(cursor.graph.inference, target) : nothing
    if code !== nothing && has_constant_result(code)
        return set_statement!(cursor, QuoteNode(code.rettype_const))
    elseif code !== nothing && has_native_specsig(code) && !is_ambiguous_union(code.rettype)
        return invoke!(cursor, declare!(cursor.graph, code, cursor.caller), arguments)
    end
    return call_dynamically!(cursor, target, arguments, true)
end

"Calls the method of `target`, specialised for `signature`, with a body if it needs one."
function call_method!(cursor::Cursor, target::MethodInstance, signature::DataType, arguments::Vector{Any})
    is_on_device(cursor.graph) && return call_on_device!(cursor, target, arguments, true)
    inference, method = cursor.graph.inference, target.def::Method
    signature.parameters[1] === typeof(rethrow) && announce_exception!(cursor, arguments)
    if is_library(method.module) && nameof(method.module) === :Printf
        call_formatting!(cursor, target, signature, arguments) && return nothing
    end
    !cursor.is_cold && is_external(method, signature, statement_type(cursor)) && return call_once!(cursor, arguments)
    if statement_type(cursor) === Union{} && only_throws(method.module, signature)
        return call_without_body!(cursor, target, arguments)
    end
    instance = signature === target.specTypes || method.is_for_opaque_closure ?
        target :
        method_instance(method, signature)
    is_usable = allows_specsig(instance) && !grows_without_end(cursor.graph, instance, cursor.caller)
    code = is_usable ? infer(inference, instance) : nothing
    code === nothing && return call_dynamically!(cursor, target, arguments, false)
    if needs_no_body(code, signature, cursor.is_cold) && !has_folded_rule(inference, code)
        return call_without_body!(cursor, instance, arguments)
    end
    return invoke!(cursor, define!(cursor.graph, code, cursor.caller), arguments)
end

"Replaces the statement by the call `arguments`, resolved statically if possible. The rule tables are not consulted."
function call_function!(cursor::Cursor, arguments::Vector{Any})
    signature = signature_of(cursor.ir, arguments)
    is_known = signature !== nothing && Base.isdispatchtuple(signature)
    target = is_known ? dispatch(cursor.graph.inference, signature) : nothing
    return target === nothing ? call!(cursor, arguments) : call_method!(cursor, target, signature, arguments)
end

"Makes the statement call a declaration that carries the function's `math_name`, for the core to differentiate."
function call_math!(cursor::Cursor, signature::DataType, arguments::Vector{Any})
    inference = cursor.graph.inference
    entry, target = dispatch(inference, prepend(math_name, signature)), dispatch(inference, signature)
    (entry === nothing || target === nothing) && return call!(cursor, arguments)
    name, code = (infer(inference, entry)::CodeInstance).rettype, infer(inference, target)
    is_valid = name isa DataType && name <: Val && name.parameters[1] isa Symbol
    (is_valid && code !== nothing && has_native_specsig(code)) ||
        refuse(
            "A method of `math_name` returns `Val(:name)`, for a function from scalars to a float.",
            "the method of `math_name` for ",
            signature,
            " cannot be used",
        )
    has_constant_result(code) && return set_statement!(cursor, QuoteNode(code.rettype_const))
    callee = declare!(cursor.graph, code, cursor.caller)
    callee.math = String(name.parameters[1]::Symbol)
    return invoke!(cursor, callee, arguments)
end

"The methods that Julia has inlined at the statement, innermost first."
function inlined_methods(ir::IRCode, index::Int)::Vector{Method}
    return Method[frame isa Method ? frame : frame.def for frame in Compat.inlined_frames(ir, index)]
end

inlined_methods(cursor::Cursor)::Vector{Method} = inlined_methods(cursor.ir, cursor.index)

"The method that the statement was written in."
@noinline written_in(cursor::Cursor)::Method = get(inlined_methods(cursor), 1, instance_of(cursor.caller).def)

function call_overlay!(cursor::Cursor, arguments::Vector{Any})
    replacement = overlay_within(written_in(cursor), type_of(cursor.ir, arguments[1]))
    replacement !== overlay && guards_a_throw(cursor) && (replacement = overlay)
    constant(cursor.ir, arguments[1]) === within_autodiff && note_autodiff_query!(cursor.caller)
    call_in_place!(cursor, Any[replacement, arguments...])
    is_cut = constant(cursor.ir, arguments[1]) === ignore_derivatives
    return is_cut ? announce_alias_writes!(cursor, nothing) : nothing
end

"Replaces the statement by a call, and asserts the old statement's type, on which the code around it relies."
function call_in_place!(cursor::Cursor, arguments::Vector{Any})
    expected = statement_type(cursor)
    call_function!(cursor, arguments)
    call = statement(cursor)
    call isa Expr || return nothing
    actual = call.head === :invoke ? (call.args[1]::CodeInstance).rettype : Any
    actual <: expected && return nothing
    return call!(cursor, typeassert, Any[insert_before!(cursor.ir, cursor.index, call, actual), expected])
end

"Turns `cut`, `graft` and their like into the core's markers, and `original(f, args...)` into `f(args...)`."
function call_marker!(cursor::Cursor, signature::DataType, arguments::Vector{Any})
    F = signature.parameters[1]
    Base.isdispatchtuple(signature) || return call!(cursor, arguments)
    F === typeof(original) && return call_function!(cursor, arguments[2:end])
    dispatch(cursor.graph.inference, signature) === nothing && return call!(cursor, arguments)
    T = signature.parameters[2]::DataType
    suffix = T === Float64 ? ".f64" : T === Float32 ? ".f32" : T === Float16 ? ".f16" : ".bf16"
    name, types = string(F.name.singletonname, suffix), Core.svec(signature.parameters[2:end]...)
    result = F <: Union{typeof(has_derivative), typeof(ranks_first_higher)} ? Bool : T
    return set_statement!(cursor, marker(name, result, types, arguments[2:end]))
end

"Tells the core that this `try` block has a `finally` block, and puts back the `-1` that `compat/finally.jl` replaced."
function mark_finally!(cursor::Cursor)
    insert_before!(cursor.ir, cursor.index, marker("finally", Nothing, Core.svec(), Any[]), Nothing)
    return set_statement!(cursor, -1)
end

"Rewrites a call of anything but a builtin, according to its `call_kind`. `target` is as for `call_dynamically!`."
Base.@nospecializeinfer function rewrite_call!(
    cursor::Cursor,
    @nospecialize(target::Union{Nothing, MethodInstance}),
    arguments::Vector{Any},
)
    inference = cursor.graph.inference
    constant(cursor.ir, arguments[1]) === Compat.may_be_refused && return mark_finally!(cursor)
    constant(cursor.ir, arguments[1]) === Compat.may_stop && return set_statement!(cursor, nothing)
    constant(cursor.ir, arguments[1]) === derivative_order && return set_statement!(cursor, cursor.graph.order)
    signature = signature_of(cursor.ir, arguments)
    signature === nothing && return call!(cursor, arguments)
    if target !== nothing && !(signature <: target.specTypes)
        narrowed = typeintersect(signature, target.specTypes)
        narrowed isa DataType || return call_dynamically!(cursor, target, arguments, false)
        signature = narrowed
    end
    is_known = target !== nothing || is_exact(signature.parameters[1])
    answer = is_known ? cached_call_kind(inference, signature) : :none
    if answer !== :none && target !== nothing && bypasses_dispatch(target.def::Method, signature, inference.world)
        answer = :none
    end
    check_cache_test!(cursor, constant(cursor.ir, arguments[1]), arguments)
    answer === :rule && return call_with_rule!(cursor, signature, arguments)
    answer === :undecided &&
        return target === nothing ? call_with_guess!(cursor, signature, arguments) : call!(cursor, arguments)
    answer === :marker && return call_marker!(cursor, signature, arguments)
    answer === :math && return call_math!(cursor, signature, arguments)
    answer === :overlay && return call_overlay!(cursor, arguments)
    answer !== :none && call_inactive!(cursor, target, signature, arguments) && return nothing
    if target !== nothing
        call_method!(cursor, target, signature, arguments)
        return announce_alias_writes!(cursor, target)
    end
    return Base.isdispatchtuple(signature) ?
        call_function!(cursor, arguments) :
        call_with_guess!(cursor, signature, arguments)
end

"""
Whether a global may be a variable that holds floats. The engine keeps the shadow of such a global, so each access to it
must become a call. The answer is true if the module or the name is not known until run time.
"""
function is_float_variable(cursor::Cursor, @nospecialize(scope), @nospecialize(name))
    (scope isa Module && name isa Symbol) || return true
    scope === Base && name in (:stdout, :stderr, :stdin) && return false
    variable = GlobalRef(scope, name)
    return !(inferred_value(cursor.ir, variable) isa Core.Const) && holds_floats(type_of(cursor.ir, variable))
end

"Whether `value` is a compile-time constant that is a finite float, or a plain struct with floats."
function is_float_constant(ir::IRCode, @nospecialize(value))
    T = inferred_value(ir, value)
    T isa Core.Const && isbits(T.val) || return false
    return T.val isa Float ? isfinite(T.val) : holds_floats(typeof(T.val))
end

"""
Replaces `x === constant` by `is_constant(x, constant)`, which refuses an active `x` that is equal. In the branch where
the test holds, Julia has already substituted the constant for `x`, which loses the derivative of `x`.
"""
function rewrite_identity_test!(cursor::Cursor, @nospecialize(left), @nospecialize(right))
    is_float_constant(cursor.ir, left) && ((left, right) = (right, left))
    is_float_constant(cursor.ir, right) || return nothing
    return call_in_place!(cursor, Any[is_constant, left, right])
end

function rewrite_builtin!(cursor::Cursor, @nospecialize(f), arguments::Vector{Any})
    length(arguments) >= 3 || return nothing
    check_builtin!(cursor, f, arguments)
    track_patterns!(cursor, f, arguments)
    f === (===) && return rewrite_identity_test!(cursor, arguments[2], arguments[3])
    rewrite_equality!(cursor, f, arguments) && return nothing
    rewrite_union_access!(cursor, f, arguments) && return nothing
    f === getfield && guess_counter!(cursor, arguments) && return nothing
    # For `f(xs...)` with one collection, the code generator would pass the elements as raw memory, which the core
    # cannot follow. Splatting an empty tuple as well prevents that.
    f === Compat._apply_iterate && return call!(cursor, Any[arguments..., ()])
    reads = f === getglobal || (f === getfield && type_of(cursor.ir, arguments[2]) === Module)
    updates = f === swapglobal! || f === modifyglobal! || f === replaceglobal! || f === setglobalonce!
    !reads && (f === getfield || f === setfield!) && return rewrite_field_access!(cursor, f, arguments)
    (reads || updates || f === setglobal!) || return nothing
    # The accessors of globals must not be rewritten into calls of themselves.
    F = (Base.unwrap_unionall(instance_of(cursor.caller).specTypes)::DataType).parameters[1]
    F <: Union{typeof(read_global), typeof(write_global!), typeof(update_global!)} && return nothing
    is_float_variable(cursor, constant(cursor.ir, arguments[2]), constant(cursor.ir, arguments[3])) || return nothing
    reads && return call!(cursor, read_global, arguments[2:3])
    updates && return call!(cursor, update_global!, arguments)
    return length(arguments) >= 4 ? call!(cursor, write_global!, arguments[2:4]) : nothing
end

function rewrite_foreign_call!(cursor::Cursor, call::ForeignCall)
    call.name === :jl_value_ptr && return check_object_address!(cursor, call)
    call.name in C_PRIMITIVES && return call_primitive!(cursor, call)
    call_c_overlay!(cursor, call) && return nothing
    check_links(cursor, call)
    announce_effect!(cursor, call)
    call.name === :jl_genericmemory_copyto && holds_floats(type_of(cursor.ir, call.arguments[1])) || return nothing
    return call_function!(cursor, Any[copy_elements!, call.arguments...])
end

copy_syntax(@nospecialize(code)) = code isa Expr ? copy(code) : code

function rewrite_statement!(cursor::Cursor)
    current = statement(cursor)
    if current isa GlobalRef && is_float_variable(cursor, current.mod, current.name)
        has_mutable_floats(statement_type(cursor)) && union!(cursor.graph.variables, (current,))
        return call!(cursor, read_global, Any[current.mod, QuoteNode(current.name)])
    end
    current isa Core.EnterNode && return announce_scope!(cursor, current)
    current isa Expr || return nothing
    if current.head === :invoke && builds_domain_error(cursor.ir, current)
        return set_statement!(cursor, expression(:new, DomainError, current.args[3:4]))
    elseif current.head === :new_opaque_closure
        # Julia would compile the closure's body outside this module, and then fail to link it.
        refuse("Use an ordinary closure.", "The method ", instance_of(cursor.caller).def, " makes an opaque closure.")
    elseif current.head === :new
        return check_opaque_fields!(cursor, statement_type(cursor), current.args[2:end])
    elseif current.head === :copyast
        return call!(cursor, call_inactive, Any[copy_syntax, current.args[1]])
    elseif current.head === :cfunction
        return rewrite_c_function!(cursor, current)
    elseif current.head === :splatnew && holds_floats(type_of(cursor.ir, current.args[2]))
        caller = instance_of(cursor.caller).def::Method
        return caller.name === :splat_new ? nothing : call!(cursor, splat_new, current.args)
    elseif current.head === :invoke
        return rewrite_call!(cursor, method_instance(current.args[1])::MethodInstance, current.args[2:end])
    elseif current.head === :invoke_modify
        call!(cursor, current.args[2:end])
        return rewrite_statement!(cursor)
    elseif current.head === :call
        f = constant(cursor.ir, current.args[1])
        return f isa Core.Builtin ?
            rewrite_builtin!(cursor, f, current.args) :
            rewrite_call!(cursor, nothing, current.args)
    elseif current.head === :foreigncall
        return rewrite_foreign_call!(cursor, ForeignCall(current))
    end
    return nothing
end

"The code of `callee` after all rewrites, ready for the code generator. Its own callees are added to `graph`."
function rewritten_source(graph::CallGraph, callee::Callee)::CodeInfo
    source = Compat.selective_source(graph.inference, callee.inferred)
    ir = Compat.editable_ir(source, instance_of(callee))
    cold = cold_blocks(ir)
    for (number, block) in enumerate(ir.cfg.blocks), index in block.stmts
        cursor = Cursor(graph, callee, ir, index, cold[number])
        check = graph.checks_stores ? store_check(cursor) : nothing
        rewrite_statement!(cursor)
        graph.has_unseen_writes[] = graph.has_unseen_writes[] || is_unseen_write(cursor)
        check === nothing || check_after!(cursor, check)
        !isempty(graph.alias_dispatches) &&
            (callee, index) in graph.alias_dispatches &&
            announce_alias_writes!(cursor, nothing)
    end
    F = (Base.unwrap_unionall(instance_of(callee).specTypes)::DataType).parameters[1]
    ir = with_fused_calls(graph.inference, Compat.compacted(ir), F)
    box_ambiguous_unions!(ir)
    mark_types!(ir, callee.emitted.rettype)
    return Compat.finished_source(source, ir, callee.emitted.rettype)
end
