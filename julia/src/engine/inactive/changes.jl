# Finds what code without a derivative has changed. The objects that it can reach are *tracked*: they are copied before
# it runs and compared afterwards. A `StoreLog` adds the stores that left a value as it was.

"A mutable object with floats, a shallow copy of it from before the call, and its shadow in each lane."
struct Tracked
    object::Any
    # `nothing` for a `Memory` without pointers that was not copied.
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
Tracks the mutable objects that `boxes[1]` reaches. The other boxes are the shadows of `boxes[1]`. A `Memory` without
pointers is copied only if `copies_floats`.
"""
function track!(tracked::TrackedObjects, boxes::Vector{Any}, copies_floats::Bool)
    for lane in min(1, length(boxes) - 1):(length(boxes) - 1)
        walk_object(Track(tracked, lane, copies_floats), boxes[1], boxes[1 + lane])
    end
    return tracked
end

"The elements of the `Memory` `target` that were overwritten, and those that were moved there from `source`."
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

"An object with `EXPOSED` granules among its `touches`."
struct Exposure
    object::Any
    touches::Vector{Touch}
end

const Changes = Tuple{Vector{FieldChange}, Vector{ElementChange}, Vector{Exposure}}

function is_same(before::GenericMemory, i::Int, now::GenericMemory, j::Int)
    isassigned(before, i) && isassigned(now, j) || return false
    return before isa AtomicMemory ? (@atomic before[i]) === (@atomic now[j]) : before[i] === now[j]
end

"The positions in `now` that differ from `before`, which is `nothing` if no copy was taken, or that were stored to."
function changed_positions(before::Union{Nothing, GenericMemory}, now::GenericMemory, log::Union{Nothing, StoreLog})
    has_stores = is_touched(log, now)
    before === nothing && !has_stores && return Int[]
    is_changed(i::Int) = before !== nothing && !is_same(before, i, now, i) || has_stores && was_stored(log, now, i)
    return Int[i for i in eachindex(now) if isassigned(now, i) && is_changed(i)]
end

"The fields of `now` that differ from those of `before`, or that were stored to."
Base.@nospecializeinfer function changed_fields(
    @nospecialize(before),
    @nospecialize(now),
    log::Union{Nothing, StoreLog},
)
    changed = Int[]
    for i in 1:nfields(now)
        isdefined(now, i) || continue
        is_kept = isdefined(before, i) && raw_getfield(before, i) === raw_getfield(now, i)
        is_kept && (now isa Array || !was_stored(log, now, i)) || push!(changed, i)
    end
    return changed
end

positions(array::Array) = range(Core.memoryrefoffset(array.ref); length = length(array))

"""
Where the elements of a resized array went, as pairs of a position in its old `Memory` and one in its new. `contents` is
a copy of the old `Memory`. An element is recognised if it stayed in place, if it belongs to a common prefix or suffix
of the two arrays, or if it has the same index in both.
"""
function array_moves(before::Array, now::Array, contents::Memory, log::Union{Nothing, StoreLog})
    from, to, memory = positions(before), positions(now), now.ref.mem
    is_in_place = memory === before.ref.mem
    has_stores = is_in_place && STORED in touches_of(log, memory)
    # If elements are equal, only the log shows which have moved: a slot was stored to exactly if its element did.
    is_kept((i, j)::Pair) = is_same(contents, i, memory, j) && (!has_stores || was_stored(log, memory, j) == (i != j))
    stayed = Pair{Int, Int}[i => i for i in (is_in_place ? intersect(from, to) : 1:0)]
    !isempty(stayed) && all(is_kept, stayed) && return stayed
    count = min(length(from), length(to))
    forwards, backwards = Iterators.map(Pair, from, to), Iterators.map(Pair, reverse(from), reverse(to))
    front = collect(Pair{Int, Int}, Iterators.takewhile(is_kept, forwards))
    back = collect(Pair{Int, Int}, Iterators.takewhile(is_kept, Iterators.take(backwards, count - length(front))))
    between = Iterators.drop(Iterators.take(forwards, count - length(back)), length(front))
    return append!(front, back, Iterators.filter(is_kept, between))
end

"If a container has moved its entries, as a vector or a `Dict` does when it grows, adds the moves to the changes."
moved_entries!(::Vector{ElementChange}, ::TrackedObjects, @nospecialize(before), @nospecialize(now), _) = nothing

function old_contents(tracked::TrackedObjects, memory::GenericMemory)
    return haskey(tracked, memory) ? something(tracked[memory].before, memory) : nothing
end

function moved_entries!(changes::Vector{ElementChange}, tracked::TrackedObjects, before::Array, now, log)
    contents = old_contents(tracked, before.ref.mem)
    (contents === nothing || before.ref === now.ref && length(before) == length(now)) && return nothing
    moves = array_moves(before, now, contents, log)
    added = filter!(i -> isassigned(now.ref.mem, i), setdiff(positions(now), last.(moves)))
    return push!(changes, ElementChange(now.ref.mem, added, before.ref.mem, moves))
end

function moved_entries!(changes::Vector{ElementChange}, tracked::TrackedObjects, before::Dict, now, _)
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

"""
The changed fields and elements of the tracked objects, and their exposures. Moves between two `Memory`s are listed
first, so that they are repeated before their source is overwritten.
"""
function find_changes(tracked::TrackedObjects, log::Union{Nothing, StoreLog})
    fields, moved = FieldChange[], ElementChange[]
    for (; object, before) in values(tracked)
        object isa GenericMemory && continue
        changed = changed_fields(before, object, log)
        foreach(i -> push!(fields, FieldChange(object, i)), changed)
        isempty(changed) || moved_entries!(moved, tracked, before, object, log)
    end
    elements = filter(change -> change.source !== change.target, moved)
    in_place = IdDict{Any, ElementChange}(c.target => c for c in moved if c.source === c.target)
    for (; object, before) in values(tracked)
        object isa GenericMemory || continue
        change = get(in_place, object, ElementChange(object, Int[], object, Pair{Int, Int}[]))
        filter!(((i, j),) -> i != j, change.moves)
        union!(change.overwritten, changed_positions(before, object, log))
        isempty(change.overwritten) && isempty(change.moves) || push!(elements, change)
    end
    return fields, elements, log === nothing ? Exposure[] : find_exposures(tracked, log, elements)
end
