# Runs the derivative of a callee that is found by run-time dispatch. The call is wrapped in an `Apply`, a function of
# a tuple of `Box`es, whose derivative is compiled for the types that the boxes hold.

"As the function of an `Apply`: makes a `T` from its fields, as `new` does in a constructor."
struct Construct{T} end

"""
Calls its first box on the others, which have the types in `Signature`. They are unboxed inside
the code that is differentiated, so adjoints reach the shadow boxes by the usual rule for loads.
"""
struct Apply{Signature <: Tuple} end

@generated function (::Apply{Signature})(boxes::Tuple) where {Signature}
    arguments = Any[]
    for (i, T) in enumerate(Signature.parameters)
        known = T <: Known ? QuoteNode(T.parameters[1]) : nothing
        push!(arguments, something(known, :(getfield(getfield(boxes, $i), 1)::$T)))
    end
    F = Signature.parameters[1]
    return F <: Construct ? Expr(:new, F.parameters[1], arguments[2:end]...) : Expr(:call, arguments...)
end

"The `Apply` for these operands. `is_known(i, value)` says whether to compile for an operand's value, or only its type."
function specialised(is_known::F, operands::Operands) where {F}
    types = Any[]
    for (i, value) in enumerate(operands.values)
        push!(types, is_known(i, value) ? Known{value} : Core.Typeof(value))
    end
    return (Apply{Core.apply_type(Tuple, types...)}::DataType).instance
end

"""
An `entry` of a `CachedCall`, which runs the `Job` `J` on a site's `N` operands. `A` is an `Apply` or a `Body`.

It is also the pullback of each of its calls, which so allocate none. A reverse sweep needs nothing but the tape, since
the operands and the result are all boxes, and it tapes those that it uses.
"""
mutable struct ApplyEntry{J <: Job, A, N}
    # The world age of the first sweeps.
    const world::UInt

    function ApplyEntry(site::BoxedSite, tape::Tape, @nospecialize(A::DataType))
        kind = caller_kind(site, tape)
        mode, caller = kind === :record ? (:split_forward, :derivative) : (site.mode, kind)
        J = Job{mode, typeof(site.config), Any, true, caller, site.is_guarded}
        return new{J, A, fieldcount(A.parameters[end])}(Compat.tls_world_age())
    end
end

function (entry::ApplyEntry{J, A, N})(site::BoxedSite, tape::Tape, all::Core.SimpleVector) where {Mode, W, J <:
    Job{Mode, <:Config{W}}, A, N}
    values, lanes = split_lanes(all, Val(N), Val(W))
    late = length(tape.shared.search.late)
    sweep, y, dys = first_sweep(J(), tape, (A(), values), (nothing, lanes))
    length(tape.shared.search.late) == late || call_rarely(check_finished_callee, site, tape, all)
    Mode === :split && push!(tape.pullbacks, entry)
    result = Mode === :split_forward ?
        record_push!(tape, sweep, Operands(site, all), y.value) :
        contents_of((y, dys...))
    return site.is_guarded ? throw_if_thrown(site, tape, result) : result
end

function (entry::ApplyEntry{J, A, N})(tape::Tape) where {W, J <: Job{:split, <:Config{W}}, A, N}
    blank = repeated(Val(N), Box)
    sweep = Sweep(J(), (A(), blank), (nothing, ntuple(_ -> blank, Val(W))), nothing, entry.world)
    second_sweep(sweep, tape, sweep.shadows, Box(repeated(Val(W), Outcome{Any})))
    return nothing
end

"A constant tuple of `N` holders of `nothing`."
@generated repeated(::Val{N}, ::Type{Holder}) where {N, Holder} = Core.tuple(Any[Holder(nothing) for _ in 1:N]...)

@generated function split_lanes(all::Core.SimpleVector, ::Val{N}, ::Val{W}) where {N, W}
    lanes = Any[Expr(:tuple, Any[:(Box(box_at(all, $(lane * N + i)))) for i in 1:N]...) for lane in 0:W]
    return Expr(:block, Expr(:meta, :inline), Expr(:tuple, lanes[1], Expr(:tuple, lanes[2:end]...)))
end

"Compiles the derivative of `apply`, or finds it in Julia's cache, and runs it."
function compiled_call(site::BoxedSite, tape::Tape, @nospecialize(apply), operands::Operands)::Core.SimpleVector
    return ApplyEntry(site, tape, typeof(apply))(site, tape, flattened(operands))
end

"Like `compiled_call`, for the method that dispatch chooses. The site caches the choice."
function method_call(site::BoxedSite, tape::Tape, operands::Operands)::Core.SimpleVector
    all = flattened(operands)
    return call_through_cache(site, tape, all) do signature
        # A call without a method throws. Let it do so here, since its derivative would be this boxed call again.
        lacks_code(operands.values) && run_primal(operands)
        native = any(value_holds_floats, operands.values) ? nothing : native_instance(signature, Compat.tls_world_age())
        return @something(
            native,
            entry_for_any_length(site, tape, signature),
            ApplyEntry(site, tape, typeof(specialised((i, _) -> is_field_name(all, i), operands))),
        )
    end
end

"Records a step that runs the push sweep of an `Apply`. `y` is the result of its record sweep."
Base.@nospecializeinfer function record_push!(
    tape::Tape,
    @nospecialize(sweep::Sweep),
    operands::Operands,
    @nospecialize(y),
)
    return record_step!(tape, operands, y) do reader, pushed
        lanes = Tuple(Any[Tuple(Box[Box(lane[i]) for i in eachindex(lane)]) for lane in pushed.lanes])
        dys = second_sweep(sweep, reader, (nothing, lanes), Box(nothing))
        return contents_of((Box(nothing), dys...))
    end
end
