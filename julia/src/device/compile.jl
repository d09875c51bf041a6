# Asks the Rust library to differentiate the module that GPUCompiler has emitted for a `DeviceRoot`.

"""
Replaces the function `root` of the module `code` by its derivative, called `name`. `request` is a `DeviceCall` type,
and `code` is an `LLVMModuleRef` or IR as text. Returns a bound on the tape's size in bytes, or `nothing` if that is
known only at run time, and the new text if `code` was text.
"""
function differentiate_for_device(
    @nospecialize(request::DataType),
    code::Union{Ptr{Cvoid}, String},
    root::String,
    name::String,
)::Tuple{Union{Nothing, Int}, Union{Nothing, String}}
    plan = DevicePlan(request)
    _, elementwise, overlapping, tape_bytes = request.parameters[2].parameters
    options = Native.Options(;
        mode = plan.sweep in (:forward, :reverse) ? plan.sweep : :split,
        plan.width,
        strong_zero = strong_zero(plan.mode),
        check_nan = check_nan(plan.mode),
        called_by_derivative = plan.is_launched,
        parallel = true,
    )
    kernel = Native.DifferentiateKernel(;
        code,
        root,
        name,
        options,
        parameter_types = parameter_types(plan),
        active_parameters = Bool[active for operand in plan.operands for active in operand.active],
        active_results = Bool[active for (_, active) in root_results(plan)],
        reverse_sweep = plan.sweep === :pullback,
        elementwise,
        overlapping,
        tape_bytes,
    )
    (; tape_bound, text) = ask(kernel)
    return tape_bound, text
end

"The type of a split mode's tape, given the bound on its size."
function device_tape_type(::KernelMode{M, E, O, Bytes}, bound::Union{Nothing, Int}) where {M, E, O, Bytes}
    return DeviceTape{cld(something(bound, Bytes), 8)}
end
