# Finds what code without a derivative has changed, by comparing objects with copies from before.

"A mutable object with floats, a copy of it, and its shadows."
struct Tracked
    object::Any
    # `nothing` for plain elements of which no copy was taken.
    before::Any
    shadows::Vector{Any}
end

const TrackedObjects = IdDict{Any, Tracked}

"Adds objects to `tracked`, with their shadows of one lane. Lane 0 stands for a sweep that has no shadows."
struct Track <: Visitor
    tracked::TrackedObjects
    lane::Int
    copies_floats::Bool
end

scope(::Track) = Scope(; storage = true, lenient = true)

Base.@nospecializeinfer function visit(track::Track, @nospecialize(x), @nospecialize(dx))
    (; tracked, lane) = track
    # A channel's shadow is brought up to date under its lock.
    x isa Channel && return false
    (ismutable(x) && !(x isa Core.SimpleVector)) || return true
    lane > 0 && x === dx && return false
    if lane > 1
        haskey(tracked, x) && length(tracked[x].shadows) == lane - 1 || return false
    else
        haskey(tracked, x) && return false
        is_copied = track.copies_floats || !(x isa GenericMemory && isbitstype(eltype(x)))
        tracked[x] = Tracked(x, is_copied ? shallow_copy(x) : nothing, Any[])
    end
    lane > 0 && push!(tracked[x].shadows, dx)
    return true
end

"""
Adds the mutable objects that `boxes[1]` reaches, whose shadows are the other boxes. Elements without
pointers are copied only if `copies_floats`.
"""
function track!(tracked::TrackedObjects, boxes::Vector{Any}, copies_floats::Bool)
    for lane in min(1, length(boxes) - 1):(length(boxes) - 1)
        walk_object(Track(tracked, lane, copies_floats), boxes[1], boxes[1 + lane])
    end
    return tracked
end

"Elements of the `Memory` `target` that were overwritten, and others that came from `source`."
struct ElementChange
    target::Any
    overwritten::Vector{Int}
    source::Any
    # From a position in `source` to one in `target`.
    moves::Vector{Pair{Int, Int}}
end

struct FieldChange
    object::Any
    field::Int
end

function is_same(before::GenericMemory, i::Int, now::GenericMemory, j::Int)
    isassigned(before, i) && isassigned(now, j) || return false
    return before isa AtomicMemory ? (@atomic before[i]) === (@atomic now[j]) : before[i] === now[j]
end

function changed_positions(before::GenericMemory, now::GenericMemory)
    return Int[i for i in eachindex(now) if isassigned(now, i) && !is_same(before, i, now, i)]
end

positions(array::Array) = range(Core.memoryrefoffset(array.ref); length = length(array))

"""
Where the elements of a resized array went. `contents` are those of its old `Memory`. Elements are
followed if they stayed in place, or if they are at the start or at the end of both arrays.
"""
function array_moves(before::Array, now::Array, contents::Memory)
    from, to, memory = positions(before), positions(now), now.ref.mem
    stayed = memory === before.ref.mem ? intersect(from, to) : 1:0
    if !isempty(stayed) && all(i -> is_same(contents, i, memory, i), stayed)
        return Pair{Int, Int}[i => i for i in stayed]
    end
    is_kept((i, j)::Pair) = is_same(contents, i, memory, j)
    moves = collect(Iterators.takewhile(is_kept, Iterators.map(Pair, from, to)))
    rest = Iterators.map(Pair, reverse(from), reverse(to))
    left = min(length(from), length(to)) - length(moves)
    return append!(moves, Iterators.takewhile(is_kept, Iterators.take(rest, left)))
end

"Adds the change to the elements of a container whose entries have moved."
moved_entries!(::Vector{ElementChange}, ::TrackedObjects, @nospecialize(before), _) = nothing

function old_contents(tracked::TrackedObjects, memory::GenericMemory)
    return haskey(tracked, memory) ? something(tracked[memory].before, memory) : nothing
end

function moved_entries!(changes::Vector{ElementChange}, tracked::TrackedObjects, before::Array, now)
    contents = old_contents(tracked, before.ref.mem)
    (contents === nothing || before.ref === now.ref && length(before) == length(now)) && return nothing
    moves = array_moves(before, now, contents)
    added = filter!(i -> isassigned(now.ref.mem, i), setdiff(positions(now), last.(moves)))
    return push!(changes, ElementChange(now.ref.mem, added, before.ref.mem, moves))
end

function moved_entries!(changes::Vector{ElementChange}, tracked::TrackedObjects, before::Dict, now)
    before.vals === now.vals && return nothing
    slots = [i => Compat.ht_keyindex(now, before.keys[i]) for i in filled_slots(before)]
    for (old, new) in ((before.keys, now.keys), (before.vals, now.vals))
        contents = old_contents(tracked, old)
        contents === nothing && continue
        moves = filter(((i, j),) -> j > 0 && is_same(contents, i, new, j), slots)
        push!(changes, ElementChange(new, Int[], old, moves))
    end
    return nothing
end

"What has happened to the tracked objects. Moves between two `Memory`s come before changes in place."
function find_changes(tracked::TrackedObjects)
    fields, moved = FieldChange[], ElementChange[]
    for (; object, before) in values(tracked)
        object isa GenericMemory && continue
        count = length(fields)
        for i in 1:nfields(object)
            isdefined(object, i) || continue
            is_kept = isdefined(before, i) && raw_getfield(before, i) === raw_getfield(object, i)
            is_kept || push!(fields, FieldChange(object, i))
        end
        length(fields) > count && moved_entries!(moved, tracked, before, object)
    end
    elements = filter(change -> change.source !== change.target, moved)
    in_place = IdDict{Any, ElementChange}(c.target => c for c in moved if c.source === c.target)
    for (; object, before) in values(tracked)
        object isa GenericMemory || continue
        change = get(in_place, object, ElementChange(object, Int[], object, Pair{Int, Int}[]))
        filter!(((i, j),) -> i != j, change.moves)
        before === nothing || union!(change.overwritten, changed_positions(before, object))
        isempty(change.overwritten) && isempty(change.moves) || push!(elements, change)
    end
    return fields, elements
end
