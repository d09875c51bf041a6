"Kernels and an emulator to run them. Files that need it include it after `Main.Support` is loaded."
module Device

using EnzymeRS, Test
using Main.Support

include("intrinsics.jl")
include("kernels.jl")
include("workloads.jl")
include("emulator.jl")
include("host_ir.jl")
include("check.jl")
include("standalone.jl")

end
