# Checks for aliasing between an active argument and another argument, the function or a global. A derivative treats the
# two as distinct unless their shadows alias too, which is right only if nothing writes to the shared memory. Where the
# core knows of a write, the aliasing is refused before the call. Otherwise the memory is *watched*: it is copied before
# the call and compared afterwards. `shared_stores.jl` finds a write that is undone before then.
#
# An open-world derivative cannot know all its constants beforehand, and a data set among them may be too large to search
# on each call. `constant_search.jl` searches those as the call comes to them.

"An argument or a constant object that may share memory. `value` and `shadows` are expressions for generated code."
struct Party
    value::Any
    # `nothing` for a constant.
    shadows::Any
    is_written::Bool
    is_resized::Bool
    is_active_array::Bool
    # Whether it is a constant that is one array of floats.
    is_whole::Bool
    # Whether it is a global variable, or a constant global that the core knows of no write to.
    is_bystander::Bool
    # Whether it is a constant argument of an inner derivative. It has the shadows that a global of that memory has.
    is_inner_constant::Bool
end

is_float_array(@nospecialize(T)) = T <: Array && is_flat(eltype(T))

is_active_array(order::Order, i::Int) = order.active[i] && order.cells[i].parameters[1] <: Array

"The arguments and globals of a call that hold mutable floats, and so must be checked against each other."
function parties(order::Order, compiled::Compiled)::Vector{Party}
    (; written, restructured, objects), positions = compiled, passed(order)
    found = Party[]
    for (k, i) in enumerate(positions)
        has_mutable_floats(order.cells[i]) || continue
        shadows = order.active[i] ? :(getfield(shadows, $i)) : nothing
        # With a boxed call, the core reports every argument as restructured, which says nothing.
        is_resized = restructured[k] && !has_boxed_calls(compiled)
        value, is_whole = :(getfield(primals, $i)), !order.active[i] && is_float_array(order.cells[i].parameters[1])
        is_array, is_inner_constant = is_active_array(order, i), order.caller isa Tuple && order.caller[i]
        push!(found, Party(value, shadows, written[k], is_resized, is_array, is_whole, false, is_inner_constant))
    end
    # Globals are checked only where a derivative starts. A callee's arguments may be globals, along with their temporary
    # shadows.
    order.caller === :user || order.caller isa Tuple || return found
    for k in (length(positions) + 1):length(written)
        object = objects[k - length(positions)]
        is_written = written[k] || restructured[k]
        is_data = !(object isa Core.SimpleVector) && any(constant -> constant === object, compiled.changeable)
        (is_written || is_data) && has_mutable_floats(typeof(object)) || continue
        push!(found, Party(QuoteNode(object), nothing, is_written, restructured[k], false, false, !is_written, false))
    end
    for variable in compiled.variables
        value = :(value_or_nothing($(QuoteNode(variable))))
        push!(found, Party(value, nothing, true, false, false, false, true, false))
    end
    return found
end

"Whether a user's derivative may come to constants that it does not list, or to only a few elements of one that it does."
function is_open_world(order::Order, compiled::Compiled)::Bool
    order.caller === :user || return false
    # These modes defer no shadows.
    (order.mode === :split_forward || is_nested(order.config)) || return compiled.defers_shadows
    is_dispatch(@nospecialize(site)) = site isa BoxedSite && (site.callee === nothing || site.callee isa Core.Builtin)
    return any(object -> is_dispatch(object isa RecordedSite ? object.site : object), compiled.objects)
end

writes_active(all::Vector{Party}) = any(party -> party.shadows !== nothing && party.is_written, all)

"""
Code for a pair that seldom matters, where `check` compares the active `x` with the `constant`. A function that allocates
nothing must not start to for this. A data set is searched only for a user's call that `writes` an active argument.
"""
function unlikely_check(compiled::Compiled, writes::Bool, @nospecialize(x), @nospecialize(constant), check::Expr)::Expr
    writes && return :(is_unrolled($x, $constant) ? $check : list_constant!(search.constants, $constant))
    return :(
        $(compiled.has_unseen_writes ? :(!has_many_parts($constant)) : :(is_quick_to_compare($x, $constant))) && $check
    )
end

"The checks of each pair of parties, and whether any of them watches memory."
function pair_checks(order::Order, compiled::Compiled, all::Vector{Party})::Tuple{Expr, Bool}
    checks, watches, is_open = Expr(:block), false, is_open_world(order, compiled)
    for (i, a) in enumerate(all), b in all[(i + 1):end]
        a.is_inner_constant && b.shadows === nothing && continue
        active = count(party -> party.shadows !== nothing, (a, b))
        is_written = a.is_written || b.is_written
        is_likely = !b.is_bystander && (is_written || has_boxed_calls(compiled))
        active > 0 && is_likely || active == 1 && (is_written || compiled.has_unseen_writes) || continue
        # Aliasing with a constant is only watched, even if the constant is written. A constant often just holds the
        # argument, as a closure holds a problem's parameters, and the writes go to its other parts. An array of floats
        # has no other parts.
        is_unsafe = (a.is_resized || b.is_resized) && !(a.is_active_array || b.is_active_array)
        is_refused = is_written && (active == 2 || is_unsafe && is_likely) ||
            any(party -> party.is_written && party.is_whole, (a, b))
        is_open && active == 1 && !is_refused && continue
        # A record sweep does not know the shadows that will be pushed.
        operands = active == 2 && order.mode !== :split_forward ?
            Any[a.value, a.shadows, b.value, b.shadows] :
            Any[a.value, b.value]
        check = Expr(:call, each_hidden_alias, is_refused ? refuse_overlap : :watched, operands...)
        x, constant = a.shadows === nothing ? (b.value, a.value) : (a.value, b.value)
        is_likely ||
            (check = unlikely_check(compiled, order.caller === :user && writes_active(all), x, constant, check))
        push!(checks.args, b.is_bystander ? :(isbits($constant) || $check) : check)
        watches |= !is_refused
    end
    return checks, watches
end

"Code that starts the search of `constant_search.jl`. In a closed world that has only what `unlikely_check` has left."
function search_start(all::Vector{Party}, is_open::Bool, is_sealed::Bool, dispatches::Bool)::Expr
    code = Expr(:block)
    for (; value, shadows) in all
        shadows === nothing || push!(code.args, :(index_parts!(search.arguments, $value)))
        shadows === nothing && is_open && push!(code.args, :(list_constant!(search.constants, $value)))
    end
    push!(code.args, :(start_search!(context, watched, $(is_open && dispatches || is_sealed))))
    return is_open || is_sealed ? code : :(isempty(search.constants) || $code)
end

"""
Two expressions, to run before and after the derivative, which refuse writes to aliased memory. Either may be `nothing`.
"""
function overlap_checks(order::Order, compiled::Compiled, has_tape::Bool)
    order.caller === :rule && return nothing, nothing
    all, is_user, is_open = parties(order, compiled), order.caller === :user, is_open_world(order, compiled)
    checks, watches = pair_checks(order, compiled, all)
    constants = has_tape && !is_user ? searched_constants(compiled) : Any[]
    isempty(constants) || pushfirst!(checks.args, :(meet_constants(context, $constants)))
    # A closed world makes its calls by run-time dispatch without the engine. But if it writes no active argument
    # itself, any change to one has come through a constant.
    is_sealed = is_user && !is_open && compiled.has_unseen_writes && !has_boxed_calls(compiled) && !writes_active(all)
    is_searched = (is_open || is_sealed) && any(party -> party.shadows !== nothing, all)
    watches || is_searched || return :(in_reverse || $checks), nothing
    if is_user
        pushfirst!(checks.args, :(search = reset!(context.shared.search)))
        push!(checks.args, search_start(all, is_open, is_sealed, has_boxed_calls(compiled)))
        compiled.returns && push!(checks.args, switch_to_store_checks(order, compiled, has_tape))
    end
    for i in filter(i -> is_active_array(order, i), passed(order))
        push!(checks.args, :(primals = Base.setindex(primals, own_header(watched, primals[$i]), $i)))
    end
    second = is_user && compiled.returns ? follow_store_checks(order) : nothing
    before = :(watched = Watched(context.shared_parts); in_reverse ? $second : $checks)
    is_user || return before, :(check_unchanged(watched))
    after = quote
        in_reverse || end_search!(context, watched, $is_sealed, primals)
        check_unchanged(watched)
        context.shared.search.written === nothing || refuse_overlap(context.shared.search.written)
    end
    return before, after
end
