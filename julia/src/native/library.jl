# Loads the Rust library and calls it.

# Julia clears pointers when it writes a package image, so this is null in each new process.
const LIBRARY_HANDLE = Ref{Ptr{Cvoid}}(C_NULL)

# The search may run cargo, which the generated function that first needs the library cannot wait for.
function __init__()
    search_for_library()
    IMAGE_AWAITS_LIBRARY[] && retire_image()
    return nothing
end

log_level()::String = get(ENV, "ENZYMERS_LOG", "")
is_logging() = !(log_level() in ("", "0", "off"))

function load_library(path::String)::Ptr{Cvoid}
    handle = checked_dlopen(path)
    Compat.check_runtime_symbols(ask(handle, RuntimeSymbols()))
    is_logging() && ask(handle, StartLogging(log_level()))
    return LIBRARY_HANDLE[] = handle
end

function library_handle()::Ptr{Cvoid}
    LIBRARY_HANDLE[] == C_NULL || return LIBRARY_HANDLE[]
    path = library_path()
    handle = load_library(path)
    # A package that is precompiling stores this library's derivatives, which go stale with it.
    Compat.generating_output() && include_dependency(path)
    return handle
end

"""
    ask(request::Request)

The library's reply to a request. A failure is thrown as an `EnzymeRSError`.
"""
ask(request::Request) = ask(library_handle(), request)

function ask(handle::Ptr{Cvoid}, request::Request)
    entry, Reply = Libdl.dlsym(handle, :enzymers_ask)::Ptr{Cvoid}, reply_type(request)
    # The library allocates, and there Julia would throw a pending interrupt through its frames.
    reply = disable_sigint(() -> ccall(entry, Any, (Any, Any), request, Union{reply_type(request), EnzymeRSError}))
    reply isa EnzymeRSError && throw(reply)
    return reply::Reply
end

"Logs the time since `start`, a value of `time_ns()`, and returns the start of the next stage."
function log_stage(stage::String, start::UInt64)::UInt64
    is_logging() && ask(LogStage(stage, time_ns() - start))
    return time_ns()
end
