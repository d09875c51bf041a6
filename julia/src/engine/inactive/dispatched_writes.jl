# Does at a call by run-time dispatch what the front end announces elsewhere (`aliases.jl`), once there is a second name.
#
# Before the call, that is for the callee's writes. Afterwards it is for the caller's, if the call may have handed it a
# second name. `frontend/dispatched_writes.jl` finds both.

"Marks what is written from globals and from the operands whose first `shadows` these are, and lists what is stored."
function announce_writes(site::BoxedSite, tape::Tape, shadows::Vector{Any}, (; paths, stores)::AliasWrites)
    isempty(paths) && isempty(stores) && return nothing
    start_of(position::Int) = shadows[position]
    start_of(constant::QuoteNode) = constant_result(site, tape, constant.value)[2]
    start_of(variable::GlobalRef) = load_place(site, tape, variable, value_or_nothing(variable))[2]
    all = Tuple[paths; Tuple[store.path for store in stores]]
    expect_stores!(tape, stores)
    return update_shadows(tape, Core.svec(Any[start_of(first(path)) for path in all]...)) do tape, starts
        for (i, store) in enumerate(stores)
            note_stored_names!(tape.shared, store, starts[length(paths) + i], Base.tail(store.path))
        end
        return mark_first_names!(site, tape, starts, Tuple[Base.tail(path) for path in paths])
    end
end

value_or_nothing((; mod, name)::GlobalRef) = isdefinedglobal(mod, name) ? getglobal(mod, name) : nothing

function announce_dispatched_writes(site::BoxedSite, tape::Tape, operands::Operands)
    length(operands) <= LONGEST_SPECIALISED_TUPLE || return nothing
    writes = cached_for_world(alias_writes, task_table(alias_writes), Compat.typesof(operands.values...))::AliasWrites
    return announce_writes(site, tape, collect(Any, operands.lanes[1]), writes)
end

"Looks for a key of `wanted` in a value. It gives up, and says that there is one, when it has no visits `left`."
mutable struct FindAny <: Visitor
    const wanted::IdDict
    left::Int
end

scope(::FindAny) = Scope(; storage = true, lenient = true)

Base.@nospecializeinfer function visit(search::FindAny, @nospecialize(x), @nospecialize(dx))
    is_long = x isa GenericMemory && outline(x).slots[1].links_floats && Compat.memory_length(x) > search.left
    search.left = is_long || ismutable(x) && haskey(search.wanted, x)::Bool ? 0 : search.left - 1
    return search.left > 0
end

function may_hold_any(shared::Shared, wanted::IdDict, values::Vector{Any})::Bool
    search = FindAny(wanted, 256)
    @lock shared.lock foreach(value -> walk_object(search, value), values)
    return search.left <= 0
end

"The functions of boxed calls that the front end has put in the place of other statements."
const STAND_INS = Any[read_global, write_global!, update_global!, call_observed, call_watched, call_inactive]

"The operands of a boxed call that the searches can find in its caller, or `nothing` for any other."
function dispatched_operands(site::BoxedSite, all::Core.SimpleVector)::Union{Nothing, Operands}
    (; callee, root) = site
    root !== nothing && (callee === nothing || is_among(callee, DISPATCHING_BUILTINS)) || return nothing
    operands = Operands(all, operand_count(site, all), callee)
    return is_among(operands[1], STAND_INS) || length(operands) > LONGEST_SPECIALISED_TUPLE ? nothing : operands
end

"`search(root, types, line, more...)` for a call at `site`. The type `Key` must stand for `more`."
function cached_after(@nospecialize(search), site::BoxedSite, operands::Operands, @nospecialize(Key), more...)
    (; root, frames), call = site, Compat.typesof(operands.values...)
    line = isempty(frames) ? 0 : something(tryparse(Int, last(rsplit(frames[1], ':'; limit = 2))), 0)
    key = Tuple{root, call, Val{line}, Key}
    return cached_for_world(_ -> search(root, call.parameters, line, more...), task_table(search), key)
end

"Comes after a boxed call that gave `result`. Before it there were `known` second names, and `stored` in holders."
function announce_later_writes(
    site::BoxedSite,
    tape::Tape,
    all::Core.SimpleVector,
    result::Core.SimpleVector,
    known::Int,
    stored::Int,
)
    operands = @something dispatched_operands(site, all) return nothing
    shadows, fields = push!(collect(Any, operands.lanes[1]), result[2]), fields_stored_since(tape.shared, stored)
    is_recording(tape) ||
        length(tape.shared.second_names) > known ||
        !isempty(fields) ||
        may_hold_any(tape.shared, tape.shared.second_names, shadows) ||
        return nothing
    Key = Tuple{Any[Tuple{field.type, Val{field.name}} for field in fields]...}
    writes = cached_after(alias_writes_after, site, operands, Key, fields)::AliasWrites
    announce_writes(site, tape, shadows, writes)
    return mark_stored_names!(site, tape, writes.held_paths)
end
