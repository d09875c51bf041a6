# Tells the log of `stores.jl` what a C function may write.
#
#   - Julia's library is known. BLAS writes its last array, and the other wrappers are named for what they do.
#   - So are the `READING_FUNCTIONS`, which write nothing.
#   - Any other C function may write whatever it is given, as a pointer or behind one.

"`note_output!(log, x)` comes before a call of C that may write any of the floats in `x`."
function note_output! end

"`note_handed!(log, x)` comes before an unknown C function is given this pointer or object, or may be led to it."
function note_handed! end

"The routines that take a length first, and end with the vector that they overwrite and its stride."
const VECTOR_ROUTINES = r"^[sdcz][sd]?(scal|copy|axpy|axpby)_(64_)?$"

"C functions whose prototypes take all arrays as `const`: of the C library, BLAS, HDF5, NetCDF, MPI and zlib."
const READING_FUNCTIONS = r"""^(
    [fp]?write | send(to)? | mem(cmp|chr) | v?(f|d|sn?)?printf |
    (cblas_)?(i[sdcz]amax | [sd][cz]?(nrm2|asum) | [sd]dot)_?(64_)? |
    H5[AD]write | nc_put_\w+ | MPI_(Send|Isend) | crc32 | adler32
)$"""x

"The functions of Julia's runtime that fill a buffer from a stream."
const INPUT_FUNCTIONS = r"^(ios_read|jl_fs_read)"

"The wrappers of LAPACK that only read their factors, and write their last array."
const LAPACK_SOLVES = r"(trs|con|mqrt|^orm..)!$"

function note_vector!(log::StoreObserver, count::Ptr{I}, first::Ptr{T}, stride::Ptr{I}) where {I <: Integer, T}
    for i in 0:(unsafe_load(count) - 1)
        note_bytes!(log, UInt(first) + i * abs(unsafe_load(stride)) * sizeof(T), UInt(sizeof(T)))
    end
    return nothing
end

"The positions of the arguments that a call of the library's `wrapper` hands to C as outputs."
function library_outputs(signature::DataType, wrapper::Method)::Vector{Int}
    types, name, scope = collect(Any, signature.parameters), String(wrapper.name), nameof(wrapper.module)
    (Base.unwrap_unionall(types[1])::DataType).name.singletonname === wrapper.name && endswith(name, '!') ||
        return Int[]
    arrays = findall(T -> T <: AbstractArray && holds_floats(T), types) .- 1
    (scope === :BLAS || scope === :LAPACK && occursin(LAPACK_SOLVES, name)) && return last(arrays, 1)
    return scope === :LAPACK ? arrays : first(arrays, 1)
end

"The method that has the statement at `index`, in instrumented code."
innermost_method(ir::IRCode, index::Int)::Union{Nothing, Method} = get(inlined_methods(ir, index), 1, nothing)

is_from_library(ir::IRCode, index::Int) = (method = innermost_method(ir, index)) === nothing ||
    is_library(method.module)

"The objects that the user's code keeps alive around a statement. C may find their addresses in a struct."
function preserved_at(ir::IRCode, index::Int)::Vector{Any}
    found = Any[]
    for later in (index + 1):length(ir.stmts)
        Meta.isexpr(ir.stmts.stmt[later], :gc_preserve_end) || continue
        start = ir.stmts.stmt[later].args[1]
        start isa SSAValue &&
            start.id < index &&
            !is_from_library(ir, start.id) &&
            append!(found, ir.stmts.stmt[start.id].args)
    end
    return found
end

"Inserts reports before a statement that calls C, in the instrumented code for a call with this `signature`."
function report_c_call!(ir::IRCode, index::Int, signature::DataType)::Bool
    Meta.isexpr(ir.stmts.stmt[index], :foreigncall) || return false
    (; symbol, types, arguments) = ForeignCall(ir.stmts.stmt[index])
    name = symbol === nothing ? "" : String(symbol)
    emit(@nospecialize(T), call...) = insert_before!(ir, index, Expr(:call, call...), T)
    if occursin(VECTOR_ROUTINES, name) && length(arguments) >= 4
        count, first, stride = (type_of(ir, arguments[i]) for i in (1, length(arguments) - 1, length(arguments)))
        if count === stride && count <: Union{Ptr{Int32}, Ptr{Int64}} && first <: Ptr{<:Number}
            emit(Nothing, note_vector!, LOG_ARGUMENT, arguments[1], arguments[end - 1], arguments[end])
            return true
        end
    end
    pointers = Any[
        arguments[i]
        for i in eachindex(arguments)
        if !(types[i] isa Type) || types[i] <: Ref || types[i] === Any
    ]
    is_input = occursin(INPUT_FUNCTIONS, name)
    is_known = symbol in COPYING_FUNCTIONS || startswith(name, r"i?jl_") || occursin(READING_FUNCTIONS, name)
    (isempty(pointers) || is_known && !is_input) && return false
    if is_input || !is_from_library(ir, index)
        foreach(value -> emit(Nothing, note_handed!, LOG_ARGUMENT, value), Any[pointers; preserved_at(ir, index)])
        return true
    end
    wrapper = innermost_method(ir, index)
    outputs = wrapper === nothing ? Int[] : library_outputs(signature, wrapper)
    foreach(i -> emit(Nothing, note_output!, LOG_ARGUMENT, emit(Any, getfield, CALL_ARGUMENTS, i)), outputs)
    return !isempty(outputs)
end

"The positions in a call with this signature of the arguments that `EnzymeRules.mutates` lists, or `nothing`."
function declared_outputs(signature::DataType)::Union{Nothing, Vector{Int}}
    call = without_keywords(signature)
    positions = declared_writes(new_inference(Compat.tls_world_age()), call)
    return positions === nothing ? nothing : positions .+ (1 + length(signature.parameters) - length(call.parameters))
end
