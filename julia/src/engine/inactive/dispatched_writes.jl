# Does at a call by run-time dispatch what the front end announces elsewhere (`aliases.jl`), once there is a second name.
#
# Before the call, that is for the callee's writes. Afterwards it is for the caller's, if the call may have handed it a
# second name. `frontend/dispatched_writes.jl` finds both.

"Marks what is written along `paths` from globals, and from the operands whose first `shadows` these are."
function announce_writes(site::BoxedSite, tape::Tape, shadows::Vector{Any}, paths::Vector{Tuple})
    isempty(paths) && return nothing
    start_of(position::Int) = shadows[position]
    start_of(constant::QuoteNode) = constant_result(site, tape, constant.value)[2]
    start_of(variable::GlobalRef) = load_place(site, tape, variable, value_or_nothing(variable))[2]
    return update_shadows(tape, Core.svec(Any[start_of(first(path)) for path in paths]...)) do tape, starts
        return mark_first_names!(site, tape, starts, Tuple[Base.tail(path) for path in paths])
    end
end

value_or_nothing((; mod, name)::GlobalRef) = isdefinedglobal(mod, name) ? getglobal(mod, name) : nothing

cached_written_paths(signature::DataType)::Vector{Tuple} = cached_for_world(
    written_paths,
    task_table(written_paths),
    signature,
)

function announce_dispatched_writes(site::BoxedSite, tape::Tape, operands::Operands)
    length(operands) <= LONGEST_SPECIALISED_TUPLE || return nothing
    paths = cached_written_paths(Compat.typesof(operands.values...))
    return announce_writes(site, tape, collect(Any, operands.lanes[1]), paths)
end

"Looks for a second name in a shadow. It gives up, and says that there is one, when it has no visits `left`."
mutable struct FindSecondName <: Visitor
    const names::IdDict{Any, Vector{Any}}
    left::Int
end

scope(::FindSecondName) = Scope(; storage = true, lenient = true)

Base.@nospecializeinfer function visit(search::FindSecondName, @nospecialize(x), @nospecialize(dx))
    search.left = ismutable(x) && haskey(search.names, x) ? 0 : search.left - 1
    return search.left > 0
end

function may_hold_second_name(shared::Shared, shadows::Vector{Any})::Bool
    search = FindSecondName(shared.second_names, 256)
    @lock shared.lock foreach(shadow -> walk_object(search, shadow), shadows)
    return search.left <= 0
end

"The functions of boxed calls that the front end has put in the place of other statements."
const STAND_INS = Any[read_global, write_global!, update_global!, call_observed, call_watched, call_inactive]

"Comes after a boxed call that gave `result`. Before it there were `known` second names."
function announce_later_writes(
    site::BoxedSite,
    tape::Tape,
    all::Core.SimpleVector,
    result::Core.SimpleVector,
    known::Int,
)
    (; callee, root, frames) = site
    root !== nothing && (callee === nothing || is_among(callee, DISPATCHING_BUILTINS)) || return nothing
    operands = Operands(all, operand_count(site, all), callee)
    (is_among(operands[1], STAND_INS) || length(operands) > LONGEST_SPECIALISED_TUPLE) && return nothing
    shadows = push!(collect(Any, operands.lanes[1]), result[2])
    is_recording(tape) ||
        length(tape.shared.second_names) > known ||
        may_hold_second_name(tape.shared, shadows) ||
        return nothing
    line = isempty(frames) ? 0 : something(tryparse(Int, last(rsplit(frames[1], ':'; limit = 2))), 0)
    call = Compat.typesof(operands.values...)
    search(_) = paths_written_after(root, call.parameters, line)
    paths = cached_for_world(search, task_table(paths_written_after), Tuple{root, call, Val{line}})::Vector{Tuple}
    return announce_writes(site, tape, shadows, paths)
end
