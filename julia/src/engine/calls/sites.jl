# The entry points of boxed calls: calls by run-time dispatch, of builtins on unknown types, and of functions with rules.
#
# Generated code calls a site with the tape and a `SimpleVector` of the function, its arguments, and the same again for
# each lane. It gets back a `SimpleVector` of the result and its shadows.

"""
A boxed call in generated code. In reverse mode it also pushes what reverses the call on `tape.pullbacks`, and then
the earlier length of that list.
"""
mutable struct BoxedSite
    # A `Config`.
    const config::Any
    const width::Int
    # `:forward`, `:error` or `:split`.
    const mode::Symbol
    # `nothing` for run-time dispatch, the name of a function of Julia's runtime, or what is known of a call with a rule.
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

"A site for calls that are made on behalf of `site`, and whose exceptions the program does not catch there."
unguarded_site(site::BoxedSite) = BoxedSite(site.config, site.width, site.mode, nothing, false, site.frames)

levels_of(site::BoxedSite) = levels_of(site.config, site.mode === :split)

Operands(site::BoxedSite, all::Core.SimpleVector) = Operands(all, length(all) ÷ (1 + site.width))

# The arguments would be unboxed into a tuple if they came one by one.
function (site::BoxedSite)(tape::Tape, all::Core.SimpleVector)
    check_stack()
    before, callee = length(tape.pullbacks), site.callee
    site.mode === :split && check_kept_objects(tape)
    # Julia stores what run-time dispatch compiles in a package image only if it is asked to.
    is_precompiling = Compat.generating_output()
    is_precompiling && Compat.start_saving_code()
    try
        callee === nothing && return generic_call(site, tape, Operands(site, all))
        callee isa String && return runtime_call(site, tape, callee, Operands(site, all))
        tape.in_task && (tape.shared.has_rules_in_tasks = true)
        return rule_call(site, tape, all)
    catch failure
        rethrow(with_caller(site, failure))
    finally
        is_precompiling && Compat.stop_saving_code()
        site.mode === :split && push!(tape.pullbacks, before)
        is_measured(site.config) && count_pullbacks!(site, tape, before)
    end
end

"What the reverse sweep calls in place of a site."
function reverse_boxed_call(tape::Tape)
    before = pop!(tape.pullbacks)::Int
    while length(tape.pullbacks) > before
        pop!(tape.pullbacks)(tape)
    end
    return nothing
end

"A boxed call in the record sweep of split forward mode, which passes no shadows. The `site` is in forward mode."
struct RecordedSite
    site::BoxedSite
end

function ((; site)::RecordedSite)(tape::Tape, values::Core.SimpleVector)
    call, caller = RecordedCall(site.width), tape.recorded_call
    all = Core.svec(values..., placeholders!(call, length(values) * site.width)...)
    push!(tape.pullbacks, call)
    tape.recorded_call = call
    try
        result = call.result = site(tape, all)::Core.SimpleVector
        return Core.svec(result[1])
    finally
        tape.recorded_call = caller
    end
end

"What a push sweep calls in place of a site, with the operands' shadows. Gives those of the result."
function push_boxed_call(tape::Tape, shadows::Core.SimpleVector)
    call, known = pop!(tape.pullbacks)::RecordedCall, collect(Any, shadows)
    for step in call.steps
        result = step.run(tape, resolved(step.boxes, known))
        step.has_result && append!(known, (result::Core.SimpleVector)[2:end])
    end
    # Generated code does not use the result of a call that threw.
    call.result === nothing && return Core.svec(fill(nothing, call.width)...)
    return resolved(call.result, known)[2:end]
end

"Adds the site's frames to an error from a callee's derivative, which knows only the frames inside that."
Base.@nospecializeinfer function with_caller(site::BoxedSite, @nospecialize(failure))
    failure isa EnzymeRSError && failure.frames !== site.frames || return failure
    return EnzymeRSError(failure.message, failure.hint, [failure.frames; site.frames], failure.code)
end

@noinline function refuse(site::BoxedSite, hint::String, @nospecialize(parts...))
    throw(EnzymeRSError(string(parts...)::String; hint, frames = site.frames))
end

refuse(site::BoxedSite, refusal::Refusal) = refuse(site, refusal.hint, refusal.message)
