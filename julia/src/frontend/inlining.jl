# The policy for selective inlining (`compat/inference.jl`). A call that has an entry in a rule table must not be
# inlined, or `rewrite.jl` could not replace it. Inference asks about every call, so the answers are cached.

"What the tables have answered so far, in one world."
struct TableCache
    # By the type of a function: whether any table has a method for it.
    listed::IdDict{Any, Bool}
    # By signature.
    call_kinds::IdDict{Any, Symbol}
    inactive_types::IdDict{Any, Bool}
    # Whether code outside this package has defined a rule.
    has_other_rules::Bool
end

const Inference = SelectiveInference{TableCache}

function has_other_rules(world::UInt)::Bool
    for family in pushfirst!(other_families(world), OWN_FAMILY), table in Any[family.forward, family.augmented_primal]
        all(match -> is_own((match::MethodMatch).method), matches(Tuple{table, Vararg{Any}}, world)) || return true
    end
    return false
end

"`interpreter` is that of a GPU's back end, or `nothing` for Julia's own."
function new_inference(world::UInt, @nospecialize(interpreter = nothing))::Inference
    cache = TableCache(IdDict{Any, Bool}(), IdDict{Any, Symbol}(), IdDict{Any, Bool}(), has_other_rules(world))
    return SelectiveInference(world, cache, table_edges(world), interpreter)
end

"[`call_kind`](@ref), cached. The inference then depends on the methods that gave the answer."
function cached_call_kind(inference::Inference, @nospecialize(signature))::Symbol
    (; listed, call_kinds), call = inference.policy, Base.unwrap_unionall(signature)
    (call isa DataType && !isempty(call.parameters)) || return :none
    F = Base.rewrap_unionall(call.parameters[1], signature)
    F isa Type || return :none
    haskey(listed, F) || (listed[F] = is_listed(F, inference.world))
    listed[F] || return :none
    if !haskey(call_kinds, signature)
        used = Any[]
        call_kinds[signature] = call_kind(signature, inference.world, used)
        # `table_edges` invalidates the derivative when a method is added to a table. Deleting a method invalidates it
        # only through an edge to an instance of that method.
        for match in used
            Compat.depend_on!(inference, method_instance(match::MethodMatch))
        end
    end
    return call_kinds[signature]
end

function Compat.must_stay_a_call(inference::Inference, @nospecialize(signature))
    kind = cached_call_kind(inference, signature)
    return kind !== :none && kind !== :inactive_noinl
end

# A rule must run even where the function's result is a constant.
function Compat.must_stay_dynamic(inference::Inference, @nospecialize(signature))
    return cached_call_kind(inference, signature) === :rule
end

# This package's own rules give true derivatives, which are zero for a constant result.
Compat.may_fold_rules(inference::Inference) = inference.policy.has_other_rules

# A user's `finally` block must run even when a refusal unwinds through it. Those in Julia's library need no help: they
# surround calls that may throw anyway, or release locks, which the engine releases itself.
Compat.must_keep_finally(::Inference, method::Method) = !is_library(method.module) && Compat.has_finally(method)
