# Keeps the calls with a rule whose results inference can compute.
#
# A rule may give a slope to a result that does not depend on the arguments, as for `penalty(x) = 0.0`. But Julia
# replaces such a call by its value, folds the arithmetic around it, and leaves no trace in the line table. Only the
# edges of the inferred code show that it was there. So a method that can reach a rule by its edges is inferred again,
# and each call that both reaches one and gives a constant float is hidden from constant propagation:
#
#     %1 = penalty(x)::Const(0.0)        =>        %1 = penalty(x)::Float64
#     %2 = (%1 + 1.0)::Const(1.0)                  %2 = (%1 + 1.0)::Float64

"Whether inferring `code` has met a call with a rule, at any depth."
function reaches_rule(inference::SelectiveInference, code::CodeInstance)::Bool
    may_fold_rules(inference) || return false
    haskey(inference.reached_rules, code) && return inference.reached_rules[code]
    # The answer for a recursive call.
    inference.reached_rules[code] = false
    return inference.reached_rules[code] = reaches_rule(
        inference,
        Any[edge for edge in @atomic(:monotonic, code.edges)]
    )
end

function reaches_rule(inference::SelectiveInference, edges::Vector{Any})::Bool
    for edge in edges
        instance = edge isa CodeInstance ? edge.def : edge
        instance isa MethodInstance && must_stay_dynamic(inference, instance.specTypes) && return true
        edge isa CodeInstance && reaches_rule(inference, edge) && return true
    end
    return false
end

"Whether inference knows the value of a float in a result of this extended type."
function has_constant_float(@nospecialize(T))::Bool
    T isa Core.PartialStruct && return any(has_constant_float, T.fields)
    return T isa Core.Const && has_float(T.val)
end

function has_float(@nospecialize(value))::Bool
    value isa AbstractFloat && return true
    return !ismutable(value) && any(i -> isdefined(value, i) && has_float(getfield(value, i)), 1:nfields(value))
end

"The indices of the statements of an inferred `frame` whose constant results may be those of a rule."
function folded_rule_calls(inference::SelectiveInference, frame::Compiler.InferenceState)::Vector{Int}
    found = Int[]
    for i in (may_fold_rules(inference) ? eachindex(frame.stmt_info) : 1:0)
        has_constant_float(frame.ssavaluetypes[i]) && call_in(frame.src.code[i]) !== nothing || continue
        edges = Any[]
        in_compiler(Compiler.add_edges!, edges, frame.stmt_info[i])
        reaches_rule(inference, edges) && push!(found, i)
    end
    return found
end

"The call that a statement of lowered code makes, or `nothing`."
function call_in(@nospecialize(statement))::Union{Nothing, Expr}
    Meta.isexpr(statement, :(=)) && (statement = statement.args[2])
    return Meta.isexpr(statement, :call) ? statement : nothing
end

"Stands for the call `f(args...)` during inference only."
with_unknown_result(f::F, args::Vararg{Any, N}) where {F, N} = Base.compilerbarrier(:const, f(args...))

hide_result!(source::CodeInfo, index::Int) = pushfirst!((call_in(source.code[index])::Expr).args, with_unknown_result)
restore_call!(source::CodeInfo, index::Int) = popfirst!((call_in(source.code[index])::Expr).args)
