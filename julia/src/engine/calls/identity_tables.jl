# Primitives for the C functions behind `IdDict` and `IdSet`, which move boxes within a table. The shadow of a table has
# each entry in the same slot as the table. So only the primal is hashed, and its slots are used for the shadows. The
# operands are the primitive and then the C function's arguments, of which the first is the table.

"The position of `key` in the table of an `IdDict`, or 0. Its value follows it."
function key_slot(table::Table, @nospecialize(key))::Int
    start = 2 * Int(objectid(key) & (length(table) ÷ 2 - 1))
    for step in 0:2:(length(table) - 1)
        slot = (start + step) % length(table) + 1
        isassigned(table, slot) || break
        isassigned(table, slot + 1) && table[slot] === key && return slot
    end
    return 0
end

"Refuses a table, the second operand, whose shadows lack an entry at one of these `slots`."
function check_table(site::BoxedSite, tape::Tape, operands::Operands, slots::AbstractVector{Int})
    size = length(operands[2]::Table)
    return update_shadows(tape, operands) do _, (; lanes)
        for lane in lanes
            shadow = lane[2]::Table
            length(shadow) == size && all(i -> isassigned(shadow, i), slots) ||
                refuse(
                    site,
                    "Make shadows with `make_zero`.",
                    "An `IdDict` or `IdSet` does not have the same entries as its shadow.",
                )
        end
    end
end

"A table of `size` slots, with `old[i]` in slot `j` for each `i => j` in `moves`."
function moved_table(old::Table, size::Int, moves::Vector{Pair{Int, Int}})
    new = Table(undef, size)
    for (from, to) in moves
        new[to] = old[from]
    end
    return new
end

"The table `new` and its shadows. If `new` is a rehash of `operands[2]`, the shadows' entries move to the same slots."
function rehashed(site::BoxedSite, tape::Tape, operands::Operands, new::Table)::Core.SimpleVector
    old, moves, size = operands[2]::Table, Pair{Int, Int}[], length(new)
    new === old && return operand_at(operands, 2)
    for from in 1:2:length(old)
        isassigned(old, from + 1) || continue
        to = key_slot(new, old[from])
        push!(moves, from => to, from + 1 => to + 1)
    end
    check_table(site, tape, operands, first.(moves))
    return lanewise(lane -> moved_table(lane[2]::Table, size, moves), tape, operands, new)
end

"In each lane, stores the shadow of `boxes[1]` at `slot` in the shadow of `tables[1]`."
function store_entry!(tape::Tape, tables::Core.SimpleVector, slot::Int, boxes::Core.SimpleVector)
    return update_shadows(tape, Core.svec(tables[2:end]..., boxes[2:end]...)) do _, shadows
        width = length(shadows) ÷ 2
        foreach(lane -> (shadows[lane]::Table)[slot] = shadows[width + lane], 1:width)
    end
end

function remove_entry!(tape::Tape, operands::Operands, slot::Int)
    return update_shadows(tape, operands) do _, (; lanes)
        foreach(lane -> Compat._unsetindex!(lane[2]::Table, slot), lanes)
    end
end

function primitive_call(::Primitive{:jl_eqtable_get}, site, tape, operands)
    slot = key_slot(operands[2]::Table, operands[3])
    slot == 0 && return operand_at(operands, 4)
    check_table(site, tape, operands, slot:(slot + 1))
    return selected(boxes -> (boxes[2]::Table)[slot + 1], tape, operands)
end

function primitive_call(::Primitive{:jl_eqtable_put}, site, tape, operands)
    check_table(site, tape, operands, 1:0)
    tables = rehashed(site, tape, operands, run_primal(operands)::Table)
    slot, is_new = key_slot(tables[1]::Table, operands[3]), operands[5][] != 0
    is_new && store_entry!(tape, tables, slot, operand_at(operands, 3))
    store_entry!(tape, tables, slot + 1, operand_at(operands, 4))
    return tables
end

function primitive_call(::Primitive{:jl_eqtable_pop}, site, tape, operands)
    slot = key_slot(operands[2]::Table, operands[3])
    result = primitive_call(Primitive{:jl_eqtable_get}(), site, tape, operands)
    run_primal(operands)
    slot == 0 || remove_entry!(tape, operands, slot + 1)
    return result
end

function primitive_call(::Primitive{:jl_idtable_rehash}, site, tape, operands)
    return rehashed(site, tape, operands, run_primal(operands)::Table)
end

assigned_slots(list::Table) = Int[i for i in eachindex(list) if isassigned(list, i)]

# The list may be compacted or copied, but its members keep their order.
function primitive_call(::Primitive{:jl_idset_put_key}, site, tape, operands)
    before = assigned_slots(operands[2]::Table)
    check_table(site, tape, operands, before)
    new = run_primal(operands)::Table
    after, size = assigned_slots(new), length(new)
    moves = map(Pair, before, after)
    lists = lanewise(lane -> moved_table(lane[2]::Table, size, moves), tape, operands, new)
    store_entry!(tape, lists, after[end], operand_at(operands, 3))
    return lists
end

function primitive_call(::Primitive{:jl_idset_pop}, site, tape, operands)
    check_table(site, tape, operands, 1:0)
    index = run_primal(operands)::Int
    index < 0 || remove_entry!(tape, operands, index + 1)
    return constant_result(site, tape, index)
end

function primitive_call(::Primitive{:jl_idset_put_idx}, site, tape, operands)
    return constant_result(site, tape, run_primal(operands))
end
