# Derivatives inside GPU kernels. This is all that does not need GPUCompiler, whose extension
# supplies the code of a `DeviceCall` and its address.

export set_elementwise, set_overlapping, set_tape_bytes

include("modes.jl")
include("leaves.jl")
include("marks.jl")
include("plan.jl")
include("call.jl")
include("deferred.jl")
include("compile.jl")
