# Refuses a library that would not work, if possible before any of it is loaded.
# `crates/enzymers-julia/src/stamp.rs` is the other half.

const INTERFACE = 15
const STAMP_START = "EnzymeRS library stamp: "

# `pkgversion` looks for the project beside `src`.
function package_version()::String
    project = joinpath(package_root(), "Project.toml")
    include_dependency(project)
    return Compat.parsed_toml(project)["version"]
end

"The fields that a library's stamp must have: the name, what a message calls it, and the value."
const REQUIRED_STAMP = (
    ("version", "EnzymeRS", package_version()),
    ("interface", "interface", string(INTERFACE)),
    ("julia", "Julia", Compat.JULIA_SERIES),
    ("llvm", "LLVM", string(Compat.libllvm_version.major)),
)

function refuse_library(path::String, problem::String)
    hint = path == library_override() ?
        "Point ENZYMERS_LIBRARY at a library that was built from these sources for this Julia, or unset it." :
        "Install an EnzymeRS_jll that matches, or remove it so that cargo builds the library. " *
            "If cargo built this one, delete it."
    return refuse(hint * " Then start Julia again.", "the library ", path, " ", problem)
end

"The fields of the stamp in a library's `bytes`, or `nothing`."
function read_stamp(bytes::Vector{UInt8})
    start = findfirst(codeunits(STAMP_START), bytes)
    stop = start === nothing ? nothing : findnext(iszero, bytes, last(start))
    stop === nothing && return nothing
    stamp = Dict{String, String}()
    for field in eachsplit(String(bytes[(last(start) + 1):(stop - 1)]), ' ')
        parts = split(field, '=')
        stamp[first(parts)] = last(parts)
    end
    return stamp
end

"Whether a 64-bit ELF file ends before its section table does. Loading one can crash the process."
function is_truncated(bytes::Vector{UInt8})
    length(bytes) >= 64 && bytes[1:5] == b"\x7fELF\x02" || return false
    field(T::Type, offset::Int) = read(seek(IOBuffer(bytes), offset), T)
    table, entry_size, entries = field(UInt64, 40), field(UInt16, 58), field(UInt16, 60)
    return length(bytes) < table + UInt64(entry_size) * entries
end

function check_library_file(path::String)
    isfile(path) || refuse_library(path, isdir(path) ? "is a folder" : "does not exist")
    isreadable(path) || refuse_library(path, "cannot be read")
    bytes = read(path)
    is_truncated(bytes) && refuse_library(path, "is cut short")
    stamp = read_stamp(bytes)
    stamp === nothing && refuse_library(path, "is not a library of EnzymeRS")
    for (name, label, required) in REQUIRED_STAMP
        found = get(stamp, name, "(unknown)")
        found == required || refuse_library(path, "was built for $label $found, and this is $label $required")
    end
    return nothing
end

"The modules that Julia emits mean nothing to a second copy of LLVM."
function shares_julias_llvm(handle::Ptr{Cvoid})
    probe(library) = Libdl.dlsym(library, :LLVMContextCreate; throw_error = false)
    return probe(handle) === Libdl.dlopen(probe, String(Compat.libllvm_path()::Symbol))
end

function checked_dlopen(path::String)::Ptr{Cvoid}
    check_library_file(path)
    handle = try
        Libdl.dlopen(path)::Ptr{Cvoid}
    catch failure
        failure isa ErrorException || rethrow()
        refuse_library(path, "does not load: " * last(split(failure.msg::String, '\n')))
    end
    shares_julias_llvm(handle) || refuse_library(path, "does not use the LLVM that Julia has loaded")
    return handle
end
