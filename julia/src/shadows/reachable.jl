# The objects that a value reaches, with or without floats.

struct Reachable <: Visitor
    # A predicate on types.
    wanted::Any
    found::Vector{Any}
end

scope(::Reachable) = Scope(; everything = true, storage = true)

Base.@nospecializeinfer function visit(reachable::Reachable, @nospecialize(x), @nospecialize(dx))
    reachable.wanted(typeof(x))::Bool || return false
    ismutable(x) && push!(reachable.found, x)
    return true
end

"The mutable objects that `roots` reach and that `seen` lacks, through parts whose type is `wanted`."
function mutable_objects(@nospecialize(wanted), roots::Vector{Any}, seen::IdSet{Any})::Vector{Any}
    reachable = Reachable(wanted, Any[])
    for root in roots
        walk_object(reachable, root; seen)
    end
    return reachable.found
end
