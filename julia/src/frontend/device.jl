# The front end for a GPU kernel. It infers with the back end's interpreter, and applies the same tables with the same
# rewrites as `rewrite.jl`. It leaves out those that call the engine, and every callee gets a body:
#
#     invoke exp(x)            =>   invoke exp(x)         the back end's own code, marked as mathematics
#     invoke g(x), inactive    =>   invoke g(x)           its own code, marked as inactive
#     g(x), with a rule        =>   a typed call, which `device/rules.jl` defines once the core has said what is active
#
# What stays a dynamic call is refused by the core.

"A declaration that the back end defines as a trap, for an active float that is `===` to a constant."
const IDENTITY_TRAP = "enzymers_identical"

is_on_device(graph::CallGraph) = !Compat.is_native(graph.inference)

"Throws, with the methods that lead to the statement."
function refuse_at(cursor::Cursor, hint::String, message::String)
    methods, callee = inlined_methods(cursor), cursor.caller.caller
    while callee !== nothing
        push!(methods, instance_of(callee).def)
        callee = callee.caller
    end
    frames = String["$(method.name) at $(method.file):$(method.line)" for method in methods if !is_own(method)]
    return throw(EnzymeRSError(message; hint, frames))
end

"Calls `instance`. If it `is_differentiated` its code is rewritten, and otherwise it is marked as inactive."
function call_on_device!(cursor::Cursor, instance::MethodInstance, arguments::Vector{Any}, is_differentiated::Bool)
    (; graph, caller) = cursor
    is_usable = allows_specsig(instance) && !grows_without_end(graph, instance, caller)
    code = is_usable ? infer(graph.inference, instance) : nothing
    code === nothing && return call!(cursor, arguments)
    if has_constant_result(code) && !(is_differentiated && has_folded_rule(graph.inference, code))
        return set_statement!(cursor, QuoteNode(code.rettype_const))
    end
    return invoke!(cursor, (is_differentiated ? define! : declare!)(graph, code, caller), arguments)
end

has_pointers(@nospecialize(T)) = any(is_pointer, value_leaves(T))
is_plain_operand(@nospecialize(T)) = all(leaf -> !is_object(leaf) && Core.sizeof(leaf.type) <= 8, value_leaves(T))

function call_device_rule!(cursor::Cursor, signature::DataType, arguments::Vector{Any}, is_reverse::Bool)
    inference, call = cursor.graph.inference, without_keywords(signature)
    isempty(first(rule_methods(call, is_reverse, inference.world))) && return call_function!(cursor, arguments)
    code = inferred_call(inference, signature)
    code === nothing && return call!(cursor, arguments)
    result = code.rettype
    has_scalar_rule(inference, signature, result) && return call_in_place!(cursor, Any[call_with_slopes, arguments...])
    all(is_plain_operand, signature.parameters) &&
        isbitstype(result) &&
        is_plain_operand(result) &&
        !has_pointers(result) ||
        refuse_at(
            cursor,
            "Pass it numbers, structs of numbers and device arrays, and return no array.",
            "`$(call.parameters[1].name.singletonname)` has a rule, which a device cannot run on these types.",
        )
    # A kernel has no globals to write, and no objects to keep. Only what a pointer leads to can change.
    read_only, forward, reverse, float_arrays = rule_effects(inference, signature)
    for (position, T) in enumerate(signature.parameters)
        has_pointers(T) || (read_only |= operand_bit(position))
    end
    effects = (read_only, forward, reverse, float_arrays, false, false, false)
    return call_typed!(cursor, signature, result, arguments, effects)
end

"Calls the code of `ignore_derivatives` itself, which marks pointers as well as floats."
function call_cut!(cursor::Cursor, @nospecialize(value))
    T = type_of(cursor.ir, value)
    isbitstype(T) ||
        !holds_floats(T) ||
        refuse_at(cursor, "Apply it to the elements.", "A device cannot ignore the derivatives of a mutable `$T`.")
    return call_function!(cursor, Any[ignore_derivatives, value])
end

Base.@nospecializeinfer function rewrite_device_call!(
    cursor::Cursor,
    @nospecialize(target::Union{Nothing, MethodInstance}),
    arguments::Vector{Any},
    is_reverse::Bool,
)
    inference, f = cursor.graph.inference, constant(cursor.ir, arguments[1])
    f === Overlays.refuse_identical &&
        return set_statement!(cursor, Compat.declared_call(IDENTITY_TRAP, Nothing, Core.svec(), Any[]))
    f === Compat.may_be_refused && return set_statement!(cursor, -1)
    f === Compat.may_stop && return set_statement!(cursor, nothing)
    f === derivative_order && return set_statement!(cursor, 1)
    signature = signature_of(cursor.ir, arguments)
    # A device catches nothing, so what leads to a throw needs no derivative.
    (signature === nothing || cursor.is_cold && target !== nothing) && return nothing
    if !Base.isdispatchtuple(signature)
        return target === nothing ? nothing : call_on_device!(cursor, target, arguments, true)
    end
    is_invoked = target !== nothing && dispatch(inference, signature) !== method_instance(target.def::Method, signature)
    kind = is_invoked ? :none : cached_call_kind(inference, signature)
    kind === :rule && return call_device_rule!(cursor, signature, arguments, is_reverse)
    kind === :marker && return call_marker!(cursor, signature, arguments)
    kind === :math && return call_math!(cursor, signature, arguments)
    kind === :overlay &&
        return f === ignore_derivatives ? call_cut!(cursor, arguments[2]) : call_overlay!(cursor, arguments)
    instance = is_invoked ? method_instance(target.def::Method, signature) : dispatch(inference, signature)
    instance === nothing && return nothing
    # This package's entries for Julia's library hold only for that library's methods.
    is_inactive = kind !== :none &&
        (
            !(without_keywords(signature).parameters[1] <: LibraryFunction) ||
                is_library((instance.def::Method).module) ||
                is_declared(signature, inference.world)
        )
    return call_on_device!(cursor, instance, arguments, !is_inactive)
end

function rewrite_device_builtin!(cursor::Cursor, @nospecialize(f), arguments::Vector{Any})
    (length(arguments) >= 3 && !cursor.is_cold) || return nothing
    f === (===) && return rewrite_identity_test!(cursor, arguments[2], arguments[3])
    rewrite_equality!(cursor, f, arguments) && return nothing
    T = statement_type(cursor)
    (f === getfield && isbitstype(T) && holds_floats(T)) || return nothing
    is_inactive_type(cursor.graph.inference, type_of(cursor.ir, arguments[2])) || return nothing
    value = insert_before!(cursor.ir, cursor.index, statement(cursor), T)
    return call_cut!(cursor, value)
end

function rewrite_device_statement!(cursor::Cursor, is_reverse::Bool)
    current = statement(cursor)
    if Meta.isexpr(current, :invoke)
        target = method_instance(current.args[1])::MethodInstance
        return rewrite_device_call!(cursor, target, current.args[2:end], is_reverse)
    end
    Meta.isexpr(current, :call) || return nothing
    f = constant(cursor.ir, current.args[1])
    f isa Core.Builtin && return rewrite_device_builtin!(cursor, f, current.args)
    return rewrite_device_call!(cursor, nothing, current.args, is_reverse)
end

function device_source(graph::CallGraph, callee::Callee, is_reverse::Bool)::CodeInfo
    source = Compat.selective_source(graph.inference, callee.inferred)
    ir = Compat.editable_ir(source, instance_of(callee))
    cold = cold_blocks(ir)
    for (number, block) in enumerate(ir.cfg.blocks), index in block.stmts
        rewrite_device_statement!(Cursor(graph, callee, ir, index, cold[number]), is_reverse)
    end
    return Compat.finished_source(source, ir, callee.emitted.rettype)
end

"The call graph of `root`, for an `inference` with a back end's interpreter."
function device_graph(inference::Inference, root::MethodInstance, is_reverse::Bool)::CallGraph
    graph = CallGraph(inference, TYPED_RULES, 1)
    define!(graph, infer(inference, root)::CodeInstance, nothing)
    while !isempty(graph.pending)
        callee = pop!(graph.pending)
        callee.source = device_source(graph, callee, is_reverse)
    end
    return graph
end

"The list for the code generator. Its first function is the root."
function device_code(graph::CallGraph)::Vector{Any}
    code = Any[]
    for callee in graph.callees
        push!(code, callee.emitted, @something callee.source Compat.plain_source(graph.inference, callee.inferred))
    end
    return Compat.add_plain_callees!(code, graph.inference)
end

"The same for a function that is not differentiated."
function device_code(inference::Inference, root::MethodInstance)::Vector{Any}
    code = infer(inference, root)::CodeInstance
    return Compat.add_plain_callees!(Any[code, Compat.plain_source(inference, code)], inference)
end
