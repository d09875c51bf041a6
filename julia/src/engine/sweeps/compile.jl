# Sends the front end's `Program` to the core, and builds the object table that the resulting derivative needs.

"The parameters of a `Job` and the types of a call, as plain values for the generator."
struct Order
    mode::Symbol
    config::Any
    width::Int
    outcome::DataType
    want::Bool
    drops_result::Bool
    caller::Union{Symbol, Tuple}
    is_guarded::Bool
    # For the function and each argument: its `Cell` type, and whether the caller passes shadows for it.
    cells::Vector{DataType}
    active::Vector{Bool}
end

function Order(job::DataType, primals::DataType, shadows::DataType)
    mode, C, R, want, caller, is_guarded = job.parameters
    cells = DataType[Cell{T} for T in primals.parameters]
    active = Bool[T !== Nothing for T in shadows.parameters]
    drops_result = mode === :gradient
    mode = drops_result ? :reverse : mode
    return Order(mode, C.instance, C.parameters[1], Outcome{R}, want, drops_result, caller, is_guarded, cells, active)
end

"The positions of the arguments that the `llvmcall` is passed. Those of size zero are left out."
passed(order::Order) = Int[i for i in eachindex(order.cells) if sizeof(order.cells[i]) > 0]

# `:error` mode is no ordinary first derivative: it bounds rounding errors, and uses no rules.
function rule_calls(order::Order)
    (is_nested(order.config) || order.mode === :error) && return BOXED_RULES
    return order.mode === :split_forward ? SCALAR_RULES : TYPED_RULES
end

function root_signature(order::Order)
    return Core.apply_type(Tuple, Root{order.outcome.parameters[1], order.is_guarded}, order.cells...)
end

"A derivative as the core returns it."
struct Compiled
    # Bitcode, or text if that was asked for.
    code::String
    objects::Core.SimpleVector
    # The constants among them that can change.
    changeable::Core.SimpleVector
    # As in the `Program`.
    variables::Vector{GlobalRef}
    has_unseen_writes::Bool
    # Whether the function can return at all, and the type of what the derivative then returns.
    returns::Bool
    returned::DataType
    uses_tape::Bool
    # Whether its code tests for the pending elements of `tape/deferred.jl`.
    defers_shadows::Bool
    # For each `passed` argument, whether the derivative takes shadows for it. A constant may need them too.
    shadowed::Vector{Bool}
    # For each `passed` argument and then each of the program's constants: whether it may be written, and whether its
    # sizes or pointers may change.
    written::Vector{Bool}
    restructured::Vector{Bool}
end

"The type that the `llvmcall` returns. It must match the table in `crates/enzymers-core/src/julia/entry.rs`."
function returned_type(order::Order, returns::Bool)::DataType
    types = Any[]
    has_shadows = order.want && order.mode !== :reverse
    returns && append!(types, fill(order.outcome, 1 + order.width * has_shadows))
    for i in passed(order)
        order.mode in (:reverse, :split) && order.active[i] && append!(types, fill(order.cells[i], order.width))
    end
    # Julia has no LLVM struct type for an empty tuple.
    return isempty(types) ? Nothing : Core.apply_type(Tuple, types...)
end

"The folder of this package's Julia code when it was compiled, which is how the frames of an error name it."
const OWN_SOURCES = joinpath(package_root(), "julia")

"Leaves out the frames of this package, and those of generated functions, which have no file."
function user_frames(frames::Vector{String})::Vector{String}
    return filter(frame -> !occursin(" at " * OWN_SOURCES, frame) && !occursin(" at none:", frame), frames)
end

"Builds the entry of the object table that the core has asked for with `need`."
function needed_object(order::Order, program::Program, @nospecialize(need))
    need isa Native.NeededFunction && return getglobal(@__MODULE__, Symbol(need.name))
    need isa Native.NeededTapeLine && return TapeLine(user_frames(need.frames))
    need isa Native.NeededShadow &&
        return need.is_literal ? LiteralLookup(ShadowLookup(need.lane)) : ShadowLookup(need.lane)
    need isa Native.NeededLoop &&
        return LoopSite(need, user_frames(need.frames), order.config, "", Core.svec(), program.changeable)
    need isa Native.NeededUnseenCall &&
        return UnseenCall(need.builtin === nothing ? nothing : builtin_named(need.builtin))
    need isa EnzymeRSError && return EnzymeRSError(need.message, need.hint, user_frames(need.frames), need.code)
    need isa Native.NeededTypedCall &&
        return TypedSite(call_site(order, need.call), program.typed_calls[need.number], need.in_reverse)
    return call_site(order, need::Native.NeededCall)
end

function call_site(order::Order, need::Native.NeededCall)
    (; callee, is_guarded) = need
    mode = order.mode === :reverse ? :split : order.mode === :split_forward ? :forward : order.mode
    watched = Int[]
    if callee isa Native.RuleOperands
        is_guarded && append!(watched, filter(i -> callee.active[i], findall(callee.written)))
        callee = RuleCallee(order.config, mode, is_guarded, callee, order.drops_result)
    end
    callee isa EnzymeRSError && (callee = Refusal(callee.message, callee.hint))
    frames = user_frames(need.frames)
    site = BoxedSite(order.config, order.width, mode, callee, is_guarded, frames, watched, root_signature(order))
    return order.mode === :split_forward ? RecordedSite(site) : site
end

function core_options(order::Order)::Native.Options
    (; mode, config, width, caller) = order
    levels = Native.NestingLevel[]
    for level in (is_nested(config) ? levels_of(config, false) : ())
        push!(levels, Native.NestingLevel(level.width, level.is_reverse))
    end
    return Native.Options(;
        mode,
        width,
        levels,
        strong_zero = typeof(config).parameters[2]::Bool,
        check_nan = typeof(config).parameters[3]::Bool,
        called_by_derivative = caller !== :user && caller !== :rule,
        parallel = caller === :task,
        measured = is_measured(config)::Bool,
    )
end

function compile(order::Order, program::Program, as_text::Bool)::Compiled
    returns, starts_level = program.return_type !== Union{}, order.caller isa Tuple
    returned = returned_type(order, returns)
    arguments = Native.EntryArgument[
        Native.EntryArgument(order.cells[i], order.active[i], starts_level && order.caller[i])
        for i in passed(order)
    ]
    signature = Native.EntrySignature(arguments, returns ? order.outcome : nothing, order.want, returned, starts_level)
    objects, options = copy(program.objects), core_options(order)
    task, handler = Compat.task_offsets()
    derivative = ask(Native.Differentiate(
        program.llvm,
        program.entry,
        length(objects),
        options,
        signature,
        as_text,
        task,
        handler,
    ))
    for need in derivative.needs
        push!(objects, needed_object(order, program, need))
    end
    (; code, uses_tape, defers_shadows, shadowed, written, restructured) = derivative
    table = Core.svec(objects...)
    for site in objects
        site isa LoopSite && ((site.bitcode, site.table) = (derivative.loops::String, table))
    end
    return Compiled(
        code,
        table,
        program.changeable,
        program.variables,
        program.has_unseen_writes,
        returns,
        returned,
        uses_tape,
        defers_shadows,
        shadowed,
        written,
        restructured,
    )
end
