# Finds the objects that a loop can change.

"The mutable objects of some values, and those of their shadows."
struct Objects
    values::Vector{Any}
    shadows::Vector{Any}
end

Objects() = Objects(Any[], Any[])

"Collects mutable objects and boxes of floats, in an order that only their structure decides."
struct Collector <: Visitor
    seen::IdSet{Any}
    objects::Vector{Any}
    boxes::Vector{Any}
    # What is reached and cannot be saved: channels and tasks. Also the raw pointers to floats in what is saved.
    outside::Vector{Any}
end

Collector(seen::IdSet{Any} = IdSet{Any}(), outside::Vector{Any} = Any[]) = Collector(seen, Any[], Any[], outside)

scope(::Collector) = Scope(; everything = true, storage = true, unowned = true)

"Whether `x` is a `Ref` of plain data with untyped pointers, which C may have freed by the time of a restore."
is_c_struct(@nospecialize(x)) = x isa Base.RefValue && isbitstype(eltype(x)) && Ptr{Cvoid} in fieldtypes(eltype(x))

"The positions of the raw pointers to floats among the fields of `x`, or `nothing` unless it `is_restorable`."
Base.@nospecializeinfer @noinline function uncached_pointer_fields(@nospecialize(x))
    is_owned = outline(x).is_owned && !(x isa Union{Opaque, Channel, Regex, Base.CoreLogging.AbstractLogger})
    # Task-local storage holds such objects.
    (x isa OwnStorage || is_c_struct(x) || ismutable(x) && nameof(parentmodule(typeof(x))) === :Test) && return nothing
    is_owned || x isa Union{IOBuffer, IOContext, MersenneTwister} || return nothing
    x isa GenericMemory && return Int[]
    return findall(F -> F <: Ptr && F isa DataType && holds_floats(eltype(F)), collect(Any, fieldtypes(typeof(x))))
end

const POINTER_FIELDS = TypeCache{Union{Nothing, Vector{Int}}}()

Base.@nospecializeinfer pointer_fields(@nospecialize(x)) = cached_answer(uncached_pointer_fields, POINTER_FIELDS, x)

"Whether a snapshot may put `x` back as it was. Streams, loggers, test sets and the runtime's own objects are left alone."
Base.@nospecializeinfer is_restorable(@nospecialize(x)) = pointer_fields(x) !== nothing

Base.@nospecializeinfer function visit(collector::Collector, @nospecialize(x), @nospecialize(dx))
    x isa Union{Channel, Task} && push!(collector.outside, x)
    pointers = pointer_fields(x)
    pointers === nothing && return false
    ismutable(x) && push!(collector.objects, x)
    for i in pointers
        push!(collector.outside, getfield(x, i))
    end
    return true
end

Base.@nospecializeinfer function visit_box(collector::Collector, @nospecialize(box))
    return outline(box).has_inline_floats ? push!(collector.boxes, box) : nothing
end

function collect_from!(collector::Collector, roots)::Collector
    for root in roots
        walk_object(collector, root; collector.seen)
    end
    return collector
end

"The objects that `roots` reach. One that is both a value and a shadow counts as a value."
function reachable(roots::Objects)::Objects
    values = collect_from!(Collector(), roots.values)
    return Objects(values.objects, collect_from!(Collector(values.seen), roots.shadows).objects)
end

"Whether a shadow may have pointers or sizes to restore. A `Memory` of plain data has only adjoints."
has_links(@nospecialize(shadow)) = !(shadow isa GenericMemory && isbitstype(eltype(shadow)))

"Whether floats of a `T` share their bytes with other members of a union."
function has_inline_union(@nospecialize(T))::Bool
    T isa Union && return holds_floats(T)
    return any(slots(T)) do (F, is_pointer)
        return !is_pointer && holds_floats(F) && has_inline_union(F)
    end
end

# Whether restoring a shadow's structure leaves its adjoints intact. Generated, so that dispatch caches the answer.
@generated keeps_adjoints_in_place(::T) where {T} = T <: Array || !has_inline_union(T)

"""
`holders` are the objects and boxes that hold adjoints. This moves those that a restore could lose into copies, and gives
the list with the copies in their place.
"""
function set_aside!(holders::Vector{Any})::Vector{Any}
    aside = copy(holders)
    for (i, holder) in enumerate(holders)
        ismutable(holder) && outline(holder).kind !== FOREIGN && !keeps_adjoints_in_place(holder) || continue
        aside[i] = shallow_copy(holder)
        transfer_floats!(holder, nothing)
    end
    return aside
end

"""
A replay allocates new objects in place of those of the first run. This moves the adjoints from the `old` shadows to the
`new` ones, which are matched by position. Returns false if the two lists do not match.
"""
function hand_over_adjoints!(new::Vector{Any}, old::Vector{Any})::Bool
    length(new) == length(old) || return false
    moved = Set{Ptr{UInt8}}()
    for i in eachindex(new)
        (address(new[i]) == address(old[i]) || in!(address(old[i]), moved)) && continue
        typeof(new[i]) === typeof(old[i]) && Core.sizeof(new[i]) == Core.sizeof(old[i]) || return false
        move_floats!(new[i], old[i])
    end
    return true
end
