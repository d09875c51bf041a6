# The call graph of a program, and the decision which of its functions need a body in the module.
#
# A function with a body is rewritten, emitted and analysed by the core. A function without one is only declared, and
# the derivative calls the code that Julia has compiled for it. That saves compile time, but drops any derivative, so
# `needs_no_body` must err on the side of a body.

"How often a method may appear in one chain of calls. Recursion may call it with ever larger argument types."
const MAX_SPECIALISATIONS = 16
const MAX_FUNCTIONS = 10_000

"One specialisation of a method in the call graph. It becomes one function of the LLVM module."
mutable struct Callee
    # The result of Julia's own inference, which fixes the return type.
    const inferred::CodeInstance
    # The `CodeInstance` that calls in the emitted code refer to. It is in none of Julia's caches.
    const emitted::CodeInstance
    # The function that first called this one, or `nothing` for the entry.
    const caller::Union{Nothing, Callee}
    const later_callers::Vector{Callee}
    has_body::Bool
    # Whether it can reach a call of `within_autodiff`. Julia's own code for it would give another answer.
    asks_for_autodiff::Bool
    # For a function with a `math_name`, its name in the core's table of partial derivatives.
    math::Union{Nothing, String}
    # The rewritten code, or `nothing` if there is no body or it is still pending.
    source::Union{Nothing, CodeInfo}
end

@noinline instance_of(callee::Callee) = callee.inferred.def::MethodInstance

"""
The cheapest form that the mode allows for a call with a rule. A nested derivative differentiates the rule's body, and
needs `BOXED_RULES`. Any first derivative can use the partial derivatives of `SCALAR_RULES` in line. All but split
forward mode, which records its calls with their boxes, can also make the calls of `TYPED_RULES`.
"""
@enum RuleCalls BOXED_RULES SCALAR_RULES TYPED_RULES

struct CallGraph
    inference::Inference
    # The entry comes first.
    callees::Vector{Callee}
    by_instance::IdDict{MethodInstance, Callee}
    # The worklist: callees that need a body and have not been rewritten yet.
    pending::Vector{Callee}
    pattern_flag::PatternFlag
    rule_calls::RuleCalls
    # The number of levels of a nested derivative, or else one.
    order::Int
    # For each number of a typed call, a tuple type with the types of its operands and then that of its result.
    typed_calls::Vector{Any}
    # The answers of `holdings`, and the statements at which run-time dispatch may return a second name.
    second_names::IdDict{MethodInstance, Vector{Pair{Any, Tuple}}}
    alias_dispatches::IdSet{Tuple{Callee, Int}}
    # The `hidden` globals of inactive callees, which the module does not show.
    hidden::IdSet{Any}
    # The global variables that are read, and may hold mutable floats.
    variables::Vector{GlobalRef}
    # Whether `is_unseen_write` holds for any statement.
    has_unseen_writes::Base.RefValue{Bool}
    # Whether `shared_stores.jl` applies.
    checks_stores::Bool
end

function CallGraph(inference::Inference, rule_calls::RuleCalls, order::Int, checks_stores::Bool = false)
    return CallGraph(
        inference,
        Callee[],
        IdDict{MethodInstance, Callee}(),
        Callee[],
        PatternFlag(false),
        rule_calls,
        order,
        Any[],
        IdDict{MethodInstance, Vector{Pair{Any, Tuple}}}(),
        IdSet{Tuple{Callee, Int}}(),
        IdSet{Any}(),
        GlobalRef[],
        Ref(false),
        checks_stores,
    )
end

"The graph's `Callee` for `code`, which is added without a body if it is new."
function declare!(graph::CallGraph, code::CodeInstance, caller::Union{Nothing, Callee})::Callee
    instance = code.def::MethodInstance
    if haskey(graph.by_instance, instance)
        known = graph.by_instance[instance]
        caller === nothing || push!(known.later_callers, caller)
        known.asks_for_autodiff && note_autodiff_query!(caller)
        return known
    end
    result = is_on_device(graph) ? code.rettype : passed_type(code.rettype)
    emitted = Compat.new_code(instance, result, graph.inference.world, nothing)
    callee = Callee(code, emitted, caller, Callee[], false, false, nothing, nothing)
    push!(graph.callees, callee)
    return graph.by_instance[instance] = callee
end

function note_autodiff_query!(callee::Union{Nothing, Callee})
    (callee === nothing || callee.asks_for_autodiff) && return nothing
    callee.asks_for_autodiff = true
    foreach(note_autodiff_query!, callee.later_callers)
    return note_autodiff_query!(callee.caller)
end

"Like `declare!`, and also queues the callee to get a body."
function define!(graph::CallGraph, code::CodeInstance, caller::Union{Nothing, Callee})::Callee
    callee = declare!(graph, code, caller)
    callee.has_body || push!(graph.pending, callee)
    callee.has_body = true
    return callee
end

"Whether adding `instance` would pass a limit on the graph's size. The call is then left to run-time dispatch."
function grows_without_end(graph::CallGraph, instance::MethodInstance, caller::Callee)
    haskey(graph.by_instance, instance) && return false
    count, ancestor = 0, caller
    while ancestor !== nothing
        count += instance_of(ancestor).def === instance.def
        ancestor = ancestor.caller
    end
    return count >= MAX_SPECIALISATIONS || length(graph.callees) >= MAX_FUNCTIONS
end

"""
Whether a call that never returns needs no derivative: it is library code, and gets neither a user's function to run nor
a float to put in the exception.
"""
function only_throws(scope::Module, signature::DataType)
    for T in signature.parameters
        T isa DataType && T <: Float && return false
        T isa DataType && T <: Function && !is_library(T) && return false
    end
    return is_library(scope)
end

"Like `holds_floats`, but a pointer counts whatever its element type is, since it may be cast."
function may_reach_floats(@nospecialize(T))
    return holds_floats(T) || (T isa Type && typeintersect(T, Union{Ptr, Core.LLVMPtr}) !== Union{})
end

"""
Whether a call can neither compute nor move a derivative, so that the code which Julia has compiled for it can run.

`is_cold` says that every path from the call ends in a throw. A caller further up may catch the exception and go on, so
being cold does not excuse a call that may write floats.
"""
function needs_no_body(code::CodeInstance, signature::DataType, is_cold::Bool)
    scope = ((code.def::MethodInstance).def::Method).module
    result = code.rettype
    has_constant_result(code) && return true
    if is_library(scope)
        result === Union{} && only_throws(scope, signature) && return true
        is_cold && result <: Union{Exception, AbstractString} && return true
    end
    is_cold && !holds_floats(result) && is_effect_free(code) && return true
    has_mutable_floats(result) && return false
    # Library code on library types calls no other code, and reads no user's globals.
    is_closed = is_library(scope)
    for T in signature.parameters
        may_reach_floats(T) && return false
        is_closed = is_closed && is_library_data(T, true)
    end
    return is_closed || touches_only_arguments(code)
end

"""
The most that a call of `code` may write: `"nothing"`, `"integers"` for objects that reach no float, or else `nothing`.
The reverse sweep can read again whatever no later call writes. A call of `effects.jl` gives `"outside"`.
"""
function written_by(code::CodeInstance)::Union{Nothing, String}
    is_effect_free(code) && return "nothing"
    instance, is_contained = code.def::MethodInstance, touches_only_arguments(code)
    (instance.specTypes::DataType).parameters[1] <: Union{Once, typeof(note_effect), typeof(check_shared)} &&
        return "outside"
    is_contained || is_library((instance.def::Method).module) || return nothing
    for T in (instance.specTypes::DataType).parameters
        is_library_data(T, true) || is_contained && Base.issingletontype(T) || return nothing
    end
    return "integers"
end

"Whether `code` gives a constant float that may be the result of a call with a rule, and so have a derivative."
function has_folded_rule(inference::Inference, code::CodeInstance)::Bool
    return has_constant_result(code) && holds_floats(code.rettype) && Compat.reaches_rule(inference, code)
end

"The *cold* blocks, from which every path ends in a throw. A function with an exception handler has none."
function cold_blocks(ir::IRCode)::BitVector
    blocks = ir.cfg.blocks
    any(statement -> statement isa Core.EnterNode, ir.stmts.stmt) && return falses(length(blocks))
    cold, pending = trues(length(blocks)), Int[]
    for (index, block) in enumerate(blocks)
        terminator = ir.stmts.stmt[last(block.stmts)]
        terminator isa ReturnNode && isdefined(terminator, :val) && push!(pending, index)
    end
    while !isempty(pending)
        index = pop!(pending)
        (index > 0 && cold[index]) || continue
        cold[index] = false
        append!(pending, blocks[index].preds)
    end
    return cold
end

"For a call by run-time dispatch: its method instance if the call needs no derivative, and otherwise `nothing`."
function native_instance(signature::DataType, world::UInt)::Union{Nothing, MethodInstance}
    Base.isdispatchtuple(signature) && call_kind(signature, world) === :none || return nothing
    inference = new_inference(world)
    instance = dispatch(inference, signature)
    code = instance === nothing ? nothing : infer(inference, instance)
    code !== nothing && needs_no_body(code, signature, false) || return nothing
    is_external(instance.def::Method, signature, code.rettype) && return nothing
    return reaches_early_overlay(Any[code], world) ? nothing : instance
end

"Whether a call of `method` is differentiated by its source alone, so that this source may be put in another method."
function has_plain_body(method::Method, signature::DataType, world::UInt)::Bool
    isdefined(method, :source) && !isdefined(method, :generator) && !method.is_for_opaque_closure || return false
    return call_kind(signature, world) === :none && !(is_matrix_library(method.module) && compares_floats(method))
end

"Whether the source of `method` names an equality test, whose treatment depends on the method that it is written in."
compares_floats(method::Method) = any(
    name -> name in PREDICATES || name in (:_iszero, :_isnotzero),
    Compat.global_names(method),
)
