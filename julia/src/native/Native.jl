"""
The Rust library: finding or building it, loading it, and the records that are exchanged with it.
"""
module Native

using Artifacts: artifact_hash, artifact_path
using FileWatching: mkpidlock, trymkpidlock
using Libdl: Libdl
using ..Errors, ..Compat

export Native, ask, load_library_for_image, log_stage, module_handle, package_root, run_passes, run_passes!

"The folder with Project.toml and the Rust sources. A package image may have moved with its depot."
package_root()::String = dirname(Base.current_project(dirname(pathof(Base.moduleroot(@__MODULE__))::String)))

include("records.jl")
include("check.jl")
include("scratch.jl")
include("build.jl")
include("find.jl")
include("image.jl")
include("library.jl")
include("passes.jl")

end
