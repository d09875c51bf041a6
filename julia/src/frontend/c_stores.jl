# Tells the log of `stores.jl` what a C function writes, where the code around the `ccall` shows that.
#
# Most C functions that get an array only read it, so being given one is no sign of a store. These are:
#
#   - BLAS writes its last array. The wrappers of its vector routines are inlined, so those are known by their symbols.
#   - Another wrapper writes the arguments that `EnzymeRules.mutates` lists, or else its first if its name ends in `!`.

"`note_output!(log, x)` comes before a call of C that may write any of the floats in `x`."
function note_output! end

"The routines that take a length first, and end with the vector that they overwrite and its stride."
const VECTOR_ROUTINES = r"^[sdcz][sd]?(scal|copy|axpy|axpby)_(64_)?$"

function note_vector!(log::StoreObserver, count::Ptr{I}, first::Ptr{T}, stride::Ptr{I}) where {I <: Integer, T}
    for i in 0:(unsafe_load(count) - 1)
        note_bytes!(log, UInt(first) + i * abs(unsafe_load(stride)) * sizeof(T), UInt(sizeof(T)))
    end
    return nothing
end

"The positions of the arguments that a call hands to C as outputs. `owner` is the method that has the `ccall`."
function c_outputs(inference::Inference, signature::DataType, owner::Method)::Vector{Int}
    types = signature.parameters
    name = String((Base.unwrap_unionall(types[1])::DataType).name.singletonname)
    if is_library(owner.module)
        is_blas = nameof(owner.module) === :BLAS && String(owner.name) == name && endswith(name, '!')
        output = is_blas ? findlast(T -> T <: AbstractArray, collect(Any, types)) : nothing
        return output === nothing ? Int[] : Int[output - 1]
    end
    return @something declared_writes(inference, signature) (endswith(name, '!') && length(types) > 1 ? [1] : Int[])
end

"Inserts reports before a statement that calls C, in the instrumented code for a call with this `signature`."
function report_c_call!(inference::Inference, ir::IRCode, index::Int, signature::DataType)::Bool
    Meta.isexpr(ir.stmts.stmt[index], :foreigncall) || return false
    (; symbol, types, arguments) = ForeignCall(ir.stmts.stmt[index])
    name = symbol === nothing ? "" : String(symbol)
    emit(@nospecialize(T), call...) = insert_before!(ir, index, Expr(:call, call...), T)
    if occursin(VECTOR_ROUTINES, name) && length(arguments) >= 4
        count, first, stride = (type_of(ir, arguments[i]) for i in (1, length(arguments) - 1, length(arguments)))
        count === stride && count <: Union{Ptr{Int32}, Ptr{Int64}} && first <: Ptr{<:Number} || return false
        emit(Nothing, note_vector!, LOG_ARGUMENT, arguments[1], arguments[end - 1], arguments[end])
        return true
    end
    (symbol in COPYING_FUNCTIONS || startswith(name, r"i?jl_") || occursin(C_STREAM_FUNCTIONS, name)) && return false
    frames = Compat.inlined_frames(ir, index)
    !isempty(frames) && any(T -> T isa Type && T <: Ref, types) || return false
    outputs = c_outputs(inference, signature, frames[1] isa Method ? frames[1] : frames[1].def)
    for position in outputs
        emit(Nothing, note_output!, LOG_ARGUMENT, emit(Any, getfield, CALL_ARGUMENTS, position))
    end
    return !isempty(outputs)
end
