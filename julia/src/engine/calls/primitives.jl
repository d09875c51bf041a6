# What the stand-ins of `rules/primitives.jl` do to shadows. The shadow of a table of boxes has
# each entry in the same slot as the table.

run_primal(operands::Operands) = operands[1](operands.values[2:end]...)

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
function check_table(site::BoxedSite, operands::Operands, slots::AbstractVector{Int})
    table = operands[2]::Table
    for lane in operands.lanes
        shadow = lane[2]::Table
        is_mirrored(i) = !isassigned(table, i) || isassigned(shadow, i)
        (length(shadow) == length(table) && all(is_mirrored, slots)) ||
            refuse(
                site,
                "Make shadows with `make_zero`.",
                "An `IdDict` or `IdSet` does not have the same entries as its shadow.",
            )
    end
    return nothing
end

"`new` and its shadows, which get the entry at `i` of the old ones at `j`, for each `i => j`."
function moved_table(site::BoxedSite, operands::Operands, new::Table, moves::Vector{Pair{Int, Int}})::Core.SimpleVector
    check_table(site, operands, first.(moves))
    tables = Any[new]
    for lane in operands.lanes
        old, shadow = lane[2]::Table, Table(undef, length(new))
        for (from, to) in moves
            shadow[to] = old[from]
        end
        push!(tables, shadow)
    end
    return Core.svec(tables...)
end

function rehashed(site::BoxedSite, operands::Operands, new::Table)::Core.SimpleVector
    old, moves = operands[2]::Table, Pair{Int, Int}[]
    new === old && return each_operand(boxes -> boxes[2], operands)
    for from in 1:2:length(old)
        isassigned(old, from + 1) || continue
        to = key_slot(new, old[from])
        push!(moves, from => to, from + 1 => to + 1)
    end
    return moved_table(site, operands, new, moves)
end

function primitive_call(::Primitive{:jl_eqtable_get}, site, tape, operands)
    slot = key_slot(operands[2]::Table, operands[3])
    slot == 0 && return each_operand(boxes -> boxes[4], operands)
    check_table(site, operands, slot:(slot + 1))
    return each_operand(boxes -> (boxes[2]::Table)[slot + 1], operands)
end

function primitive_call(::Primitive{:jl_eqtable_put}, site, tape, operands)
    check_table(site, operands, 1:0)
    tables = rehashed(site, operands, run_primal(operands)::Table)
    slot, is_new = key_slot(tables[1]::Table, operands[3]), operands[5][] != 0
    for (i, lane) in enumerate(operands.lanes)
        shadow = tables[1 + i]::Table
        is_new && (shadow[slot] = lane[3])
        shadow[slot + 1] = lane[4]
    end
    return tables
end

function primitive_call(::Primitive{:jl_eqtable_pop}, site, tape, operands)
    slot = key_slot(operands[2]::Table, operands[3])
    result = primitive_call(Primitive{:jl_eqtable_get}(), site, tape, operands)
    run_primal(operands)
    slot == 0 || foreach(lane -> Base._unsetindex!(lane[2]::Table, slot + 1), operands.lanes)
    return result
end

function primitive_call(::Primitive{:jl_idtable_rehash}, site, tape, operands)
    return rehashed(site, operands, run_primal(operands)::Table)
end

assigned_slots(list::Table) = Int[i for i in eachindex(list) if isassigned(list, i)]

# The list may be compacted or copied, but its members keep their order.
function primitive_call(::Primitive{:jl_idset_put_key}, site, tape, operands)
    before = assigned_slots(operands[2]::Table)
    check_table(site, operands, before)
    new = run_primal(operands)::Table
    after = assigned_slots(new)
    lists = moved_table(site, operands, new, map(Pair, before, after))
    for (i, lane) in enumerate(operands.lanes)
        (lists[1 + i]::Table)[after[end]] = lane[3]
    end
    return lists
end

function primitive_call(::Primitive{:jl_idset_pop}, site, tape, operands)
    check_table(site, operands, 1:0)
    index = run_primal(operands)::Int
    index < 0 || foreach(lane -> Base._unsetindex!(lane[2]::Table, index + 1), operands.lanes)
    return constant_result(site, tape, index)
end

function primitive_call(::Primitive{:jl_idset_put_idx}, site, tape, operands)
    return constant_result(site, tape, run_primal(operands))
end

function primitive_call(::Primitive{:jl_new_struct_uninit}, site, tape, operands)
    return constant_result(site, tape, run_primal(operands))
end

function primitive_call(::Primitive{:jl_new_structv}, site, tape, operands)
    count = Int(operands[4]::UInt32)
    function fields(boxes::BoxList)
        list, ref = BoxList(undef, 1 + count), boxes[3]::MemoryRef{Any}
        list[1] = operands[2]
        return copyto!(list, 2, ref.mem, Core.memoryrefoffset(ref), count)
    end
    list = Operands(fields(operands.values), map(fields, operands.lanes))
    return construct_call(site, tape, operands[2], list)
end

# `setfield!` would refuse a const field.
function primitive_call(::Primitive{:jl_set_nth_field}, site, tape, operands)
    run_primal(operands)
    T, i = typeof(operands[2]), Int(operands[3]::Csize_t) + 1
    is_copied = !is_pointer_field(T, i) && has_inline_floats(typeof(operands[4]))
    for (index, lane) in enumerate(operands.lanes)
        holds_floats(T) || break
        stored = lane[4]
        if is_copied && holds_adjoints(levels_of(site), index)
            push!(tape.pullbacks, FieldPullback(lane[2], Int(fieldoffset(T, i)), stored))
            stored = shallow_copy(stored)
            transfer_floats!(stored, nothing)
        end
        raw_setfield!(lane[2], i, stored)
    end
    return constant_result(site, tape, nothing)
end

"Reverses the copy of `box` into `object`, at `offset` bytes."
struct FieldPullback
    object::Any
    offset::Int
    box::Any
end

function (pullback::FieldPullback)(::Tape)
    (; object, offset, box) = pullback
    GC.@preserve object box move_adjoints!(address(box), address(object) + offset, box)
    return nothing
end

"Adds the inline floats at `from` to those at `to`, and clears them. Both are laid out as `x`."
Base.@nospecializeinfer function move_adjoints!(to::Ptr{UInt8}, from::Ptr{UInt8}, @nospecialize(x))
    return each_float(x) do offset, T
        target, source = Ptr{T}(to + offset), Ptr{T}(from + offset)
        unsafe_store!(target, float_sum(unsafe_load(target), unsafe_load(source)))
        return unsafe_store!(source, converted(T, 0))
    end
end

"In `Shared.places`: the value of a `WeakRef`, which is its own shadow."
struct Referent
    reference::WeakRef
end

function primitive_call(::Primitive{:jl_gc_new_weakref_th}, site, tape, operands)
    reference = run_primal(operands)::WeakRef
    remember!(tape.shared, Referent(reference), each_operand(boxes -> boxes[3], operands))
    return constant_result(site, tape, reference)
end

function primitive_call(::Primitive{:write_field}, site, tape, operands)
    run_primal(operands)
    return remember!(tape.shared, Referent(operands[2]), each_operand(boxes -> boxes[4], operands))
end

function primitive_call(::Primitive{:read_field}, site, tape, operands)
    owner, y = operands[2], getfield(operands[2], operands[3])
    holds_floats(typeof(y)) || return constant_result(site, tape, y)
    if owner isa WeakRef
        assigned = recall(tape.shared, Referent(owner))
        is_current = assigned !== nothing && assigned[1] === y
        return is_current ? assigned : constant_result(site, tape, y)
    end
    recall(tape.shared, Untracked(owner)) !== nothing &&
        refuse(
            site,
            "Use the variable that caused the error, or throw an exception of your own.",
            "The program reads floats from a caught `",
            nameof(typeof(owner)),
            "`, which code without a derivative has built.",
        )
    # All the fields of these errors that can hold floats are boxes.
    return each_operand(boxes -> getfield(boxes[2], operands[3]), operands)
end

function primitive_call(::Primitive{:will_throw}, site, tape, operands)
    boxes = each_operand(boxes -> boxes[2], operands)
    remember_exception!(tape, boxes)
    return boxes
end

# The task holds only the primal scope. Whoever reads it finds the shadow as that of a constant.
function primitive_call(::Primitive{:enter_scope}, site, tape, operands)
    for (i, lane) in enumerate(operands.lanes)
        operands[2] isa Base.ScopedValues.Scope || break
        trie, shadow = operands[2].values.trie, lane[2].values.trie
        @lock tape.shared.lock shadow_table(tape.shared, i)[trie] = shadow
    end
    return constant_result(site, tape, nothing)
end
