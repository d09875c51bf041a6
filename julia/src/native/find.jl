# Where the library comes from: ENZYMERS_LIBRARY, or else EnzymeRS_jll, or else a build.

const JLL = Base.PkgId(Base.UUID("27cd6416-5a4a-56b8-9bf1-5f0af1cc7fd8"), "EnzymeRS_jll")

"The outcome of the search. A failure is thrown when the library is needed, so that the package always loads."
const FOUND_LIBRARY = Ref{Union{String, EnzymeRSError}}("")

function library_override()::Union{String, Nothing}
    path = get(ENV, "ENZYMERS_LIBRARY", "")
    return isempty(path) ? nothing : abspath(path)
end

"""
The library of the EnzymeRS_jll in the load path, or `nothing` if there is none for this platform.
The JLL is read and not loaded. It is no dependency, so it may have no image yet while Pkg precompiles,
and the image of every package that uses EnzymeRS would come to depend on it.
"""
function jll_library()::Union{String, Nothing}
    source = Base.locate_package(JLL)
    source === nothing && return nothing
    table = joinpath(dirname(dirname(source)), "Artifacts.toml")
    tree = isfile(table) ? artifact_hash("EnzymeRS", table; pkg_uuid = JLL.uuid) : nothing
    tree === nothing && return nothing
    path = joinpath(artifact_path(tree), "lib", LIBRARY_FILE)
    isfile(path) ||
        refuse(
            "Run `Pkg.instantiate()` and start Julia again.",
            "EnzymeRS_jll is installed, but its library is not at ",
            path,
        )
    return path
end

"For a damaged JLL, or sources that are gone, as in a system image that was copied elsewhere."
function search_failure(@nospecialize(cause))
    return EnzymeRSError(
        "the search for the EnzymeRS library failed: " * sprint(showerror, cause);
        hint = "Install the package or its JLL again, or set ENZYMERS_LIBRARY. Then start Julia again.",
    )
end

function search_for_library()
    FOUND_LIBRARY[] = EnzymeRSError("the search for the EnzymeRS library was interrupted"; hint = "Start Julia again.")
    FOUND_LIBRARY[] = try
        @something library_override() jll_library() built_library()
    catch failure
        failure isa InterruptException && rethrow()
        failure isa EnzymeRSError ? failure : invokelatest(search_failure, failure)
    end
    return nothing
end

"The override may also be set between `using EnzymeRS` and the first derivative."
function library_path()::String
    found = @something library_override() FOUND_LIBRARY[]
    return found isa String ? found : throw(found)
end
