# Copies the graph of objects that hold floats, or renews its boxes in place.
#
# Reverse mode adds the derivative of a boxed float inside the box, so every slot of a shadow needs a box of
# its own.

struct Rewrite <: Visitor
    # Whether mutable objects are copied. Otherwise they are updated in place.
    copies::Bool
    zeroes::Bool
    # Whether collections get copies of their tables. See `tables.jl`.
    owns_tables::Bool
    # What takes the place of each mutable object.
    seen::IdDict{Any, Any}
    # `nothing`, or a function that may give a finished copy of a `Memory`, and otherwise gives `nothing`.
    shortcut::Any
end

scope(::Rewrite) = Scope(; storage = true, rewrites = true)

Base.@nospecializeinfer function rewrite(
    @nospecialize(x),
    seen::IdDict{Any, Any};
    copies::Bool,
    zeroes::Bool,
    owns_tables::Bool = false,
    @nospecialize(shortcut = nothing),
)
    return run_walk(Walk{Rewrite}(Rewrite(copies, zeroes, owns_tables, seen, shortcut), nothing), x, x, true)
end

Base.@nospecializeinfer function reach(r::Rewrite, state::Walk, @nospecialize(x), @nospecialize(dx), shape::Outline)
    if ismutable(x) && shape.kind !== SIMPLE_VECTOR
        !(r.copies || r.owns_tables) && shape.is_tree && return x
        known = get(r.seen, x, nothing)
        known === nothing || return known
        shape.kind === FOREIGN && return r.seen[x] = r.copies ? foreign_copy(x, r.seen, r.zeroes) : x
        finished = r.shortcut !== nothing && shape.kind === MEMORY ? r.shortcut(x) : nothing
        finished === nothing || return r.seen[x] = finished
        object = r.seen[x] = r.copies ? shallow_copy(x) : x
    else
        object = shallow_copy(x)
    end
    r.zeroes && clear_inline!(object, shape)
    has_work = any(slot -> slot.links_floats, shape.slots) || shape.kind === ARRAY || !isempty(shape.tables)
    has_work && schedule_visit!(state, object, object, shape)
    return object
end

Base.@nospecializeinfer function visit(r::Rewrite, @nospecialize(x), @nospecialize(object))
    r.owns_tables || return true
    for i in copy_tables!(object, object)
        # The floats in a table are keys, which stay as they are.
        isdefined(object, i) && (table = raw_getfield(object, i); r.seen[table] = table)
    end
    return true
end

"""
    zero_shadow(x, seen::IdDict{Any, Any})

[`make_zero`](@ref) for a value of any type. `seen` maps each mutable object with floats,
`Memory` included, to its shadow, so that calls which share it keep the aliasing among them.
"""
Base.@nospecializeinfer function zero_shadow(@nospecialize(x), seen::IdDict{Any, Any})
    return rewrite(x, seen; copies = true, zeroes = true)
end

"Gives each boxed float in the shadow `dx` a fresh box, in place as far as `dx` is mutable."
function rebox(dx::T)::T where {T}
    return is_tree(T) ? dx : rewrite(dx, IdDict{Any, Any}(); copies = false, zeroes = false)
end

"A copy of `x` that shares only the parts without floats."
function copy_floats(x::T)::T where {T}
    has_mutable_floats(T) || return x
    T <: Array && is_flat(eltype(T)) && return copy(x)
    return rewrite(x, IdDict{Any, Any}(); copies = true, zeroes = false)
end
