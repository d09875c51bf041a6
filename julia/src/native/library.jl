# Loads the Rust library and calls it. `crates/enzymers-julia/src/reply.rs` is the other half.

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
    if is_logging()
        start = Libdl.dlsym(handle, :enzymers_start_logging)::Ptr{Cvoid}
        unwrap_reply(ccall(start, Ref{String}, (Any,), log_level()))
    end
    return LIBRARY_HANDLE[] = handle
end

function library_handle()::Ptr{Cvoid}
    LIBRARY_HANDLE[] == C_NULL || return LIBRARY_HANDLE[]
    path = library_path()
    handle = load_library(path)
    # A package that is precompiling stores this library's derivatives, which go stale with it.
    Base.generating_output() && include_dependency(path)
    return handle
end

"The address of an entry point. It must not be kept beyond the process."
library_function(name::Symbol)::Ptr{Cvoid} = Libdl.dlsym(library_handle(), name)

"Returns the bytes of a reply as a `String`, or throws the failure that it holds."
function unwrap_reply(reply::String)::String
    size = ncodeunits(reply) - 1
    payload = GC.@preserve reply unsafe_string(pointer(reply), size)
    codeunit(reply, size + 1) == 0x00 && return payload
    parts = String[part for part in eachsplit(payload, '\0')]
    throw(EnzymeRSError(parts[1]; hint = parts[2], frames = parts[3:end]))
end

"""
    @library name(argument::Type, ...)

Calls an entry point that returns a `Reply`, with arguments written as for `@ccall`. Gives the
reply's bytes as a `String`, or throws an `EnzymeRSError`.
"""
macro library(call::Expr)
    values = Any[esc(argument.args[1]) for argument in call.args[2:end]]
    types = Expr(:tuple, Any[esc(argument.args[2]) for argument in call.args[2:end]]...)
    return quote
        entry = library_function($(QuoteNode(call.args[1])))
        unwrap_reply(ccall(entry, Ref{String}, $types, $(values...)))
    end
end

"Logs the time since `start`, a value of `time_ns()`, and returns the start of the next stage."
function log_stage(stage::String, start::UInt64)::UInt64
    if is_logging()
        elapsed = time_ns() - start
        @library enzymers_log_stage(stage::Any, elapsed::UInt64)
    end
    return time_ns()
end
