# Finds what code without a derivative has changed, by comparing objects with copies from before.

"A mutable object with floats, a copy of it, and its shadows."
struct Tracked
    object::Any
    # `nothing` for plain elements of which no copy was taken.
    before::Any
    shadows::Vector{Any}
end

const TrackedObjects = IdDict{Any, Tracked}

"The part of `x` at the position `i` of its links, or `nothing`."
Base.@nospecializeinfer function linked_part(@nospecialize(x), i::Int)
    x isa Core.SimpleVector && return x[i]
    x isa GenericMemoryRef && return x.mem
    is_there = x isa GenericMemory ? i <= length(x)::Int && isassigned(x, i)::Bool : isdefined(x, i)
    return is_there ? (x isa GenericMemory ? raw_slot(x, i) : raw_getfield(x, i)) : nothing
end

Base.@nospecializeinfer function link_positions(@nospecialize(x))
    links = (outline(typeof(x))::Outline).links
    x isa GenericMemoryRef && return [1]
    x isa Core.SimpleVector || x isa GenericMemory && !isempty(links) || return first.(links)
    return collect(1:length(x)::Int)
end

"""
Adds the mutable objects that `boxes[1]` reaches, whose shadows are the other boxes. Elements without
pointers are copied only if `copies_floats`.
"""
function track!(tracked::TrackedObjects, boxes::Vector{Any}, copies_floats::Bool)
    pending = Vector{Any}[boxes]
    while !isempty(pending)
        x, shadows... = parts = pop!(pending)
        # A channel's shadow is brought up to date under its lock.
        (outline(typeof(x))::Outline).holds_floats && !(x isa Channel) || continue
        all(dx -> typeof(dx) === typeof(x), shadows) || continue
        if ismutable(x) && !(x isa Core.SimpleVector)
            (haskey(tracked, x) || any(dx -> dx === x, shadows)) && continue
            is_plain = x isa GenericMemory && isbitstype(eltype(x))
            before = is_plain && !copies_floats ? nothing : shallow_copy(x)
            tracked[x] = Tracked(x, before, shadows)
        end
        for i in link_positions(x)
            push!(pending, Any[linked_part(part, i) for part in parts])
        end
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
    slots = [
        i => Base.ht_keyindex(now, before.keys[i])
        for i in eachindex(before.slots)
        if Base.isslotfilled(before, i)
    ]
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
