# Checks for aliasing between an active argument and another argument, the function or a global. A derivative treats the
# two as distinct unless their shadows alias too, which is right only if nothing writes to the shared memory. Where the
# core knows of a write, the aliasing is refused before the call. Otherwise the memory is *watched*: it is copied before
# the call and compared afterwards. `shared_stores.jl` finds a write that is undone before then.
#
# Searching a constant of many objects would cost as much as that constant on each call. In an open-world derivative it
# is not needed: all parts of the active argument are copied as *suspects*, and the search is made afterwards, only for
# one that has changed and that has a temporary shadow too.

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
        push!(found, Party(value, shadows, written[k], is_resized, is_active_array(order, i), is_whole, false))
    end
    # Globals are checked only for a user's call. A callee's arguments may be globals, along with their temporary
    # shadows.
    for k in (length(positions) + 1):(order.caller === :user ? length(written) : 0)
        object = objects[k - length(positions)]
        is_written = written[k] || restructured[k]
        is_data = !(object isa Core.SimpleVector) && any(constant -> constant === object, compiled.changeable)
        (is_written || is_data) && has_mutable_floats(typeof(object)) || continue
        push!(found, Party(QuoteNode(object), nothing, is_written, restructured[k], false, false, !is_written))
    end
    for variable in (order.caller === :user ? compiled.variables : GlobalRef[])
        push!(found, Party(:(value_or_nothing($(QuoteNode(variable)))), nothing, true, false, false, false, true))
    end
    return found
end

"""
Two expressions, to run before and after the derivative, which refuse writes to aliased memory. Either may be `nothing`.
"""
function overlap_checks(order::Order, compiled::Compiled, has_tape::Bool)
    order.caller === :rule && return nothing, nothing
    all, checks, watches = parties(order, compiled), Expr(:block), false
    for (i, a) in enumerate(all), b in all[(i + 1):end]
        active = count(party -> party.shadows !== nothing, (a, b))
        is_written = a.is_written || b.is_written
        # Other pairs seldom matter, and are compared only where that is cheap.
        is_likely = !b.is_bystander && (is_written || has_boxed_calls(compiled))
        active > 0 && is_likely || active == 1 && (is_written || compiled.has_unseen_writes) || continue
        # Aliasing with a constant is only watched, even if the constant is written. A constant often just holds the
        # argument, as a closure holds a problem's parameters, and the writes go to its other parts. An array of floats
        # has no other parts.
        is_unsafe = (a.is_resized || b.is_resized) && !(a.is_active_array || b.is_active_array)
        is_refused = is_written && (active == 2 || is_unsafe && is_likely) ||
            any(party -> party.is_written && party.is_whole, (a, b))
        # A record sweep does not know the shadows that will be pushed.
        operands = active == 2 && order.mode !== :split_forward ?
            Any[a.value, a.shadows, b.value, b.shadows] :
            Any[a.value, b.value]
        action = is_refused ? refuse_overlap : :watched
        check = Expr(:call, each_hidden_alias, action, operands...)
        x, constant = a.shadows === nothing ? (b.value, a.value) : (a.value, b.value)
        if !is_refused && active == 1 && compiled.defers_shadows && order.caller === :user
            check = :(has_many_parts($constant) ? (suspects = add_suspects(suspects, $x, $constant)) : $check)
        elseif !is_likely
            # A function that allocates nothing must not start to for this.
            is_quick = compiled.has_unseen_writes ?
                :(!has_many_parts($constant)) :
                :(is_quick_to_compare($x, $constant))
            check = :($is_quick && $check)
        end
        push!(checks.args, b.is_bystander ? :(isbits($constant) || $check) : check)
        watches |= !is_refused
    end
    watches || return :(in_reverse || $checks), nothing
    order.caller === :user && compiled.returns && push!(checks.args, switch_to_store_checks(order, compiled, has_tape))
    for i in filter(i -> is_active_array(order, i), passed(order))
        push!(checks.args, :(primals = Base.setindex(primals, own_header(watched, primals[$i]), $i)))
    end
    second = order.caller === :user && compiled.returns ? follow_store_checks(order) : nothing
    before = :(watched = Watched(context.shared_parts); suspects = nothing; in_reverse ? $second : $checks)
    return before, :(suspects === nothing || watch_aliases!(watched, context, suspects); check_unchanged(watched))
end

"A part of an active argument with a copy of it, and a constant that may hold that part too."
struct Suspect
    saved::Pair{Any, Any}
    constant::Any
end

Base.@nospecializeinfer @noinline function add_suspects(
    earlier::Union{Nothing, Vector{Suspect}},
    @nospecialize(x),
    @nospecialize(constant),
)
    suspects, holder = something(earlier, Suspect[]), Box(constant)
    walk_object(EachPart((part, _) -> push!(suspects, Suspect(with_copy(part), holder.value))), x)
    return suspects
end

"Adds to `watched` the suspects that have changed, and that the call has also reached as parts of their constants."
@noinline function watch_aliases!(watched::Watched, tape::Tape, suspects::Vector{Suspect})
    filter!(suspect -> !is_unchanged(suspect.saved...), suspects)
    isempty(suspects) && return nothing
    reached = Set{UInt}(key for constant in shadowed_constants(tape.shared) for key in memory_keys(constant))
    for (; saved, constant) in suspects
        any(in(reached), memory_keys(saved.first)) && overlaps(saved.first, constant) && push!(watched.parts, saved)
    end
    return nothing
end
