# Hands a call over to the version of its derivative that checks each store (`frontend/shared_stores.jl`). That is done
# only if the call has `Watched` memory, and a search of its code finds that this very memory may be written.

"In `Tape.pullbacks`: the first sweep was that version's, and so must the second be."
struct StoresChecked end

"Whether a write along one of the `paths`, from globals or from the operands in `call`, may go to watched memory."
function may_write_watched((; watched)::Shared, call::BoxList, paths::Vector{Tuple})::Bool
    start_of(position::Int) = call[position]
    start_of(constant::QuoteNode) = constant.value
    start_of(variable::GlobalRef) = value_or_nothing(variable)
    written = IdSet{Any}()
    foreach(path -> add_written!(written, watched, start_of(first(path)), Base.tail(path)), paths)
    return any(object -> haskey(watched, object), written)
end

"""
Whether the root's own code needs checks. If not, each call that it dispatches decides that for itself. But only an
`is_open` derivative hands those calls to the engine.
"""
Base.@nospecializeinfer function needs_store_checks(tape::Tape, watched::Watched, is_open::Bool, @nospecialize(call))
    for saved in watched.parts[(watched.outer + 1):end], object in keys(track!(TrackedObjects(), Any[saved[1]], false))
        tape.shared.watched[object] = saved
    end
    search = is_open ? written_paths : endangered_paths
    paths = cached_for_world(search, task_table(search), Compat.typesof(call...))::Vector{Tuple}
    may_write_watched(tape.shared, box_list(collect(Any, call)), paths) || return false
    empty!(tape.shared.watched)
    return true
end

"`method_call` from code without checks, in a call that has watched memory."
function call_beside_watched(site::BoxedSite, tape::Tape, operands::Operands)::Core.SimpleVector
    (; config, width, mode, is_guarded, frames), (; values) = site, operands
    !checks_stores(config) && length(values) <= LONGEST_SPECIALISED_TUPLE || return method_call(site, tape, operands)
    paths = cached_written_paths(Compat.typesof(values...))
    !isempty(paths) && may_write_watched(tape.shared, values, paths) || return method_call(site, tape, operands)
    checking = BoxedSite(checking_stores(config), width, mode, nothing, is_guarded, frames)
    parts = collect(IdSet{Pair{Any, Any}}(Base.values(tape.shared.watched)))
    return with_store_checks(() -> method_call(checking, tape, operands), parts)
end

function checking_job(::Job{Mode, C, R, Want, Caller, IsGuarded}) where {Mode, C, R, Want, Caller, IsGuarded}
    return Job{Mode, typeof(checking_stores(C())), R, Want, Caller, IsGuarded}()
end

"Runs the first sweep, or both, with checks. The other arguments are those of `run_sweeps`."
Base.@nospecializeinfer @noinline function run_checking_stores(
    watched::Watched,
    mode::Symbol,
    @nospecialize(job),
    tape::Union{Nothing, Tape},
    @nospecialize(rest...),
)
    parts = splice!(watched.parts, (watched.outer + 1):length(watched.parts))
    # A push sweep reads the tape from its start, and a reverse sweep from its end.
    mode === :split_forward && push!(tape.pullbacks, StoresChecked())
    result = with_store_checks(() -> run_sweeps(checking_job(attempted(job)), tape, rest..., false), parts)
    mode === :split && push!(tape.pullbacks, StoresChecked())
    return result
end

"Code for the type of what `run_sweeps` returns from a first sweep, or from a second. It must match `result_code`."
function sweep_result_type(order::Order, in_reverse::Bool)
    lanes = order.want ? NTuple{order.width, order.outcome} : Nothing
    in_reverse && return :(Finished{$(order.mode === :split ? :(typeof(shadows)) : lanes)})
    order.mode === :reverse && return :(Tuple{$(order.drops_result ? Nothing : order.outcome), typeof(shadows)})
    return Tuple{order.outcome, order.mode === :split_forward ? Nothing : lanes}
end

"Code that follows the search for shared memory, before a first sweep."
function switch_to_store_checks(order::Order, compiled::Compiled, has_tape::Bool)
    checks_stores(order.config) && return nothing
    return quote
        if length(watched.parts) > watched.outer &&
                call_rarely(needs_store_checks, context, watched, $(compiled.defers_shadows), primals)::Bool
            checked = call_rarely(
                run_checking_stores,
                watched,
                $(QuoteNode(order.mode)),
                job,
                tape,
                primals,
                shadows,
                seeds,
            )
            $(has_tape ? nothing : :(release_tape(context)))
            return checked::$(sweep_result_type(order, false))
        end
    end
end

"Code that comes before a second sweep."
function follow_store_checks(order::Order)
    order.mode in (:split, :split_forward) && !checks_stores(order.config) || return nothing
    return quote
        if !isempty(tape.pullbacks) && last(tape.pullbacks) === StoresChecked()
            pop!(tape.pullbacks)
            checked = call_rarely(run_sweeps, checking_job(attempted(job)), tape, primals, shadows, seeds, true)
            return checked::$(sweep_result_type(order, true))
        end
    end
end
