# CUDA.jl and Metal.jl run GPUCompiler in the world in which they were loaded, to keep its precompiled code valid. If this
# extension is loaded later, they would not see the methods in `deferral.jl`, and no derivative could be compiled.

"Each such back end, and its `Ref` to that world."
const FROZEN_WORLDS = (
    :CUDA => :_initialization_world,
    :CUDACore => :_initialization_world,
    :Metal => :initialization_world,
)

function advance_frozen_worlds!()
    for back_end in Compat.loaded_packages(), (name, variable) in FROZEN_WORLDS
        nameof(back_end) === name && isdefined(back_end, variable) || continue
        world = getglobal(back_end, variable)::Base.RefValue{UInt}
        world[] = max(world[], Base.get_world_counter())
    end
    return nothing
end
