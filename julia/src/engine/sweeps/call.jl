# Builds the body of `run_sweeps`: the `llvmcall` of a derivative, with the checks and the handling of the tape around
# it. The expressions refer by name to the parameters of `run_sweeps`, and to `context`, which is the tape in use.

const ENTRY = "enzymers_entry"

"What a second sweep returns: the arguments' shadows after a reverse sweep, and the result's after a push sweep."
struct Finished{T}
    shadows::T
end

"""
Expressions for the arguments of the `llvmcall`, and their types: the object table, the tape, each argument followed by
its shadows, and then the seeds and `in_reverse` where the mode has them.
"""
function entry_arguments(order::Order, compiled::Compiled)
    values, types = Any[compiled.objects, :context], Any[Any, Any]
    for (position, i) in enumerate(passed(order))
        cell, T = order.cells[i], order.cells[i].parameters[1]
        push!(values, Expr(:new, cell, :(getfield(primals, $i))))
        for lane in 1:(compiled.shadowed[position] ? order.width : 0)
            shadow = if order.active[i]
                :(getfield(getfield(shadows, $i), $lane))
            elseif order.mode === :split_forward
                :(recorded_shadow(context, getfield(primals, $i), $lane, in_reverse)::$T)
            else
                :(constant_shadow(context, getfield(primals, $i), $lane)::$T)
            end
            push!(values, Expr(:new, cell, shadow))
        end
        append!(types, fill(cell, length(values) - length(types)))
    end
    if order.mode === :split
        push!(values, :(seeds.value), :in_reverse)
        push!(types, Any, Bool)
    elseif order.mode === :split_forward
        push!(values, :in_reverse)
        push!(types, Bool)
    elseif order.mode === :reverse && order.want && compiled.returns
        append!(values, Any[:(getfield(seeds, $lane)) for lane in 1:(order.width)])
        append!(types, fill(order.outcome, order.width))
    end
    return values, types
end

"Whether a pointer to an object with floats could be stored in a `T`."
takes_pointers(@nospecialize(T)) = has_mutable_floats(T) && !(T <: Array && is_flat(eltype(T)))

"Whether the caller could get hold of a temporary shadow, through the result or an argument. It cannot be reused then."
function may_expose_shadows(order::Order)
    order.want && order.outcome !== Outcome{Any} && has_mutable_floats(order.outcome) && return true
    return !isempty(pointer_takers(order))
end

"Where the result's type is not inferred, this code decides the same after the call, and gives up the spares if so."
const KEEP_SPARES = :(isbits(getfield(getfield(returned, 1), 1)) || (context.spares_used = 0))

"The positions of the arguments in whose shadows a pointer could be stored."
function pointer_takers(order::Order)::Vector{Int}
    return findall(i -> order.active[i] && takes_pointers(order.cells[i].parameters[1]), eachindex(order.cells))
end

"Wraps `call` so that it completes the deferred shadows which the caller can reach."
function with_completion(order::Order, call::Expr)
    exposed = Any[:(getfield(primals, $i)) for i in pointer_takers(order)]
    order.want && has_mutable_floats(order.outcome) && push!(exposed, :(getfield(getfield(returned, 1), 1)))
    isempty(exposed) && return call
    return quote
        let returned = $call
            !in_reverse && context.shared.deferred.is_used && complete_for_user!(context, Core.svec($(exposed...)))
            returned
        end
    end
end

"""
Code that unpacks what the `llvmcall` returned into the result, its shadows and the arguments' shadows. The result and
its shadows stay in their `Outcome`s, since a tuple would copy them out of their boxes.
"""
function result_code(order::Order)
    position = 0
    next() = :(getfield(returned, $(position += 1)))
    lanes() = Expr(:tuple, Any[:(getfield($(next()), 1)) for _ in 1:(order.width)]...)
    y = next()
    dys = order.want && order.mode !== :reverse ? Expr(:tuple, Any[next() for _ in 1:(order.width)]...) : nothing
    order.mode in (:forward, :error) && return :($y, $dys)
    order.mode === :split_forward && return :(in_reverse ? Finished($dys) : ($y, nothing))
    is_returned(i::Int) = order.active[i] && sizeof(order.cells[i]) > 0
    updated = Expr(:tuple, Any[is_returned(i) ? lanes() : :(getfield(shadows, $i)) for i in eachindex(order.cells)]...)
    order.mode === :reverse && return :($(order.drops_result ? nothing : y), $updated)
    # One method serves both sweeps, and each leaves the other's results undefined.
    return :(in_reverse ? Finished($updated) : ($y, $dys))
end

"The body of `run_sweeps`. `Given` is the type of its `tape`."
function sweep_code(order::Order, compiled::Compiled, Given::Type)
    has_tape = Given === Tape
    values, types = entry_arguments(order, compiled)
    positions = passed(order)
    # A promoted argument is a constant that needs temporary shadows, which a tape must hold.
    is_promoted(position::Int) = compiled.shadowed[position] &&
        !order.active[positions[position]] &&
        has_mutable_floats(order.cells[positions[position]])
    check_before, check_after = overlap_checks(order, compiled, has_tape)
    owns_tape = !has_tape && (compiled.uses_tape || check_after !== nothing || any(is_promoted, eachindex(positions)))
    call = Expr(
        :call,
        Core.Intrinsics.llvmcall,
        (Vector{UInt8}(compiled.code), ENTRY),
        compiled.returned,
        Core.apply_type(Tuple, types...),
        values...,
    )
    if any(is_typed_rule, compiled.objects)
        call = quote
            try
                $call
            catch failure
                rethrow(with_typed_caller(context, failure))
            end
        end
    end
    if any(object -> object === take_lock || object === try_lock, compiled.objects)
        call = quote
            held_before = length(held_locks())
            try
                $call
            catch failure
                release_locks(failure, held_before)
                rethrow()
            end
        end
    end
    restored = Any[
        :(getfield(shadows, $i))
        for i in positions[compiled.restructured[eachindex(positions)]]
        if order.active[i] && order.mode === :reverse
    ]
    is_outermost = order.caller === :user
    defers = is_outermost && compiled.defers_shadows && (owns_tape || has_tape)
    defers && compiled.returns && (call = with_completion(order, call))
    return quote
        $(Expr(:meta, :noinline))
        context = $(owns_tape ? :(acquire_tape($(!may_expose_shadows(order)))) : :tape)
        $(owns_tape && Given === Relay ? :(enter_launch!(context, tape)) : nothing)
        $(defers ? :(in_reverse || (context.shared.deferred.is_allowed = true)) : nothing)
        $(order.mode === :split && !isempty(compiled.changeable) ? :(notice($(compiled.changeable))) : nothing)
        $check_before
        structure = $(isempty(restored) ? () : :(save_structure($(Expr(:tuple, restored...)))))
        returned = $(with_borrowed_tables(order, compiled, call))
        $(owns_tape ? :(end_reverse_sweep!(context)) : nothing)
        restore_structure!(structure)
        $check_after
        $(is_outermost && (owns_tape || has_tape) ? :(check_constants(context)) : nothing)
        result = $(compiled.returns ? result_code(order) : :(error("unreachable")))
        $(unknown_check(order, compiled))
        $(owns_tape && Given === Relay ? :(leave_launch!(context, tape, shadows)) : nothing)
        $(owns_tape && order.want && order.outcome === Outcome{Any} && compiled.returns ? KEEP_SPARES : nothing)
        $(owns_tape ? :(release_tape(context)) : nothing)
        return result
    end
end

function check_constants(tape::Tape)
    isempty(tape.shared.returned_constants) || call_rarely(check_returned_constants, tape)
    return check_wrapped_constants(tape)
end

is_typed_rule(@nospecialize(object)) = object isa TypedSite && object.boxed.has_rule

"Whether the derivative hands any call to the engine. A typed call of a rule may turn into a boxed one."
function has_boxed_calls(compiled::Compiled)
    return any(object -> object isa Union{BoxedSite, RecordedSite} || is_typed_rule(object), compiled.objects)
end

"Code that throws if a derivative for the caller has a mark of `inactive/unknown_derivatives.jl`."
function unknown_check(order::Order, compiled::Compiled)
    (; caller, mode) = order
    may_mark = has_boxed_calls(compiled) || any(marks_poles, compiled.objects)
    (caller === :user || caller isa Tuple) && may_mark || return nothing
    wanted = findall(i -> order.active[i] && (caller === :user || !caller[i]), eachindex(order.active))
    check = :(check_known(context, $(QuoteNode(mode)), in_reverse, result, shadows, $wanted))
    return :(isempty(context.shared.unknown) || $check)
end

"""
Wraps `call` so that, while it runs, the collections in the user's shadows borrow the tables of their primals, such as
the keys of a `Dict`. `shadows/tables.jl` says why.
"""
function with_borrowed_tables(order::Order, compiled::Compiled, call::Expr)
    order.caller === :user || return call
    for (position, i) in enumerate(passed(order))
        order.active[i] && may_have_tables(order.cells[i]) || continue
        x, lanes = :(getfield(primals, $i)), :(getfield(shadows, $i))
        # A record sweep has no shadows, so in split forward mode only the push sweep borrows.
        may_change = compiled.restructured[position] && order.mode !== :split_forward
        follows_value = may_change && order.mode !== :reverse
        is_running = order.mode === :split_forward ? :in_reverse : :(!in_reverse)
        call = quote
            let borrowed = borrow_tables!($x, $is_running ? $lanes : (), $may_change)
                returned = try
                    $call
                finally
                    return_tables!(borrowed)
                end
                $follows_value && $is_running && update_tables!($x, $lanes)
                returned
            end
        end
    end
    return call
end
