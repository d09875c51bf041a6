# Rewrites the optimised Julia IR of one function, a statement at a time, into IR whose LLVM the core can differentiate.
#
#     invoke exp(x)            =>   invoke exp(x)                  a declaration that is marked as mathematics
#     invoke sincos(x)         =>   invoke overlay(sincos, x)      the overlay's body is differentiated
#     invoke g(x), with a rule =>   RuleMarker{effects}()(g, x)    a boxed call, which the engine hands to the rule
#     invoke println(n)        =>   invoke println(n)              a declaration; Julia's own code runs
#     invoke h(x)              =>   invoke h(x)                    `h` joins the call graph, and is rewritten in turn
#     Main.scale               =>   read_global(Main, :scale)      the engine keeps the variable's shadow
#
# Each statement keeps its value and its inferred type, so the statements around it stay valid.

"""
A cursor on one statement of the function `caller`, whose IR is being rewritten. It `is_cold` if every path from the
statement ends in a throw. The engine's sites, which describe boxed calls, are a different thing.
"""
struct Site
    graph::CallGraph
    caller::Callee
    ir::IRCode
    index::Int
    is_cold::Bool
end

statement(site::Site) = site.ir.stmts.stmt[site.index]
statement_type(site::Site) = type_at(site.ir, site.index)

"The tuple type of a call's function and arguments, or `nothing` if one has type `Union{}`, as in dead code."
function signature_of(ir::IRCode, arguments::Vector{Any})
    types = Any[type_of(ir, argument) for argument in arguments]
    return any(T -> T === Union{}, types) ? nothing : tuple_type(types)::DataType
end

function expression(head::Symbol, @nospecialize(first), rest::Vector{Any})
    result = Expr(head, first)
    append!(result.args, rest)
    return result
end

function set_statement!(site::Site, @nospecialize(replacement))
    site.ir.stmts.stmt[site.index] = replacement
    return nothing
end

call!(site::Site, arguments::Vector{Any}) = set_statement!(site, expression(:call, arguments[1], arguments[2:end]))
call!(site::Site, @nospecialize(f), arguments::Vector{Any}) = set_statement!(site, expression(:call, f, arguments))

function invoke!(site::Site, callee::Callee, arguments::Vector{Any})
    return set_statement!(site, expression(:invoke, callee.emitted, arguments))
end

"A call of the core's marker function `name`."
function marker(name::String, @nospecialize(result), types::Core.SimpleVector, arguments::Vector{Any})
    return Compat.declared_call("enzymers." * name, result, types, arguments)
end

"Whether dispatch on `signature` would not pick `method`, which means that the program calls it through `invoke`."
function bypasses_dispatch(method::Method, signature::DataType, world::UInt)
    found = matches(signature, world)
    return !any(match -> (match::MethodMatch).method === method, found)
end

"Leaves the call to run-time dispatch. `target` is the instance that an `invoke` statement called, or else `nothing`."
function call_dynamically!(
    site::Site,
    target::Union{Nothing, MethodInstance},
    arguments::Vector{Any},
    is_inactive::Bool,
)
    if target !== nothing
        method, signature = target.def::Method, signature_of(site.ir, arguments)
        if signature !== nothing &&
                !method.is_for_opaque_closure &&
                bypasses_dispatch(method, signature, site.graph.inference.world)
            arguments = Any[Core.invoke, arguments[1], method, arguments[2:end]...]
        end
    end
    return is_inactive ? call!(site, call_inactive, arguments) : call!(site, arguments)
end

"Makes the statement an inactive call of Julia's compiled code, directly if its calling convention is known."
function call_without_body!(site::Site, target::Union{Nothing, MethodInstance}, arguments::Vector{Any})
    code = target !== nothing && allows_specsig(target) ? infer(site.graph.inference, target) : nothing
    if code !== nothing && has_constant_result(code)
        return set_statement!(site, QuoteNode(code.rettype_const))
    elseif code !== nothing && has_native_specsig(code) && !is_ambiguous_union(code.rettype)
        return invoke!(site, declare!(site.graph, code, site.caller), arguments)
    end
    return call_dynamically!(site, target, arguments, true)
end

"Calls the method of `target`, specialised for `signature`, with a body if it needs one."
function call_method!(site::Site, target::MethodInstance, signature::DataType, arguments::Vector{Any})
    inference, method = site.graph.inference, target.def::Method
    signature.parameters[1] === typeof(rethrow) && announce_exception!(site, arguments)
    if is_library(method.module) && nameof(method.module) === :Printf
        call_formatting!(site, target, signature, arguments) && return nothing
    end
    if statement_type(site) === Union{} && only_throws(method.module, signature)
        return call_without_body!(site, target, arguments)
    end
    instance = signature === target.specTypes || method.is_for_opaque_closure ?
        target :
        method_instance(method, signature)
    is_usable = allows_specsig(instance) && !grows_without_end(site.graph, instance, site.caller)
    code = is_usable ? infer(inference, instance) : nothing
    code === nothing && return call_dynamically!(site, target, arguments, false)
    needs_no_body(code, signature, site.is_cold) && return call_without_body!(site, instance, arguments)
    return invoke!(site, define!(site.graph, code, site.caller), arguments)
end

"Replaces the statement by the call `arguments`, resolved statically if possible. The rule tables are not consulted."
function call_function!(site::Site, arguments::Vector{Any})
    signature = signature_of(site.ir, arguments)
    is_known = signature !== nothing && Base.isdispatchtuple(signature)
    target = is_known ? dispatch(site.graph.inference, signature) : nothing
    return target === nothing ? call!(site, arguments) : call_method!(site, target, signature, arguments)
end

"Makes the statement call a declaration that carries the function's `math_name`, for the core to differentiate."
function call_math!(site::Site, signature::DataType, arguments::Vector{Any})
    inference = site.graph.inference
    entry, target = dispatch(inference, prepend(math_name, signature)), dispatch(inference, signature)
    (entry === nothing || target === nothing) && return call!(site, arguments)
    name, code = (infer(inference, entry)::CodeInstance).rettype, infer(inference, target)
    is_valid = name isa DataType && name <: Val && name.parameters[1] isa Symbol
    (is_valid && code !== nothing && has_native_specsig(code)) ||
        refuse(
            "A method of `math_name` returns `Val(:name)`, for a function from scalars to a float.",
            "the method of `math_name` for ",
            signature,
            " cannot be used",
        )
    has_constant_result(code) && return set_statement!(site, QuoteNode(code.rettype_const))
    callee = declare!(site.graph, code, site.caller)
    callee.math = String(name.parameters[1]::Symbol)
    return invoke!(site, callee, arguments)
end

"The methods that Julia has inlined at the statement, innermost first."
function inlined_methods(site::Site)::Vector{Method}
    return Method[frame isa Method ? frame : frame.def for frame in Compat.inlined_frames(site.ir, site.index)]
end

"The method that the statement was written in."
written_in(site::Site)::Method = get(inlined_methods(site), 1, instance_of(site.caller).def)

function call_overlay!(site::Site, arguments::Vector{Any})
    replacement = overlay_within(written_in(site), type_of(site.ir, arguments[1]))
    replacement !== overlay && guards_a_throw(site) && (replacement = overlay)
    return call_in_place!(site, Any[replacement, arguments...])
end

"Replaces the statement by a call, and asserts the old statement's type, on which the code around it relies."
function call_in_place!(site::Site, arguments::Vector{Any})
    expected = statement_type(site)
    call_function!(site, arguments)
    call = statement(site)
    call isa Expr || return nothing
    actual = call.head === :invoke ? (call.args[1]::CodeInstance).rettype : Any
    actual <: expected && return nothing
    return call!(site, typeassert, Any[insert_before!(site.ir, site.index, call, actual), expected])
end

"Turns `cut`, `graft` and `has_derivative` into the core's markers, and `original(f, args...)` into `f(args...)`."
function call_marker!(site::Site, signature::DataType, arguments::Vector{Any})
    F = signature.parameters[1]
    Base.isdispatchtuple(signature) || return call!(site, arguments)
    F === typeof(original) && return call_function!(site, arguments[2:end])
    dispatch(site.graph.inference, signature) === nothing && return call!(site, arguments)
    T = signature.parameters[2]::DataType
    suffix = T === Float64 ? ".f64" : T === Float32 ? ".f32" : T === Float16 ? ".f16" : ".bf16"
    name, types = string(F.name.singletonname, suffix), Core.svec(signature.parameters[2:end]...)
    result = F === typeof(has_derivative) ? Bool : T
    return set_statement!(site, marker(name, result, types, arguments[2:end]))
end

"Rewrites a call of anything but a builtin, according to its `call_kind`. `target` is as for `call_dynamically!`."
function rewrite_call!(site::Site, target::Union{Nothing, MethodInstance}, arguments::Vector{Any})
    inference = site.graph.inference
    # `compat/finally.jl` put this call in place of the literal `-1`, for inference only.
    constant(site.ir, arguments[1]) === Compat.may_be_refused && return set_statement!(site, -1)
    signature = signature_of(site.ir, arguments)
    signature === nothing && return call!(site, arguments)
    if target !== nothing && !(signature <: target.specTypes)
        narrowed = typeintersect(signature, target.specTypes)
        narrowed isa DataType || return call_dynamically!(site, target, arguments, false)
        signature = narrowed
    end
    is_known = target !== nothing || is_exact(signature.parameters[1])
    answer = is_known ? cached_call_kind(inference, signature) : :none
    if answer !== :none && target !== nothing && bypasses_dispatch(target.def::Method, signature, inference.world)
        answer = :none
    end
    check_cache_test!(site, constant(site.ir, arguments[1]), arguments)
    answer === :rule && return call_with_rule!(site, signature, arguments)
    answer === :undecided &&
        return target === nothing ? call_with_guess!(site, signature, arguments) : call!(site, arguments)
    answer === :marker && return call_marker!(site, signature, arguments)
    answer === :math && return call_math!(site, signature, arguments)
    answer === :overlay && return call_overlay!(site, arguments)
    answer !== :none && call_inactive!(site, target, signature, arguments) && return nothing
    target === nothing || return call_method!(site, target, signature, arguments)
    return Base.isdispatchtuple(signature) ?
        call_function!(site, arguments) :
        call_with_guess!(site, signature, arguments)
end

"""
Whether a global may be a variable that holds floats. The engine keeps the shadow of such a global, so each access to it
must become a call. The answer is true if the module or the name is not known until run time.
"""
function is_float_variable(site::Site, @nospecialize(scope), @nospecialize(name))
    (scope isa Module && name isa Symbol) || return true
    scope === Base && name in (:stdout, :stderr, :stdin) && return false
    variable = GlobalRef(scope, name)
    return !(inferred_value(site.ir, variable) isa Core.Const) && holds_floats(type_of(site.ir, variable))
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
function rewrite_identity_test!(site::Site, @nospecialize(left), @nospecialize(right))
    is_float_constant(site.ir, left) && ((left, right) = (right, left))
    is_float_constant(site.ir, right) || return nothing
    return call_in_place!(site, Any[is_constant, left, right])
end

function rewrite_builtin!(site::Site, @nospecialize(f), arguments::Vector{Any})
    length(arguments) >= 3 || return nothing
    check_builtin!(site, f, arguments)
    track_patterns!(site, f, arguments)
    f === (===) && return rewrite_identity_test!(site, arguments[2], arguments[3])
    rewrite_equality!(site, f, arguments) && return nothing
    rewrite_union_access!(site, f, arguments) && return nothing
    # For `f(xs...)` with one collection, the code generator would pass the elements as raw memory, which the core
    # cannot follow. Splatting an empty tuple as well prevents that.
    f === Compat._apply_iterate && return call!(site, Any[arguments..., ()])
    reads = f === getglobal || (f === getfield && type_of(site.ir, arguments[2]) === Module)
    updates = f === swapglobal! || f === modifyglobal! || f === replaceglobal! || f === setglobalonce!
    !reads && (f === getfield || f === setfield!) && return rewrite_field_access!(site, f, arguments)
    (reads || updates || f === setglobal!) || return nothing
    # The accessors of globals must not be rewritten into calls of themselves.
    F = (Base.unwrap_unionall(instance_of(site.caller).specTypes)::DataType).parameters[1]
    F <: Union{typeof(read_global), typeof(write_global!), typeof(update_global!)} && return nothing
    is_float_variable(site, constant(site.ir, arguments[2]), constant(site.ir, arguments[3])) || return nothing
    reads && return call!(site, read_global, arguments[2:3])
    updates && return call!(site, update_global!, arguments)
    return length(arguments) >= 4 ? call!(site, write_global!, arguments[2:4]) : nothing
end

function rewrite_foreign_call!(site::Site, call::ForeignCall)
    call.name === :jl_value_ptr && return check_object_address!(site, call)
    call.name in C_PRIMITIVES && return call_primitive!(site, call)
    call.name === :jl_genericmemory_copyto && holds_floats(type_of(site.ir, call.arguments[1])) || return nothing
    return call_function!(site, Any[copy_elements!, call.arguments...])
end

copy_syntax(@nospecialize(code)) = code isa Expr ? copy(code) : code

function rewrite_statement!(site::Site)
    current = statement(site)
    if current isa GlobalRef && is_float_variable(site, current.mod, current.name)
        return call!(site, read_global, Any[current.mod, QuoteNode(current.name)])
    end
    current isa Core.EnterNode && return announce_scope!(site, current)
    current isa Expr || return nothing
    if current.head === :invoke && builds_domain_error(site.ir, current)
        return set_statement!(site, expression(:new, DomainError, current.args[3:4]))
    elseif current.head === :new_opaque_closure
        # Julia would compile the closure's body outside this module, and then fail to link it.
        refuse("Use an ordinary closure.", "The method ", instance_of(site.caller).def, " makes an opaque closure.")
    elseif current.head === :new
        return check_opaque_fields!(site, statement_type(site), current.args[2:end])
    elseif current.head === :copyast
        return call!(site, call_inactive, Any[copy_syntax, current.args[1]])
    elseif current.head === :cfunction
        return rewrite_c_function!(site, current)
    elseif current.head === :splatnew && holds_floats(type_of(site.ir, current.args[2]))
        caller = instance_of(site.caller).def::Method
        return caller.name === :splat_new ? nothing : call!(site, splat_new, current.args)
    elseif current.head === :invoke
        return rewrite_call!(site, method_instance(current.args[1])::MethodInstance, current.args[2:end])
    elseif current.head === :invoke_modify
        call!(site, current.args[2:end])
        return rewrite_statement!(site)
    elseif current.head === :call
        f = constant(site.ir, current.args[1])
        return f isa Core.Builtin ? rewrite_builtin!(site, f, current.args) : rewrite_call!(site, nothing, current.args)
    elseif current.head === :foreigncall
        return rewrite_foreign_call!(site, ForeignCall(current))
    end
    return nothing
end

"The code of `callee` after all rewrites, ready for the code generator. Its own callees are added to `graph`."
function rewritten_source(graph::CallGraph, callee::Callee)::CodeInfo
    source = Compat.selective_source(graph.inference, callee.inferred)
    ir = Compat.editable_ir(source, instance_of(callee))
    cold = cold_blocks(ir)
    for (number, block) in enumerate(ir.cfg.blocks), index in block.stmts
        rewrite_statement!(Site(graph, callee, ir, index, cold[number]))
    end
    ir = Compat.compacted(ir)
    box_ambiguous_unions!(ir)
    mark_types!(ir, callee.emitted.rettype)
    return Compat.finished_source(source, ir, callee.emitted.rettype)
end
