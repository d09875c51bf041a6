# Has the core differentiate a program, and supplies the objects that it asks for.

"`JobRecord` in `crates/enzymers-julia/src/differentiate.rs`."
struct JobRecord
    llvm::Ptr{Cvoid}
    root::String
    mode::String
    levels::String
    result::Any
    returned::Any
    objects::Int
    width::Int
    returns::Bool
    active_result::Bool
    strong_zero::Bool
    check_nan::Bool
    nested::Bool
    parallel::Bool
    starts_level::Bool
    measured::Bool
    as_text::Bool
end

"`ArgumentRecord` there."
struct ArgumentRecord
    type::Any
    active::Bool
    outer_only::Bool
end

"The parameters of a `Job`, with the types of a call."
struct Order
    mode::Symbol
    config::Any
    width::Int
    outcome::DataType
    want::Bool
    caller::Union{Symbol, Tuple}
    cells::Vector{DataType}
    active::Vector{Bool}
end

function Order(job::DataType, primals::DataType, shadows::DataType)
    mode, C, R, want, caller = job.parameters
    cells = DataType[Cell{T} for T in primals.parameters]
    active = Bool[T !== Nothing for T in shadows.parameters]
    return Order(mode, C.instance, C.parameters[1], Outcome{R}, want, caller, cells, active)
end

"The positions of the arguments that take any space."
passed(order::Order) = Int[i for i in eachindex(order.cells) if sizeof(order.cells[i]) > 0]

function root_signature(order::Order)
    return Core.apply_type(Tuple, Root{order.outcome.parameters[1]}, order.cells...)
end

"A derivative. The flags are for the arguments that are `passed`, and the last two go on for the program's constants."
struct Compiled
    # Bitcode, or text if that was asked for.
    code::String
    objects::Core.SimpleVector
    # Whether the function can return at all, and the type of what the derivative then returns.
    returns::Bool
    returned::DataType
    uses_tape::Bool
    shadowed::Vector{Bool}
    written::Vector{Bool}
    restructured::Vector{Bool}
end

"`crates/enzymers-core/src/julia/entry.rs` has the table of these results."
function returned_type(order::Order, returns::Bool)::DataType
    types = Any[]
    has_shadows = order.want && order.mode !== :reverse
    returns && append!(types, fill(order.outcome, 1 + order.width * has_shadows))
    for i in passed(order)
        order.mode in (:reverse, :split) && order.active[i] && append!(types, fill(order.cells[i], order.width))
    end
    # An empty tuple would be no type to LLVM.
    return isempty(types) ? Nothing : Core.apply_type(Tuple, types...)
end

level_text(level::Level) = string(level.is_reverse ? 'r' : 'f', level.width)

flags(digits::AbstractString) = Bool[digit == '1' for digit in digits]

function rule_shape(order::Order, detail::String)
    active, overwritten = split(detail)
    mode = order.mode in (:reverse, :split) ? :split : order.mode === :error ? :error : :forward
    later = mode === :split ? Tuple(flags(overwritten)) : ()
    return (RuleShape{mode, typeof(order.config), Tuple(flags(active)), later}::DataType).instance
end

"The folder of this package's Julia code when it was compiled, which is how the frames of an error name it."
const OWN_SOURCES = joinpath(package_root(), "julia")

function requested_object(order::Order, request::AbstractString)
    kind, detail, hint, frames... = map(String, split(request, '\x1f'))
    # Generated functions have no file.
    filter!(frame -> !occursin(" at " * OWN_SOURCES, frame) && !occursin(" at none:", frame), frames)
    kind == "function" && return getglobal(@__MODULE__, Symbol(detail))
    kind == "line" && return TapeLine(frames)
    kind == "shadow" && return ShadowLookup(parse(Int, detail))
    if startswith(kind, "error")
        return EnzymeRSError(detail; hint, frames, code = get(split(kind), 2, nothing))
    end
    mode = order.mode === :reverse ? :split : order.mode
    site(@nospecialize(callee)) = BoxedSite(order.config, order.width, mode, callee, hint == "guarded", frames)
    kind == "rule" && is_nested(order.config) && return site(NestedRule(site(nothing), map(flags, split(detail))...))
    callee = kind == "generic" ? nothing : kind == "builtin" ? detail : rule_shape(order, detail)
    order.mode === :split_forward &&
        return RecordedSite(BoxedSite(order.config, order.width, :forward, callee, hint == "guarded", frames))
    return site(callee)
end

function compile(order::Order, program::Program, as_text::Bool)::Compiled
    returns = program.return_type !== Union{}
    returned = returned_type(order, returns)
    _, strong, checked = typeof(order.config).parameters
    job = JobRecord(
        program.llvm,
        program.entry,
        String(order.mode),
        is_nested(order.config) ? join(map(level_text, levels_of(order.config, false)), ",") : "",
        order.outcome,
        returned,
        length(program.objects),
        order.width,
        returns,
        order.want,
        strong,
        checked,
        order.caller !== :user && order.caller !== :rule,
        order.caller === :task,
        order.caller isa Tuple,
        is_measured(order.config),
        as_text,
    )
    jobs = JobRecord[job]
    arguments = ArgumentRecord[
        ArgumentRecord(order.cells[i], order.active[i], order.caller isa Tuple && order.caller[i])
        for i in passed(order)
    ]
    reply = GC.@preserve jobs arguments @library enzymers_differentiate(
        pointer(jobs)::Ptr{Cvoid},
        pointer(arguments)::Ptr{Cvoid},
        length(arguments)::Int,
    )
    boundary = findfirst(iszero, codeunits(reply))::Int
    code = GC.@preserve reply unsafe_string(pointer(reply, boundary + 1), ncodeunits(reply) - boundary)
    uses_tape, shadowed, written, restructured, requests... = split(
        SubString(reply, 1, prevind(reply, boundary)),
        '\x1e',
    )
    objects = copy(program.objects)
    for request in requests
        push!(objects, requested_object(order, request))
    end
    return Compiled(
        code,
        Core.svec(objects...),
        returns,
        returned,
        uses_tape == "1",
        flags(shadowed),
        flags(written),
        flags(restructured),
    )
end
