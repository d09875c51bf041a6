# Applies the overlays that must come before inference.
#
# A package's `within_gradient() = false` is folded into its callers, whose branches and result types then depend on it.
# Only the edges of their inferred code show that it was called. So a call that can reach such a function by its edges
# runs as `with_early_overlays(f, args...)`. That is a copy of the method's source with its calls redirected in the same
# way (`compat/redirected_calls.jl`), which Julia infers as new code. No other program is touched.

"The inferred code of a task's last world that is known not to reach an early overlay."
mutable struct UnaffectedCode
    world::UInt
    known::IdSet{Any}
end

function unaffected_code(world::UInt)::IdSet{Any}
    cache = get!(() -> UnaffectedCode(world, IdSet{Any}()), own_storage(), UnaffectedCode)::UnaffectedCode
    cache.world == world || ((cache.world, cache.known) = (world, IdSet{Any}()))
    return cache.known
end

"The calls that the methods of `early_overlay` replace, each as a signature."
function early_signatures(world::UInt)::Vector{Any}
    found = Any[]
    for match in matches(Tuple{typeof(early_overlay), Vararg{Any}}, world)
        declared = (match::MethodMatch).method.sig
        parameters = (Base.unwrap_unionall(declared)::DataType).parameters
        push!(found, Base.rewrap_unionall(tuple_type(Any[parameters[2:end]...]), declared))
    end
    return found
end

function is_overlaid_early(@nospecialize(signature), overlaid::Vector{Any})::Bool
    for other in overlaid
        signature <: other && return true
    end
    return false
end

"Whether inference has met a call with an early overlay in the code that `edges` lead to, at any depth."
function reaches_early_overlay(edges::Vector{Any}, world::UInt)::Bool
    overlaid = early_signatures(world)
    isempty(overlaid) && return false
    known, seen, pending = unaffected_code(world), IdSet{Any}(), copy(edges)
    while !isempty(pending)
        edge = pop!(pending)
        edge isa Union{CodeInstance, MethodInstance} && !(edge in known) && !(edge in seen) || continue
        push!(seen, edge)
        is_overlaid_early(method_instance(edge).specTypes, overlaid) && return true
        edge isa CodeInstance && append!(pending, Compat.edges_of(edge))
    end
    union!(known, seen)
    return false
end

"Inference whose edges break when `early_overlay` gets a method."
function early_inference(world::UInt)
    return SelectiveInference(world, nothing, Compat.add_method_edges!(Any[], typeof(early_overlay), world), nothing)
end

"The instance that a call runs, if that can reach an early overlay. Otherwise `nothing`."
function affected_instance(inference::SelectiveInference, signature::DataType)::Union{Nothing, MethodInstance}
    isempty(early_signatures(inference.world)) && return nothing
    signature.parameters[1] <: Union{Core.Builtin, typeof(with_early_overlays)} && return nothing
    # If a function takes its own derivative, inferring it comes back here. The error leaves that call to run time.
    in_progress = get!(Vector{Any}, own_storage(), affected_instance)::Vector{Any}
    is_among(signature, in_progress) && error("this call is being inferred")
    push!(in_progress, signature)
    try
        instance = dispatch(inference, signature)
        code = instance === nothing ? nothing : infer(inference, instance)
        return code !== nothing && reaches_early_overlay(Any[code], inference.world) ? instance : nothing
    finally
        pop!(in_progress)
    end
end

function variadic_source(body::Expr, method::Union{Nothing, Method}, inference::SelectiveInference)::CodeInfo
    code = Expr(:block, Expr(:meta, :inline), Expr(:meta, :propagate_inbounds), Expr(:return, body))
    source = Compat.generated_source(@__MODULE__, Any[:self, :call], code, inference.edges, inference.world)
    return Compat.standing_for!(source, method, inference.edges, inference.world)
end

function meeting_code(world::UInt, _, @nospecialize(self), @nospecialize(types::Tuple))
    inference = early_inference(world)
    answer = affected_instance(inference, tuple_type(Any[types...])) !== nothing
    return variadic_source(Expr(:block, answer), nothing, inference)
end

"Whether the call `call[1](call[2:end]...)` can reach an early overlay."
function meets_early_overlay end

@eval function meets_early_overlay(call...)
    $(Expr(:meta, :generated_only))
    $(Expr(:meta, :generated, meeting_code))
end

function overlaid_code(world::UInt, _, @nospecialize(self), @nospecialize(types::Tuple))
    inference, signature = early_inference(world), tuple_type(Any[types...])::DataType
    operands, match = Any[:(getfield(call, $i)) for i in 1:length(types)], only_match(signature, world)
    calling(@nospecialize(first...)) = variadic_source(
        Expr(:call, first..., operands...),
        match === nothing ? nothing : match.method,
        inference,
    )
    # An overlay's `original(f, args...)` has the body of `f`, whatever the tables say.
    is_original = types[1] === typeof(original)
    inner = is_original ? tuple_type(Any[types[2:end]...])::DataType : signature
    is_overlaid_early(signature, early_signatures(world)) && return calling(early_overlay)
    instance = affected_instance(inference, inner)
    instance === nothing && return calling()
    append!(inference.edges, table_edges(world))
    kind = is_original ? :none : call_kind(signature, world)
    kind === :overlay && return calling(with_early_overlays, overlay)
    kind === :none || return calling()
    is_affected(edges::Vector{Any}) = reaches_early_overlay(edges, world)
    source = Compat.redirected_source(is_affected, with_early_overlays, instance, Int(is_original), world)
    return source === nothing ? calling() : Compat.standing_for!(source, instance.def, inference.edges, world)
end

"Calls `call[1](call[2:end]...)`, with each `early_overlay` in effect."
function with_early_overlays end

@eval Base.@constprop :aggressive function with_early_overlays(call...)
    $(Expr(:meta, :generated_only))
    $(Expr(:meta, :generated, overlaid_code))
end
