# Saves and restores the state of a checkpointed loop, and carries its adjoints from one replay to the next.

"""
Objects, each with a copy of its contents. They are restored in place, so that other references to them stay valid. Of a
shadow only the structure is restored, since its floats are adjoints that are still needed.
"""
struct Snapshot
    values::Vector{Pair{Any, Any}}
    shadows::Vector{Pair{Any, Any}}
end

"The mutable objects of some values, and those of their shadows."
struct Objects
    values::Vector{Any}
    shadows::Vector{Any}
end

"""
Two lists for the operand at `position`: the operand with the tangents that it has in a nested derivative, and its
adjoints.
"""
function values_and_adjoints(site::BoxedSite, operands::Operands, position::Int)
    levels, values, adjoints = levels_of(site), Any[operands[position]], Any[]
    for (lane, boxes) in enumerate(operands.lanes)
        push!(holds_adjoints(levels, lane) ? adjoints : values, boxes[position])
    end
    return values, adjoints
end

function Objects(wanted::F, (values, adjoints)::NTuple{2, Vector{Any}}, seen::IdSet{Any}) where {F}
    objects = mutable_objects(wanted, values, seen)
    return Objects(objects, filter!(has_links, mutable_objects(wanted, adjoints, seen)))
end

"Whether a shadow may have pointers or sizes to restore. A `Memory` of plain data has only adjoints."
has_links(@nospecialize(shadow)) = !(shadow isa GenericMemory && isbitstype(eltype(shadow)))

"Copies the contents of the objects in `groups`. Reuses what memory it can of `spare`, a snapshot no longer needed."
function Snapshot(groups::Objects...; spare::Union{Nothing, Snapshot} = nothing)
    values = reduce(vcat, group.values for group in groups)
    shadows = reduce(vcat, group.shadows for group in groups)
    unused(i) = spare === nothing || i > length(spare.values) ? nothing : last(spare.values[i])
    return Snapshot(
        Pair{Any, Any}[x => save_over(unused(i), x) for (i, x) in enumerate(values)],
        Pair{Any, Any}[x => saved_contents(x) for x in shadows]
    )
end

save_over(@nospecialize(unused), @nospecialize(x)) = saved_contents(x)

function save_over(unused::Memory{T}, x::Memory{T}) where {T}
    return isbitstype(T) && length(unused) == length(x) ? copyto!(unused, x) : saved_contents(x)
end

Objects(snapshot::Snapshot) = Objects(
    Any[pair.first for pair in snapshot.values],
    Any[pair.first for pair in snapshot.shadows]
)

function restore!(snapshot::Snapshot)
    for (object, saved) in snapshot.values
        copy_contents!(object, saved)
    end
    for (shadow, saved) in snapshot.shadows
        restore_links!(shadow, saved)
    end
    return nothing
end

"Whether floats of a `T` share their bytes with other members of a union."
function has_inline_union(@nospecialize(T))::Bool
    T isa Union && return holds_floats(T)
    return any(slots(T)) do (F, is_pointer)
        return !is_pointer && holds_floats(F) && has_inline_union(F)
    end
end

# Whether restoring a shadow's structure leaves its adjoints intact. Generated, so that dispatch caches the answer.
@generated keeps_adjoints_in_place(::T) where {T} = T <: Array || !has_inline_union(T)

"The objects and boxes that hold the adjoints of a state."
adjoint_holders(adjoints::Vector{Any}) = float_parts(nothing, adjoints; keeps_views = false).found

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
