# The exported functions, found by reflection, less those that the sweep must not call.

const LIBRARIES = (Base, LinearAlgebra, Statistics, SparseArrays, Random)

"A method in one of these files of Base may touch files, processes, tasks or the terminal."
const OUTSIDE_FILES = split(
    """
    asyncevent.jl asyncmap.jl client.jl cmd.jl download.jl env.jl file.jl filesystem.jl initdefs.jl
    libc.jl loading.jl multimedia.jl path.jl process.jl stat.jl stream.jl sysinfo.jl task.jl
""",
)

"Functions that are never called, whichever method would be reached."
const NEVER_CALLED = Symbol.(split(
    """
    atexit cd cp display download dump edit exit finalize finalizer kill mktemp mktempdir mv open
    peakflops pipeline print println printstyled readchomp readlines redisplay retry rm run show sleep
    task_local_storage timedwait touch waitall waitany walkdir withenv write
    redirect_stderr redirect_stdin redirect_stdio redirect_stdout
    setprecision setrounding set_zero_subnormals
    code_lowered code_typed precompile cglobal pointer pointer_from_objref
    error rethrow systemerror throw
""",
))

"Functions whose results hold undefined memory, or depend on an address."
const UNREPEATABLE = (:similar, :resize!, :objectid)

function is_outside(method::Method)
    return Base.moduleroot(method.module) === Base && basename(String(method.file)) in OUTSIDE_FILES
end

"A function with its name. The sweep's own code is not compiled again for each one that is held so."
struct Subject
    name::String
    f::Function
end

"The methods that the sweep may call."
function callable_methods(subject::Subject)
    return filter(collect(methods(subject.f))) do method
        return Base.moduleroot(method.module) in (Core, LIBRARIES...) && !is_outside(method)
    end
end

function is_excluded(name::Symbol)
    return name in NEVER_CALLED || name in UNREPEATABLE || startswith(String(name), r"@|unsafe_")
end

"Each function once, under its own name."
function swept_functions()
    found = IdDict{Any, Subject}()
    for library in LIBRARIES, name in names(library)
        Base.isexported(library, name) && isdefined(library, name) || continue
        f = getglobal(library, name)
        f isa Function && !is_excluded(name) && !is_excluded(nameof(f)) || continue
        found[f] = Subject(String(nameof(f)), f)
    end
    return sort!(collect(values(found)); by = subject -> subject.name)
end
