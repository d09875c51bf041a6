# The package image and the library.
#
# The image is as good with one library as with another, since no user runs its derivatives. But one that
# was made without a library lacks the compiled code of a first call, so it must go stale once there is one.

const IMAGE_AWAITS_LIBRARY = Ref(false)

"Images that were made without a library depend on this file."
awaiting_marker() = joinpath(scratch_path("awaiting-library"), "marker")

"Loads the library while the package precompiles, and returns whether that worked."
function load_library_for_image()::Bool
    precompile(jll_library, ())
    precompile(built_library, ())
    try
        search_for_library()
        load_library(library_path())
        return true
    catch failure
        failure isa EnzymeRSError || rethrow()
        @warn "EnzymeRS will load, but cannot differentiate yet.\n" * sprint(showerror, failure)
    end
    IMAGE_AWAITS_LIBRARY[] = true
    mkpath(dirname(awaiting_marker()))
    include_dependency(touch(awaiting_marker()))
    # Installing the JLL changes a project, which takes effect one session sooner than the marker.
    foreach(include_dependency, filter(isfile, Base.load_path()))
    return false
end

"Has the next session precompile the package again, if there is a library now."
function retire_image()
    # Other packages may be precompiling against this image.
    Compat.generating_output() && return
    try
        check_library_file(library_path())
        rm(awaiting_marker(); force = true)
    catch failure
        failure isa Union{EnzymeRSError, Base.IOError} || rethrow()
    end
    return nothing
end
