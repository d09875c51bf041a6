# Calls whose callee is known only at run time.
#
# All values are boxed, and each has a shadow box. In reverse mode the shadow of a boxed float or
# struct is an accumulator that is updated in place, so nothing here may unbox a shadow.

"A function and its arguments, or one lane of their shadows."
const BoxList = Memory{Any}

"A `BoxedSite`, or the `RecordedSite` of split forward mode."
abstract type CallSite end

"What a `BoxedSite` knows of a call with a rule."
abstract type RuleCallee end

"""
What the core knows of a call with a rule. `C` is a `Config`, and `IsActive` and `Overwritten` have a
flag for each operand. Calling it runs the rule, in code that is compiled for the operands' types.
"""
struct RuleShape{Mode, C <: Config, IsActive, Overwritten} <: RuleCallee end

"""
A call in generated code, which calls this with the tape and a vector of the function, its
arguments, and the same again for each lane. It returns a vector of the result and its shadows. In
reverse mode it also pushes what reverses it on `tape.pullbacks`, and then their earlier number.
"""
mutable struct BoxedSite <: CallSite
    # A `Config`.
    const config::Any
    const width::Int
    # `:forward`, `:error` or `:split`.
    const mode::Symbol
    # `nothing`, the name of a function of Julia's runtime, or the shape of a call with a rule.
    const callee::Union{Nothing, String, RuleCallee}
    # Whether the program catches what the call throws.
    const is_guarded::Bool
    const frames::Vector{String}
    @atomic seen::Union{Nothing, SeenCall}
    # The `Job` of its callees outside tasks, once it is needed.
    @atomic job::Any
end

function BoxedSite(
    @nospecialize(config::Config),
    width::Int,
    mode::Symbol,
    @nospecialize(callee),
    is_guarded::Bool,
    frames::Vector{String},
)
    return BoxedSite(config, width, mode, callee, is_guarded, frames, nothing, nothing)
end

"The operands of a boxed call. `values[1]` is the function."
struct Operands
    values::BoxList
    lanes::Vector{BoxList}
end

Base.length(operands::Operands) = length(operands.values)
Base.getindex(operands::Operands, i::Int) = operands.values[i]

"The operands at these positions. Any other item is inserted, as its own shadow."
function pick(operands::Operands, @nospecialize(items::Vector{Any}))::Operands
    function picked(boxes::BoxList)
        result = BoxList(undef, length(items))
        for (i, item) in enumerate(items)
            result[i] = item isa Int ? boxes[item] : item
        end
        return result
    end
    return Operands(picked(operands.values), BoxList[picked(lane) for lane in operands.lanes])
end

"The shadows of the operand at position `i`, for each lane. Empty if it is its own shadow."
function shadows_at(operands::Operands, i::Int)::Vector{Any}
    is_own(lane::BoxList) = address(lane[i]) == address(operands[i])
    (!holds_floats(typeof(operands[i])) || any(is_own, operands.lanes)) && return Any[]
    return Any[lane[i] for lane in operands.lanes]
end

"The operands from position `first` on, after the given functions."
function tail_call(operands::Operands, first::Int, @nospecialize(functions...))
    return pick(operands, append!(Any[functions...], first:length(operands)))
end

function Operands(site::BoxedSite, all::Core.SimpleVector)
    count = length(all) ÷ (1 + site.width)
    function slice(start::Int)
        boxes = BoxList(undef, count)
        for i in 1:count
            boxes[i] = all[start + i]
        end
        return boxes
    end
    return Operands(slice(0), BoxList[slice(lane * count) for lane in 1:(site.width)])
end

# The arguments would be unboxed into a tuple if they came one by one.
function (site::BoxedSite)(tape::Tape, all::Core.SimpleVector)
    check_stack()
    before, callee = length(tape.pullbacks), site.callee
    site.mode === :split && check_kept_objects(tape)
    # Julia stores what run-time dispatch compiles in a package image only if it is asked to.
    is_precompiling = Base.generating_output()
    is_precompiling && ccall(:jl_tag_newly_inferred_enable, Cvoid, ())
    try
        callee === nothing && return generic_call(site, tape, Operands(site, all))
        callee isa String && return runtime_call(site, tape, callee, Operands(site, all))
        tape.in_task && (tape.shared.has_rules_in_tasks = true)
        return rule_call(site, tape, all)
    catch failure
        rethrow(with_caller(site, failure))
    finally
        is_precompiling && ccall(:jl_tag_newly_inferred_disable, Cvoid, ())
        site.mode === :split && push!(tape.pullbacks, before)
        is_measured(site.config) && count_pullbacks!(site, tape, before)
    end
end

"An error from a nested derivative knows only the frames inside that."
Base.@nospecializeinfer function with_caller(site::BoxedSite, @nospecialize(failure))
    failure isa EnzymeRSError && failure.frames !== site.frames || return failure
    return EnzymeRSError(failure.message, failure.hint, [failure.frames; site.frames], failure.code)
end

function reverse_boxed_call(tape::Tape)
    before = pop!(tape.pullbacks)::Int
    while length(tape.pullbacks) > before
        pop!(tape.pullbacks)(tape)
    end
    return nothing
end

@noinline function refuse(site::BoxedSite, hint::String, @nospecialize(parts...))
    throw(EnzymeRSError(string(parts...)::String; hint, frames = site.frames))
end

"A result that is a constant."
Base.@nospecializeinfer function constant_result(site::BoxedSite, tape::Tape, @nospecialize(y))
    return Core.svec(y, Any[temporary_shadow(tape, y, lane) for lane in 1:(site.width)]...)
end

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

function callee_job(site::BoxedSite, caller::Symbol)
    return (Job{site.mode, typeof(site.config), Any, true, caller}::DataType).instance
end

"Compiles the derivative of `apply`, or finds it in Julia's cache, and runs it."
function compiled_call(site::BoxedSite, tape::Tape, @nospecialize(apply), operands::Operands)::Core.SimpleVector
    job = if tape.in_task && site.mode === :split
        callee_job(site, :task)
    else
        @something (@atomic site.job) (@atomic site.job = callee_job(site, :derivative))
    end
    site.is_guarded && return guarded_call(job, tape, apply, operands)
    return run_nested(job, tape, apply, operands.values, operands.lanes)
end
