# The entry points of boxed calls: calls by run-time dispatch, of builtins on unknown types, and of functions with
# rules.
#
# Generated code calls a site with the tape and a `SimpleVector`, named `all` throughout the engine. It holds the
# function and its arguments, and then their shadows lane by lane. For `y = f(x)` with two lanes:
#
#     site(tape, svec(f, x, df1, dx1, df2, dx2))  # -> svec(y, dy1, dy2)
#
# In reverse mode the call pushes a `CallStart` and then any number of pullbacks, which `reverse_boxed_call` pops.

"""
An entry of a site's inline cache, for operands of these `types`. A `Symbol` among them stands for itself. The entries
form a linked list that tasks share, so only their flags change. `instance` is the code for `entry(site, tape, all)`. If
`entry` is `nothing`, the call needs no derivative and `instance` is the callee itself.
"""
mutable struct CachedCall
    const types::Memory{Any}
    const entry::Any
    const instance::Core.MethodInstance
    # The `caller_kind` that the entry was made for.
    const caller::Symbol
    # The entry is valid only in this world age, since a new method may change the choice.
    const world::UInt
    # The rest of the list, and the length of the list with this entry.
    const earlier::Union{Nothing, CachedCall}
    const count::Int
    # Set once a search has found that the callee writes nothing, and that the caller writes nothing which the call may
    # have given it. Watched memory then needs no test (`sweeps/shared_stores.jl`).
    @atomic is_callee_safe::Bool
    @atomic is_caller_safe::Bool
end

"A boxed call in generated code."
mutable struct BoxedSite
    # A `Config`.
    const config::Any
    const levels::Vector{Level}
    const width::Int
    # `:forward`, `:error`, or `:split` for either reverse mode.
    const mode::Symbol
    # `nothing` for run-time dispatch, a builtin, the name of another function of Julia's runtime, or a `RuleCallee`.
    # A `Refusal` stands for `require_constant_call`, and a `Report` for `report_call`.
    const callee::Any
    const has_rule::Bool
    # Whether the program catches what the call throws.
    const is_guarded::Bool
    const is_measured::Bool
    const frames::Vector{String}
    # For a guarded call with a rule, the positions of the active operands that it may write.
    const watched::Vector{Int}
    # The signature of the root whose derivative has this site, or `nothing` if the engine has made it.
    const root::Union{Nothing, DataType}
    # For a call with a rule, the type of the function that it has last been seen with.
    function_type::Union{Nothing, DataType}
    @atomic cache::Union{Nothing, CachedCall}
end

function BoxedSite(
    @nospecialize(config::Config),
    width::Int,
    mode::Symbol,
    @nospecialize(callee),
    is_guarded::Bool,
    frames::Vector{String},
    watched::Vector{Int} = Int[],
    root::Union{Nothing, DataType} = nothing,
)
    callee isa String && (callee = something(builtin_named(callee), callee))
    return BoxedSite(
        config,
        levels_of(config, mode === :split),
        width,
        mode,
        callee,
        callee isa RuleCallee,
        is_guarded,
        is_measured(config),
        frames,
        watched,
        root,
        nothing,
        nothing,
    )
end

"A site for calls that the engine makes on behalf of `site`, outside any `try` block of the program."
function unguarded_site(site::BoxedSite)::BoxedSite
    # Where the site itself will do, all the tasks that it creates share its cache.
    site.callee === nothing && !site.is_guarded && return site
    return BoxedSite(site.config, site.width, site.mode, nothing, false, site.frames)
end

levels_of(site::BoxedSite) = site.levels

operand_count(site::BoxedSite, all::Core.SimpleVector) = site.width == 1 ?
    length(all) >> 1 :
    length(all) ÷ (1 + site.width)

Operands(site::BoxedSite, all::Core.SimpleVector) = Operands(all, operand_count(site, all))

"In `Tape.pullbacks`: the entries above this one, up to the next `CallStart`, reverse one boxed call."
struct CallStart end

# The operands come in a `SimpleVector`, since varargs would copy them out of their boxes into a tuple.
function (site::BoxedSite)(tape::Tape, all::Core.SimpleVector)
    has_stack(tape) || return on_new_stack(() -> site(tape, all), tape)::Core.SimpleVector
    check_memory(tape)
    before = length(tape.pullbacks)
    site.mode === :split && push!(tape.pullbacks, CallStart())
    # Julia stores what run-time dispatch compiles in a package image only if it is asked to.
    is_precompiling = Compat.generating_output()
    is_precompiling && Compat.start_saving_code()
    try
        known, stored = length(tape.shared.second_names), length(tape.shared.stored_names.all)
        result = boxed_call(site, tape, all)
        isempty(tape.shared.second_names) || call_rarely(announce_later_writes, site, tape, all, result, known, stored)
        isempty(tape.shared.watched) ||
            has_safe_caller(site, tape, all, result) ||
            call_rarely(check_later_writes, site, tape, all, result)
        return result
    catch failure
        rethrow(with_caller(site, failure))
    finally
        is_precompiling && Compat.stop_saving_code()
        site.is_measured && count_pullbacks!(site, tape, before)
    end
end

@inline function boxed_call(site::BoxedSite, tape::Tape, all::Core.SimpleVector)::Core.SimpleVector
    callee = site.callee
    site.has_rule && return rule_call(site, tape, all)
    callee === getfield && return getfield_call(site, tape, all)
    callee isa Refusal && return require_constant_call(site, tape, callee, Operands(site, all))
    callee isa Native.Report && return report_call(site, tape, callee, Operands(site, all))
    callee isa String && return runtime_call(site, tape, callee, Operands(site, all))
    callee === nothing || return builtin_call(site, tape, Operands(all, operand_count(site, all), callee))
    # A call that may write to a second name or to watched memory must be seen each time.
    cached = isempty(tape.shared.second_names) ? find_cached_call(site, tape, all) : nothing
    is_quick = cached !== nothing && (isempty(tape.shared.watched) || @atomic :monotonic cached.is_callee_safe)
    return is_quick ? run_cached_call(cached, site, tape, all) : generic_call(site, tape, Operands(site, all))
end

const CALLS_PER_CHECK = 16

"Throws if the memory is nearly used up."
@inline function check_memory(tape::Tape)
    isempty(tape.pullbacks) || (tape.call_count += 1) % CALLS_PER_CHECK == 0 && check_kept_objects(tape)
    return nothing
end

@inline function has_stack(tape::Tape)
    return Compat.stack_pointer() in tape.stack || Compat.stack_pointer() in (tape.stack = Compat.usable_stack())
end

Base.@nospecializeinfer @noinline function on_new_stack(@nospecialize(body), tape::Tape)
    try
        return Compat.on_stack_segment(body)
    finally
        tape.stack = NO_STACK
    end
end

const PULLBACK_INSTANCES = TypeCache{Core.MethodInstance}()

pullback_instance(@nospecialize(pullback)) = Compat.instance_for(Tuple{typeof(pullback), Tape})

Base.@nospecializeinfer function run_pullback(@nospecialize(pullback), tape::Tape)
    instance = cached_answer(pullback_instance, PULLBACK_INSTANCES, pullback)
    Compat.invoke_instance(instance, pullback, tape)
    return nothing
end

"What the reverse sweep calls in place of a site."
function reverse_boxed_call(tape::Tape)
    has_stack(tape) || return on_new_stack(() -> reverse_boxed_call(tape), tape)::Nothing
    while (pullback = pop!(tape.pullbacks)) !== CallStart()
        run_pullback(pullback, tape)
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
    has_stack(tape) || return on_new_stack(() -> push_boxed_call(tape, shadows), tape)::Core.SimpleVector
    call, known = pop!(tape.pullbacks)::RecordedCall, collect(Any, shadows)
    for step in call.steps
        result = step.run(tape, resolved(step.boxes, known))
        step.has_result && append!(known, (result::Core.SimpleVector)[2:end])
    end
    # Generated code does not use the result of a call that threw.
    call.result === nothing && return Core.svec(fill(nothing, call.width)...)
    return resolved(call.result, known)[2:end]
end

"An error in a deep recursion keeps only its innermost frames."
const MOST_FRAMES = 1000

"Appends the site's frames to an `EnzymeRSError` from the callee's derivative, which knows only its own frames."
Base.@nospecializeinfer function with_caller(site::BoxedSite, @nospecialize(failure))
    site.has_rule && (failure = call_rarely(blamed_on_rule, site, failure))
    failure isa EnzymeRSError && failure.frames !== site.frames && length(failure.frames) < MOST_FRAMES ||
        return failure
    return EnzymeRSError(failure.message, failure.hint, [failure.frames; site.frames], failure.code)
end

@noinline function refuse(site::BoxedSite, hint::String, @nospecialize(parts...))
    throw(EnzymeRSError(string(parts...)::String; hint, frames = site.frames))
end

refuse(site::BoxedSite, refusal::Refusal) = refuse(site, refusal.hint, refusal.message)
