# The primitives of `overlays/primitives.jl` that build objects, and read or write their fields. `operands[1]` is the
# primitive, and the rest are the arguments of the function that it stands for.

function primitive_call(::Primitive{:jl_new_struct_uninit}, site, tape, operands)
    return constant_result(site, tape, run_primal(operands))
end

function primitive_call(::Primitive{:jl_new_structv}, site, tape, operands)
    count = Int(operands[4]::UInt32)
    fields = selected(tape, operands) do boxes
        ref = boxes[3]::MemoryRef{Any}
        return copyto!(Vector{Any}(undef, count), 1, ref.mem, Core.memoryrefoffset(ref), count)
    end
    lists = append_elements!(Vector{Any}[Any[operands[2]] for _ in fields], fields)
    return construct_call(site, tape, operands[2], Operands(lists))
end

# `setfield!` would refuse a const field.
function primitive_call(::Primitive{:jl_set_nth_field}, site, tape, operands)
    run_primal(operands)
    T, i = typeof(operands[2]), Int(operands[3]::Csize_t) + 1
    holds_floats(T) && update_shadows((tape, operands) -> set_shadow_fields!(site, tape, operands, i), tape, operands)
    return constant_result(site, tape, nothing)
end

"Stores the shadows of `operands[4]` in field `i` of the shadows of `operands[2]`."
function set_shadow_fields!(site::BoxedSite, tape::Tape, operands::Operands, i::Int)
    T = typeof(operands[2])
    for (index, lane) in enumerate(operands.lanes)
        stored = is_pointer_field(T, i) ? lane[4] : stored_shadow(site, index, lane[4])
        is_copy = address(stored) != address(lane[4])
        is_copy && push!(tape.pullbacks, FieldPullback(lane[2], Int(fieldoffset(T, i)), lane[4], true))
        raw_setfield!(lane[2], i, stored)
    end
    return nothing
end

"A key of `Shared.places` for the value of a `WeakRef`. The `WeakRef` is its own shadow, so it cannot hold the value's."
struct Referent
    reference::WeakRef
end

function primitive_call(::Primitive{:jl_gc_new_weakref_th}, site, tape, operands)
    reference = run_primal(operands)::WeakRef
    store_place!(tape, Referent(reference), operand_at(operands, 3))
    return constant_result(site, tape, reference)
end

function primitive_call(::Primitive{:write_field}, site, tape, operands)
    run_primal(operands)
    return store_place!(tape, Referent(operands[2]), operand_at(operands, 4))
end

function primitive_call(::Primitive{:read_field}, site, tape, operands)
    owner, y = operands[2], getfield(operands[2], operands[3])
    value_holds_floats(y) || return constant_result(site, tape, y)
    owner isa WeakRef && return load_place(site, tape, Referent(owner), y)
    recall(tape.shared, Untracked(owner)) !== nothing &&
        refuse(
            site,
            "Use the variable that caused the error, or throw an exception of your own.",
            "The program reads floats from a caught `",
            nameof(typeof(owner)),
            "`, which code without a derivative has built.",
        )
    # All the fields of these errors that can hold floats are boxes.
    return selected(boxes -> getfield(boxes[2], operands[3]), tape, operands)
end

function primitive_call(::Primitive{:will_throw}, site, tape, operands)
    boxes = operand_at(operands, 2)
    will_throw!(tape, boxes)
    return boxes
end

# A task holds only the primal scope of its `ScopedValue`s. So the scope's shadows are registered as its temporary
# shadows, where code that reads a scoped value will find them.
function primitive_call(::Primitive{:enter_scope}, site, tape, operands)
    if operands[2] isa Compat.Scope
        key = constant_key(tape, operands[2].values.trie)
        update_shadows(tape, operands) do tape, (; lanes)
            @lock tape.shared.lock for (i, lane) in enumerate(lanes)
                shadow_table(tape.shared, i)[key] = lane[2].values.trie
            end
        end
    end
    return constant_result(site, tape, nothing)
end
