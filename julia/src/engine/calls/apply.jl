# Runs the derivative of a callee that is found by run-time dispatch. The call is wrapped in an `Apply`, a function of
# one `BoxList`, whose derivative is compiled for the types that the boxes hold.

"In the signature of an `Apply`: the argument is this value."
struct Known{value} end

"As the function of an `Apply`: makes a `T` from its fields, as `new` does in a constructor."
struct Construct{T} end

"""
Calls its first box on the others, which have the types in `Signature`. They are unboxed inside
the code that is differentiated, so adjoints reach the shadow boxes by the usual rule for loads.
"""
struct Apply{Signature <: Tuple} end

@generated function (::Apply{Signature})(boxes::BoxList) where {Signature}
    arguments = Any[]
    for (i, T) in enumerate(Signature.parameters)
        known = T <: Known ? QuoteNode(T.parameters[1]) : nothing
        push!(arguments, something(known, :((@inbounds boxes[$i])::$T)))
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

"An `entry` of a `CachedCall`, which runs the `Job` `J` of the `Apply` `A` on a site's operands."
struct ApplyEntry{J <: Job, A <: Apply} end

function ApplyEntry(site::BoxedSite, tape::Tape, @nospecialize(A::DataType))
    kind = caller_kind(site, tape)
    mode, caller = kind === :record ? (:split_forward, :derivative) : (site.mode, kind)
    return (ApplyEntry{Job{mode, typeof(site.config), Any, true, caller, site.is_guarded}, A}::DataType).instance
end

function (::ApplyEntry{J, Apply{Signature}})(site::BoxedSite, tape::Tape, all::Core.SimpleVector) where {Mode, W, J <:
    Job{Mode, <:Config{W}}, Signature}
    values, lanes = split_lanes(all, Val(fieldcount(Signature)), Val(W))
    sweep, y, dys = first_sweep(J(), tape, (Apply{Signature}(), values), (nothing, lanes))
    Mode === :split && push!(tape.pullbacks, sweep)
    result = Mode === :split_forward ?
        record_push!(tape, sweep, Operands(values, BoxList[lanes...]), y.value) :
        contents_of((y, dys...))
    return site.is_guarded ? throw_if_thrown(site, tape, result) : result
end

@noinline function split_lanes(all::Core.SimpleVector, ::Val{N}, ::Val{W}) where {N, W}
    return box_slice(all, 0, N), ntuple(lane -> box_slice(all, lane * N, N), Val(W))
end

"Compiles the derivative of `apply`, or finds it in Julia's cache, and runs it."
function compiled_call(site::BoxedSite, tape::Tape, @nospecialize(apply), operands::Operands)::Core.SimpleVector
    return ApplyEntry(site, tape, typeof(apply))(site, tape, flattened(operands))
end

"Like `compiled_call`, for the method that dispatch chooses. The site caches the choice."
function method_call(site::BoxedSite, tape::Tape, operands::Operands)::Core.SimpleVector
    return call_through_cache(site, tape, flattened(operands)) do signature
        # A call without a method throws. Let it do so here, since its derivative would be this boxed call again.
        lacks_code(operands.values) && run_primal(operands)
        native = any(value_holds_floats, operands.values) ? nothing : native_instance(signature, Compat.tls_world_age())
        return @something native ApplyEntry(site, tape, Apply{signature})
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
        dys = second_sweep(sweep, reader, (nothing, Tuple(pushed.lanes)), Box(nothing))
        return contents_of((Box(nothing), dys...))
    end
end
