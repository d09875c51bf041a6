# Searches constants for the memory of the active arguments, as a call comes to them. The root's are searched before the
# call, a callee's on entry, and the value of a global variable when it is read. Each object is searched once, and so
# before the call could have stored an argument in it, which it does along with the right shadow.
#
# The search stops where shadows do: at a list whose shadow is deferred (`tape/deferred.jl`). It goes on with each element
# that the call loads, so it costs no more than those shadows.
#
# A part that is found once the call has started is *late*. The call is refused if that part has changed by then. A write
# that was undone before is harmless, since nothing has read the constant yet. `shared_stores.jl` deals with later writes.

scope(::ConstantSearch) = Scope(; storage = true)

is_flat_array(@nospecialize(x), shape::Outline) = x isa Array && !shape.slots[1].links_floats

# The rows of a data set are quicker to compare again than to remember.
Base.@nospecializeinfer function reach(
    search::ConstantSearch,
    state::Walk,
    @nospecialize(x),
    @nospecialize(dx),
    shape::Outline,
)
    is_flat_array(x, shape) && (visit(search, x, dx); return dx)
    return @invoke reach(search::Visitor, state::Walk, x::Any, dx::Any, shape::Outline)
end

Base.@nospecializeinfer function visit(search::ConstantSearch, @nospecialize(x), @nospecialize(dx))
    is_view = x isa SubArray && has_flat_elements(x)::Bool
    (is_view || ismutable(x) && !(x isa Core.SimpleVector)) || return true
    for position in find_part!(search.arguments, x)
        position in search.positions && continue
        search.is_probing ? search.has_hit = true : note_found!(search, position, x)
    end
    # A channel's contents may be read only under its lock.
    (is_view || x isa Channel || is_flat_array(x, outline(x))) && return false
    x isa GenericMemory && search.stops_at_lists && is_left_for_later(search, x) || return true
    search.is_probing || push!(search.lists, x)
    return false
end

has_flat_elements(view::SubArray) = is_flat(eltype(view))

"Whether the elements of this `Memory` are pending. If they may be, it gets its shadow now."
Base.@nospecializeinfer function is_left_for_later(search::ConstantSearch, @nospecialize(memory))::Bool
    tape = search.tape::Tape
    (; deferred), count = tape.shared, Compat.memory_length(memory)
    deferred.is_allowed && parts_of(memory) !== nothing || return false
    count >= SHORTEST_DEFERRED || length(search.seen) + length(search.probed) > MANY_SHADOWS || return false
    temporary_shadow(tape, memory, 1)
    return any(entry -> entry.memory === memory, Iterators.reverse(deferred.memories))
end

"Watches the argument's part at `position`, or no more of it than a view that the constant has as its `own` part."
Base.@nospecializeinfer function note_found!(search::ConstantSearch, position::Int, @nospecialize(own))
    part = search.arguments.parts[position]
    if own isa SubArray && !(part isa SubArray)
        in!(own, search.seen) && return nothing
        part = own
    else
        push!(search.positions, position)
    end
    push!(search.found, with_copy(part))
    search.is_running || return nothing
    has_changed(search.arguments, position) && (search.written = part)
    watch_objects!(search.late, last(search.found))
    return watch_objects!((search.tape::Tape).shared.watched, last(search.found))
end

Base.@nospecializeinfer function search_constant!(tape::Tape, @nospecialize(constant), stops_at_lists::Bool = true)
    search = tape.shared.search
    search.walk === nothing && (search.walk = Walk{ConstantSearch}(search, search.seen))
    search.tape, search.is_probing, search.stops_at_lists = tape, false, stops_at_lists
    run_walk(search.walk::Walk{ConstantSearch}, constant, constant, true)
    return nothing
end

"Searches the whole of each list that has been left for later. The lock must be held if there are tasks."
function search_lists!(tape::Tape)
    (; lists, seen) = tape.shared.search
    foreach(list -> delete!(seen, list), lists)
    foreach(list -> search_constant!(tape, list, false), lists)
    empty!(lists)
    return nothing
end

"Adds a constant of the root to a list. An immutable struct, such as a closure, is added by its fields, which saves its box."
@generated function list_constant!(list::Vector{Any}, x::T) where {T}
    has_mutable_floats(T) || return nothing
    is_whole = !isstructtype(T) ||
        ismutabletype(T) ||
        T <: Union{SubArray, GenericMemoryRef, Detached} ||
        may_be_partial(T)
    is_whole && return :(push!(list, x); nothing)
    return Expr(:block, Any[:(list_constant!(list, getfield(x, $i))) for i in 1:fieldcount(T)]...)
end

"""
Comes before the call, once the root has listed its constants and indexed its arguments. The search `goes_on` if the call
may come to other constants.
"""
function start_search!(tape::Tape, watched::Watched, goes_on::Bool)
    search = tape.shared.search
    isempty(search.arguments.parts) && return nothing
    foreach(constant -> search_constant!(tape, constant), search.constants)
    append!(watched.parts, search.found)
    empty!(search.found)
    search.is_running = goes_on || !isempty(search.lists)
    search.is_running && hash_parts!(search.arguments, !isempty(search.lists))
    return nothing
end

"Comes before the derivative of a callee that has these `constants`."
function meet_constants(tape::Tape, constants::Vector{Any})
    (; search, lock) = tape.shared
    search.is_running || return nothing
    @lock lock in!(constants, search.seen) || foreach(constant -> search_constant!(tape, constant), constants)
    return nothing
end

"Comes after the call has read `value` from a global variable that it has not assigned."
Base.@nospecializeinfer function meet_variable(tape::Tape, @nospecialize(value))
    (; search, lock) = tape.shared
    search.is_running && !isbits(value) && @lock lock search_constant!(tape, value)
    return nothing
end

"Comes before a pending `element` gets its shadow. Its list may be no constant but a second name, so it is probed first."
Base.@nospecializeinfer function meet_element(tape::Tape, @nospecialize(element))
    (; search, deferred, lock) = tape.shared
    search.is_running || return nothing
    @lock lock if !isempty(search.lists)
        search.tape, search.is_probing, search.stops_at_lists, search.has_hit = tape, true, true, false
        search.probe === nothing && (search.probe = Walk{ConstantSearch}(search, search.probed))
        run_walk(search.probe::Walk{ConstantSearch}, element, element, true)
        search.has_hit || return nothing
        empty!(search.probed)
        is_constant = all(entry -> entry.memory in search.lists, deferred.memories)
        is_constant ? search_constant!(tape, element) : search_lists!(tape)
    end
    return nothing
end

"""
Comes after the root's first sweep. Adds the late parts to `watched`, and notes whether the root may have written one. If
the call `is_sealed`, no array may have other floats than before.
"""
function end_search!(tape::Tape, watched::Watched, is_sealed::Bool, call::Tuple)
    (; search) = tape.shared
    for (position, part) in enumerate(search.arguments.parts)
        is_sealed && has_other_floats(search.arguments, position) && (search.written = part)
    end
    search.is_running = false
    isempty(search.late) || call_rarely(check_finished_root, tape, call)
    append!(watched.parts, search.found)
    empty!(search.found)
    return nothing
end

"The constants of a derivative that may hold an argument's memory."
function searched_constants(compiled::Compiled)::Vector{Any}
    is_data(@nospecialize(x)) = !(x isa Union{Core.SimpleVector, Core.Binding}) && has_mutable_floats(typeof(x))
    return filter!(is_data, collect(Any, compiled.changeable))
end
