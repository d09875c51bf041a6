# A call by run-time dispatch, as a function of boxes whose derivative is compiled for the types that they hold.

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

"`is_known(i, value)` says whether to compile for that operand's value, and not just its type."
function specialised(is_known::F, operands::Operands) where {F}
    types = Any[]
    for (i, value) in enumerate(operands.values)
        push!(types, is_known(i, value) ? Known{value} : Core.Typeof(value))
    end
    return (Apply{Core.apply_type(Tuple, types...)}::DataType).instance
end

function callee_job(site::BoxedSite, mode::Symbol, caller::Symbol)
    return (Job{mode, typeof(site.config), Any, true, caller, site.is_guarded}::DataType).instance
end

"Compiles the derivative of `apply`, or finds it in Julia's cache, and runs it."
function compiled_call(site::BoxedSite, tape::Tape, @nospecialize(apply), operands::Operands)::Core.SimpleVector
    job = if is_recording(tape)
        callee_job(site, :split_forward, :derivative)
    elseif tape.in_task && site.mode === :split
        callee_job(site, :split, :task)
    else
        @something (@atomic site.job) (@atomic site.job = callee_job(site, site.mode, :derivative))
    end
    result = apply_derivative(job, tape, apply, operands.values, operands.lanes)::Core.SimpleVector
    return site.is_guarded ? throw_if_thrown(site, tape, result) : result
end

function apply_derivative(
    job::Job{Mode, <:Config{W}},
    tape::Tape,
    apply::Apply,
    values::BoxList,
    lanes::Vector{BoxList},
) where {Mode, W}
    sweep, y, dys = first_sweep(job, tape, (apply, values), (nothing, ntuple(lane -> lanes[lane], Val(W))))
    Mode === :split_forward && return record_push!(tape, sweep, Operands(values, lanes), y.value)
    Mode === :split && push!(tape.pullbacks, sweep)
    return contents_of((y, dys...))
end

"Has each push sweep run the second sweep of an `Apply`, whose result was `y`."
function record_push!(tape::Tape, sweep::Sweep, operands::Operands, @nospecialize(y))
    return record_step!(tape, operands, y) do reader, pushed
        dys = second_sweep(sweep, reader, (nothing, Tuple(pushed.lanes)), Box(nothing))
        return contents_of((Box(nothing), dys...))
    end
end
