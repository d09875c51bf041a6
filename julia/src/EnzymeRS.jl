"""
Automatic differentiation of the LLVM IR that Julia emits. Start with [`gradient`](@ref),
[`jacobian`](@ref) and [`autodiff`](@ref).
"""
module EnzymeRS

if (VERSION.major, VERSION.minor) != (1, 12)
    error(
        "EnzymeRS works with Julia 1.12 only, because it depends on the IR and the LLVM of " *
            "that release, and this is Julia $VERSION. `juliaup add 1.12` installs it.",
    )
end

using Random: AbstractRNG

export EnzymeRSError
export Annotation, Const, Active, Duplicated, DuplicatedNoNeed, MixedDuplicated
export BatchDuplicated, BatchDuplicatedNoNeed, BatchMixedDuplicated, batch_size

include("errors.jl")
include("shadows/kinds.jl")
include("api/annotations.jl")
include("api/config.jl")

end
