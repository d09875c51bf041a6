# What the iterations of a loop leave in the tables of their call, which would grow with the loop although their records
# are dropped: tasks, the channels of `@sync` blocks, and the temporary shadows of constants that are no longer in use.

"The lengths of the lists of a `TaskOrder`, from which on they belong to a loop."
task_marks((; order)::Shared) = length(order.records), length(order.turns)

tasks_since((; order)::Shared, (records, turns)::NTuple{2, Int}) = order.records[(records + 1):end],
    order.turns[(turns + 1):end]

"Whether each of these tasks has ended and has been waited for."
function are_joined(records::Vector{Any})
    return all(record -> record.result !== nothing && (record.is_joined || record.is_awaited_elsewhere), records)
end

"Removes tasks whose records are dropped, or have been reversed."
function forget_tasks!(shared::Shared, records::Vector{Any}, turns::Vector{Any})
    isempty(records) && isempty(turns) && return nothing
    dropped = IdSet{Any}([records; turns])
    @lock shared.lock begin
        foreach(list -> filter!(!in(dropped), list), (shared.order.records, shared.order.turns))
        filter!(entry -> !(entry.second in dropped), shared.tasks)
        # The channel of an `@sync` block is closed at its end.
        is_spent(@nospecialize(x)) = x isa Channel && !isopen(x)
        filter!(entry -> !is_spent(entry.first), shared.places)
        filter!(entry -> !is_spent(entry.first) && !is_spent(entry.second), shared.outside.seen)
    end
    for record in records
        record.is_reversed && continue
        clear_stacks!(record.tape)
        release_tape(record.tape)
    end
    return nothing
end

"The collector is not run for the sake of fewer bytes."
const LEAST_SWEPT = 1 << 22

function temporary_bytes(shared::Shared)::Int
    size(table::IdDict{Any, Any}) = sum(x -> 2own_size(x) + BYTES_PER_OBJECT, keys(table); init = 0)
    return @lock shared.lock sum(size, shared.shadows; init = 0)
end

"""
Removes the temporary shadows of constants that nothing else refers to, if those may have grown by `allowed` bytes since
they had the size `swept`. Only the collector knows which they are.
"""
function sweep_constants!(shared::Shared, swept::Base.RefValue{Int}, allowed::Int)
    size = temporary_bytes(shared)
    size > max(2swept[], swept[] + max(allowed, LEAST_SWEPT)) || return nothing
    # A constant that has survived a collection is freed only by a full one.
    @lock shared.lock for is_full in (false, true)
        entries = map(weak_entries!, shared.shadows)
        GC.gc(is_full)
        for (table, list) in zip(shared.shadows, entries), (key, shadow) in list
            constant = key.value
            constant === nothing || (table[constant] = shadow)
        end
        swept[] = temporary_bytes(shared)
        2swept[] < size && break
    end
    return nothing
end

@noinline function weak_entries!(table::IdDict{Any, Any})
    entries = Pair{WeakRef, Any}[WeakRef(x) => shadow for (x, shadow) in table if ismutable(x)]
    filter!(entry -> !ismutable(entry.first), table)
    return entries
end
