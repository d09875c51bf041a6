# Hands a call over to the version of its derivative that checks each store (`frontend/shared_stores.jl`). That is done
# only if the call has `Watched` memory, and a search of its code finds that this very memory may be written.
#
# It is too late for that if the code is already running when the memory is found (`constant_search.jl`), or when run-time
# dispatch hands it over. The call is then refused if the search finds such a write.

"In `Tape.pullbacks`: the first sweep was that version's, and so must the second be."
struct StoresChecked end

const WatchedObjects = IdDict{Any, Pair{Any, Any}}

function watch_objects!(watched::WatchedObjects, saved::Pair{Any, Any})
    return foreach(object -> watched[object] = saved, keys(track!(TrackedObjects(), Any[saved.first], false)))
end

"A `watched` part that a write along one of the `paths` may go to, or `nothing`. They start at globals, or in `call`."
function endangered_part(shared::Shared, watched::WatchedObjects, call::AbstractVector{Any}, paths::Vector{Tuple})
    start_of(position::Int) = call[position]
    start_of(constant::QuoteNode) = constant.value
    start_of(variable::GlobalRef) = value_or_nothing(variable)
    written = IdSet{Any}()
    @lock shared.lock begin
        foreach(path -> add_written!(written, watched, start_of(first(path)), Base.tail(path)), paths)
        for object in written
            haskey(watched, object) && return watched[object].first
        end
    end
    return nothing
end

"The watched objects for which the code around `site` may have no checks."
unchecked_objects(site::BoxedSite, shared::Shared) = checks_stores(site.config) ? shared.search.late : shared.watched

cached_written_paths(signature::DataType)::Vector{Tuple} = cached_for_world(
    written_paths,
    task_table(written_paths),
    signature,
)

"""
Whether the root's own code needs checks. If not, each call that it dispatches decides that for itself. But only an
`is_open` derivative hands those calls to the engine.
"""
Base.@nospecializeinfer function needs_store_checks(tape::Tape, watched::Watched, is_open::Bool, @nospecialize(call))
    foreach(saved -> watch_objects!(tape.shared.watched, saved), watched.parts[(watched.outer + 1):end])
    search = is_open ? written_paths : endangered_paths
    paths = cached_for_world(search, task_table(search), Compat.typesof(call...))::Vector{Tuple}
    endangered_part(tape.shared, tape.shared.watched, collect(Any, call), paths) === nothing && return false
    empty!(tape.shared.watched)
    return true
end

"`method_call` in a call that has watched memory."
function call_beside_watched(site::BoxedSite, tape::Tape, operands::Operands)::Core.SimpleVector
    (; config, width, mode, is_guarded, frames), (; values), (; shared) = site, operands, tape
    watched = unchecked_objects(site, shared)
    !isempty(watched) && length(values) <= LONGEST_SPECIALISED_TUPLE || return method_call(site, tape, operands)
    paths = cached_written_paths(Compat.typesof(values...))
    cached = isempty(paths) ? find_cached_call(site, tape, flattened(operands)) : nothing
    cached === nothing || @atomic :monotonic cached.is_callee_safe = true
    is_safe = isempty(paths) || endangered_part(shared, watched, values, paths) === nothing
    is_safe && return method_call(site, tape, operands)
    checking = BoxedSite(checking_stores(config), width, mode, nothing, is_guarded, frames)
    parts = @lock shared.lock collect(IdSet{Pair{Any, Any}}(Base.values(watched)))
    return with_store_checks(() -> method_call(checking, tape, operands), parts)
end

"Has the root refuse the call if code without checks for these `watched` objects may write to one."
function forbid_writes!(shared::Shared, watched::WatchedObjects, call::AbstractVector{Any}, paths::Vector{Tuple})
    part = isempty(paths) ? nothing : endangered_part(shared, watched, call, paths)
    part === nothing || (shared.search.written = part)
    return nothing
end

"Comes after a `call` during which a late part was found."
function check_finished(shared::Shared, call::AbstractVector{Any})
    length(call) <= LONGEST_SPECIALISED_TUPLE || return nothing
    return forbid_writes!(shared, shared.search.late, call, cached_written_paths(Compat.typesof(call...)))
end

check_finished_root(tape::Tape, @nospecialize(call::Tuple)) = check_finished(tape.shared, collect(Any, call))

function check_finished_callee(site::BoxedSite, tape::Tape, all::Core.SimpleVector)
    return check_finished(tape.shared, box_slice(all, 0, operand_count(site, all)))
end

"Whether `check_later_writes` is known to find nothing."
@noinline function has_safe_caller(site::BoxedSite, tape::Tape, all::Core.SimpleVector, result::Core.SimpleVector)::Bool
    site.callee === nothing || return !is_among(site.callee, DISPATCHING_BUILTINS)
    is_plain(@nospecialize(x)) = isbits(x) || !value_holds_floats(x)
    is_plain(box_at(result, 1)) && Base.all(i -> is_plain(box_at(all, i)), 1:operand_count(site, all)) && return true
    cached = find_cached_call(site, tape, all)
    return cached !== nothing && @atomic :monotonic cached.is_caller_safe
end

"Comes after a boxed call that gave `result`, and so may have handed watched memory to its caller."
function check_later_writes(site::BoxedSite, tape::Tape, all::Core.SimpleVector, result::Core.SimpleVector)
    watched = unchecked_objects(site, tape.shared)
    operands = @something (isempty(watched) ? nothing : dispatched_operands(site, all)) return nothing
    call = push!(collect(Any, operands.values), result[1])
    may_hold_any(tape.shared, watched, call) || return nothing
    paths = cached_after(paths_written_after, site, operands, Nothing)::Vector{Tuple}
    # Where the search has lost its way from an operand or a global, the caller's own search has too, and it has checks.
    is_new(path::Tuple) = first(path) === length(call) || last(path) isa Some
    cached = site.callee === nothing && !any(is_new, paths) ? find_cached_call(site, tape, all) : nothing
    cached === nothing || @atomic :monotonic cached.is_caller_safe = true
    return forbid_writes!(tape.shared, watched, call, filter(is_new, paths))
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
