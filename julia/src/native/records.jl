# All that the package and the library exchange. `crates/enzymers-julia/src/lib.rs` has the other half.
#
# The library reads and builds these structs by the names of their fields, so the order of fields is free. The parts
# of a request are mutable structs, so that each is an object that the request keeps alive. A vector holds `Bool`s or
# pointers to objects, and never structs in place. A change here needs a new `INTERFACE`.

"Something that [`ask`](@ref) can send to the library."
abstract type Request end

"The type of the library's answer, unless that is an `EnzymeRSError`."
function reply_type end

## Loading

"Asks for the names of the C functions of Julia's runtime that the core knows."
struct RuntimeSymbols <: Request end

reply_type(::RuntimeSymbols) = Vector{String}

## Logging

"`level` is a word such as `debug`. One that the library does not know means `info`."
struct StartLogging <: Request
    level::String
end

"Reports the time of a stage that ran in Julia."
struct LogStage <: Request
    stage::String
    nanoseconds::UInt64
end

reply_type(::Union{StartLogging, LogStage}) = Nothing

## From Julia's code generator to the core's input

"`owner` is the `LLVMOrcThreadSafeModuleRef` that the code generator made."
struct OpenModule <: Request
    owner::Ptr{Cvoid}
end

"The `LLVMModuleRef` inside the owner, and the objects whose addresses it holds. The code generator has rooted those."
struct OpenedModule
    llvm::Ptr{Cvoid}
    objects::Vector{Any}
end

reply_type(::OpenModule) = OpenedModule

"What LLVM's types do not say about one function of a module."
mutable struct EmittedFunction
    # An `LLVMValueRef`.
    llvm::Ptr{Cvoid}
    name::String
    # The Julia types of the arguments that take space, and of the result.
    arguments::Vector{Any}
    result::Any
    has_body::Bool
    # Its name in the core's table of mathematics.
    math::Union{Nothing, String}
    # The `written_by` of a function without a body.
    writes::Union{Nothing, String}
    # The index of its `NativeCallee` in the object table.
    native::Union{Nothing, Int}
end

"What a call with a rule may do. Each mask has a bit for each operand, of which the function is the first."
mutable struct RuleEffects
    read_only::UInt64
    constant_in_forward::UInt64
    constant_in_reverse::UInt64
    float_arrays::UInt64
    writes_elsewhere::Bool
    keeps_operands::Bool
    is_source::Bool
    has_poles::Bool
end

"An entry of the object table. `kind` names one of the core's `ObjectKind`s, and a `:rule` has its effects."
mutable struct ConstantObject
    object::Any
    kind::Symbol
    rule::Union{Nothing, RuleEffects}
end

"Attaches facts to a module, and replaces its addresses by entries of the object table. The reply is the entry's name."
struct Annotate <: Request
    # An `LLVMModuleRef`.
    llvm::Ptr{Cvoid}
    # The entry comes first.
    functions::Vector{EmittedFunction}
    constants::Vector{ConstantObject}
    # The union of the types that have no derivative, whatever their fields hold.
    opaque::Any
    # The C names of the builtins that change nothing, and whose results have no derivative.
    inspecting::Vector{String}
end

"Prints an annotated `LLVMModuleRef`, after checking that it is valid and that its layouts can be read back."
struct VerifiedText <: Request
    llvm::Ptr{Cvoid}
end

reply_type(::Union{Annotate, VerifiedText}) = String

## Derivatives

"One level of a nested derivative."
mutable struct NestingLevel
    width::Int
    is_reverse::Bool
end

"The core's `Options`."
@kwdef mutable struct Options
    # `:forward`, `:error`, `:reverse`, `:split` or `:split_forward`.
    mode::Symbol
    width::Int
    strong_zero::Bool
    check_nan::Bool
    # Outermost first, and empty unless the derivative is nested.
    levels::Vector{NestingLevel} = NestingLevel[]
    called_by_derivative::Bool = false
    # Whether other threads may add to the same shadows at the same time.
    parallel::Bool = false
    # Whether the derivative counts what each line puts on the tape.
    measured::Bool = false
end

"An argument of a derivative. One that is `outer_only` is a constant for the innermost level."
mutable struct EntryArgument
    type::DataType
    active::Bool
    outer_only::Bool
end

"The Julia types that `llvmcall` passes to a derivative and gets back."
mutable struct EntrySignature
    arguments::Vector{EntryArgument}
    # The function's result, or `nothing` if it never returns.
    result::Union{Nothing, DataType}
    active_result::Bool
    # What the derivative returns.
    returned::DataType
    # Whether this is where an inner derivative starts inside an outer one.
    starts_level::Bool
end

"Differentiates the function `root` of an annotated `LLVMModuleRef`, whose table has `object_count` entries so far."
struct Differentiate <: Request
    llvm::Ptr{Cvoid}
    root::String
    object_count::Int
    options::Options
    signature::EntrySignature
    as_text::Bool
    # The result of `Compat.task_offsets`.
    task_offset::Int
    handler_offset::Int
end

"The function of this name in the module `Engine`."
struct NeededFunction
    name::String
end

"A function that counts what the source line `frames[1]` puts on the tape."
struct NeededTapeLine
    frames::Vector{String}
end

"A function that gives the temporary shadow of a constant object in this lane."
struct NeededShadow
    lane::Int
    # Whether the object's address is in the code.
    is_literal::Bool
end

"A call that a loop makes without a derivative. `builtin` names its entry point, unless it is dispatched."
struct NeededUnseenCall
    builtin::Union{Nothing, String}
end

"A loop that can be handed over, and the layout of its frame. The core's `LoopSite` describes the fields."
struct NeededLoop
    number::Int
    size::Int
    checked::Int
    pointers::Vector{Integer}
    is_shadow::Vector{Bool}
    unchecked::Vector{Integer}
    frames::Vector{String}
end

"For the function and each argument of a call with a rule: whether it is active, and may be written now and later."
struct RuleOperands
    active::Vector{Bool}
    written::Vector{Bool}
    overwritten::Vector{Bool}
    # Whether nothing uses the call's result.
    is_discarded::Bool
    # Whether the call is in the root, which only returns its result.
    is_only_returned::Bool
    # Whether an infinity that it leaves in memory may be made finite again.
    may_lose_pole::Bool
end

"A report of a float at an exact value, such as a test that has held, and the error that it may lead to."
struct Report
    name::String
    refusal::EnzymeRSError
end

"A function that makes a boxed call."
struct NeededCall
    # `nothing` for a generic call, or the name of a C function of Julia's runtime, or the operands of a rule. An
    # error asks for no call, but for a test that the operands have no derivative.
    callee::Union{Nothing, String, RuleOperands, EnzymeRSError, Report}
    # Whether the program catches what the call throws.
    is_guarded::Bool
    frames::Vector{String}
end

"The site of one sweep of the typed call with this `number`. `call.callee` is `nothing` if no operand is active."
struct NeededTypedCall
    call::NeededCall
    number::Int
    in_reverse::Bool
end

"The flags have an entry for each argument. `written` and `restructured` go on with one for each constant object."
struct Derivative
    # Bitcode, or text if that was asked for.
    code::String
    # The bitcode of the copies of its loops that can be handed over, if it has any.
    loops::Union{Nothing, String}
    # The objects that must be appended to the table. An error is thrown where the derivative has to refuse.
    needs::Vector{Union{
        NeededFunction,
        NeededTapeLine,
        NeededShadow,
        NeededCall,
        NeededTypedCall,
        NeededLoop,
        NeededUnseenCall,
        EnzymeRSError,
    }}
    uses_tape::Bool
    # Whether it tests each element of a shadow that it loads, so that the element may be left null.
    defers_shadows::Bool
    # Whether it takes shadows.
    shadowed::Vector{Bool}
    # Whether floats that it points to may be written.
    written::Vector{Bool}
    # Whether its sizes or links may change.
    restructured::Vector{Bool}
end

reply_type(::Differentiate) = Derivative

"Replaces the function `root` of a module for a GPU by its derivative, which is called `name`."
@kwdef struct DifferentiateKernel <: Request
    # An `LLVMModuleRef`, which is changed in place, or text.
    code::Union{Ptr{Cvoid}, String}
    root::String
    name::String
    options::Options
    parameter_types::Vector{DataType}
    active_parameters::Vector{Bool}
    active_results::Vector{Bool}
    # In split mode, which of the two sweeps is wanted.
    reverse_sweep::Bool
    elementwise::Bool
    overlapping::Bool
    tape_bytes::Int
end

"The bytes of tape that a thread needs, if they have a bound, and the new module if the request had text."
struct KernelDerivative
    tape_bound::Union{Nothing, Int}
    text::Union{Nothing, String}
end

reply_type(::DifferentiateKernel) = KernelDerivative

## Passes

"Runs passes on text or bitcode. `julia` is the executable for the worker process."
struct RunPasses <: Request
    source::String
    pipeline::String
    julia::String
end

"Runs passes on an `LLVMModuleRef`."
struct RunPassesInPlace <: Request
    llvm::Ptr{Cvoid}
    pipeline::String
    julia::String
end

mutable struct PassWarning
    code::String
    message::String
    frames::Vector{String}
end

"`text` is the new module, unless that was changed in place."
struct PassOutcome
    text::Union{Nothing, String}
    changed::Bool
    warnings::Vector{PassWarning}
end

reply_type(::Union{RunPasses, RunPassesInPlace}) = PassOutcome
