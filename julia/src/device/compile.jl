# Has the library differentiate the module of a `DeviceRoot`.

"`KernelRecord` in `crates/enzymers-julia/src/device.rs`."
struct KernelRecord
    llvm::Ptr{Cvoid}
    source::String
    root::String
    name::String
    sweep::String
    params::String
    results::String
    width::Int
    tape_bytes::UInt64
    strong_zero::Bool
    check_nan::Bool
    elementwise::Bool
    overlapping::Bool
end

"""
Replaces the function `root` of a module by the derivative `name`. The module is an `LLVMModuleRef`
or text. Gives the size of the tape if that has a bound, and the new text if there is one.
"""
function differentiate_for_device(
    @nospecialize(request::DataType),
    code::Union{Ptr{Cvoid}, String},
    root::String,
    name::String,
)::Tuple{Union{Nothing, Int}, String}
    plan = DevicePlan(request)
    _, elementwise, overlapping, tape_bytes = request.parameters[2].parameters
    record = KernelRecord(
        code isa String ? C_NULL : code,
        code isa String ? code : "",
        root,
        name,
        String(plan.sweep),
        join(Int[active for operand in plan.operands for active in operand.active]),
        join(Int[active for (_, active) in root_results(plan)]),
        plan.width,
        tape_bytes,
        strong_zero(plan.mode),
        check_nan(plan.mode),
        elementwise,
        overlapping,
    )
    types = Any[T for T in parameter_types(plan)]
    reply = GC.@preserve types @library enzymers_differentiate_for_device(
        record::Ref{KernelRecord},
        pointer(types)::Ptr{Cvoid},
        length(types)::Int,
    )
    bound, text... = split(reply, '\n'; limit = 2)
    return tryparse(Int, bound), join(text)
end

"The type of a split mode's tape, given the bound on its size."
function device_tape_type(::KernelMode{M, E, O, Bytes}, bound::Union{Nothing, Int}) where {M, E, O, Bytes}
    return DeviceTape{cld(something(bound, Bytes), 8)}
end
