"""
Derivatives inside GPU kernels, as far as they do not need GPUCompiler. Its extension compiles the derivative for a
`DeviceCall`, and supplies its address.

A kernel and its derivative exchange only scalars. `plan.jl` decides which, `call.jl` generates the kernel's side of the
call, and `compile.jl` asks the core for the derivative's side. `rules.jl` runs the rules that it calls.
"""
module Device

using ..Errors, ..Layouts, ..Annotations, ..Native, ..Engine
using ..EnzymeRules: EnzymeRules
using ..Shadows: zero_inline

export DeviceCall, DevicePlan, DeviceTape, KernelMode, LAUNCH_TAPE_BYTES, call_on_device, device_address, device_call
export device_tape_type, device_thunks, differentiate_for_device, has_device_compiler, host_mode, is_for_device
export kernel_mode, parameter_types, root_type, set_elementwise, set_launch_tape_bytes!, set_overlapping
export LaunchMode, set_tape_bytes, whole_sweep

include("modes.jl")
include("plan.jl")
include("call.jl")
include("deferred.jl")
include("compile.jl")
include("rules.jl")

end
