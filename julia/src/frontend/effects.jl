# Finds the calls that act outside the program's objects, so that the replay of a checkpointed loop does not repeat them.
# `overlays/effects.jl` has what they are replaced by.
#
#     invoke open(path)          =>   invoke Once{IOStream, ...}()(open, path) a replay gets the recorded result
#     ccall(:put_frame, ...)     =>   note_effect(Val(:put_frame)); ccall...   the loop cannot be replayed

"Whether a `T` is a connection to the outside, as opposed to text in memory."
function is_stream(@nospecialize(T))::Bool
    return T !== Union{} && T <: Union{IO, Compat.AbstractCmd} && !(T <: Union{IOBuffer, IOContext{IOBuffer}})
end

"Whether this call prints or logs, other than to a buffer."
function is_output(signature::DataType)::Bool
    return without_keywords(signature).parameters[1] <: Output &&
        !any(T -> T isa Type && T <: IOBuffer, signature.parameters)
end

"Whether this call of Julia's library uses a stream, a file or a clock, and runs no code of a user."
function is_external(method::Method, signature::DataType, @nospecialize(result))::Bool
    is_library(method.module) || return false
    types = collect(Any, signature.parameters)
    is_clock = types[1] <: Union{typeof(time), typeof(time_ns)} ||
        nameof(method.module) === :Dates && method.name === :now
    # The functions of that file which take no stream take a path, or read from `stdin`.
    takes_path = method.file === Symbol("io.jl") && !any(T -> T isa Type && T <: IO, types)
    is_system = method.module === Base.Filesystem || method.module === Base.Libc || method.module === Base.Sys
    is_clock ||
        takes_path ||
        is_system ||
        is_stream(result) ||
        any(T -> T isa Type && is_stream(T), types) ||
        return false
    return all(T -> T isa Type && (is_stream(T) || is_library_data(T, true)), types)
end

"The prefixes of the functions for input and output in Julia's runtime and in the C library."
const C_STREAM_FUNCTIONS = r"^(ios_|uv_|jl_uv_|jl_fs_|f?put[sc]|f?printf|f?write$|f?read$|system$)"

"Whether a `ccall` in `method` may act on the outside. Another library's function of numbers is taken to be a formula."
function has_effects(call::ForeignCall, method::Method)::Bool
    name = call.name === nothing ? "" : String(call.name)
    occursin(C_STREAM_FUNCTIONS, name) && return true
    (is_library(method.module) || is_own(method) || startswith(name, r"i?jl_|llvm\.")) && return false
    # Without arguments, it must have a state.
    isempty(call.types) && return true
    return isempty(name) &&
        !(call.result isa Type && call.result <: Float && all(T -> T isa Type && T <: Number, call.types))
end

"""
Adds `value` to `hidden` if it is a global of the user's that can change and has no floats: the object for a constant, and
the `GlobalRef` for a variable.
"""
function add_hidden!(hidden::IdSet{Any}, ir::IRCode, @nospecialize(value))
    value isa GlobalRef && !is_library(value.mod) && !has_mutable_floats(type_of(ir, value)) || return hidden
    known = inferred_value(ir, value)
    known isa Core.Const || return push!(hidden, value)
    return changeability(known.val) == MUTABLE ? push!(hidden, known.val) : hidden
end

function uses_task_storage(ir::IRCode, @nospecialize(current))::Bool
    if Meta.isexpr(current, :invoke)
        return type_of(ir, current.args[2]) <: Union{typeof(task_local_storage), OncePerTask}
    end
    return is_call_of(ir, current, Any[getfield]) &&
        type_of(ir, current.args[2]) === Task &&
        constant(ir, current.args[3]) === :storage
end

"Whether a statement of an inactive function acts on the outside, other than through its callees."
function has_effects(ir::IRCode, index::Int, method::Method)::Bool
    current = ir.stmts.stmt[index]
    Meta.isexpr(current, :foreigncall) && return has_effects(ForeignCall(current), method)
    Meta.isexpr(current, (:call, :invoke)) || return false
    arguments = current.head === :call ? current.args : current.args[2:end]
    signature = signature_of(ir, arguments)
    signature === nothing && return false
    without_keywords(signature).parameters[1] <: Output && return is_output(signature)
    target = current.head === :invoke ? method_instance(current.args[1]) : nothing
    return target !== nothing && is_external(target.def::Method, signature, type_at(ir, index))
end

"Whether a call that runs Julia's own code may have an effect, or change a global. This package's functions see to theirs."
function may_have_effects(signature::DataType, world::UInt)::Bool
    inference = new_inference(world)
    instance = signature.parameters[1] <: Core.Builtin ? nothing : dispatch(inference, signature)
    code = instance === nothing ? nothing : infer(inference, instance)
    code === nothing && return signature.parameters[1] <: Union{map(typeof, CALLING_BUILTINS)...}
    is_own(instance.def::Method) && !(signature.parameters[1] <: Fused) && return false
    (is_output(signature) || is_external(instance.def::Method, signature, code.rettype)) && return true
    found = footprint(inference, instance)
    return found.effects !== nothing || !isempty(found.hidden) || found.writes && !isempty(found.globals)
end

"Makes the statement a call of Julia's compiled code that a replay leaves out."
function call_once!(cursor::Cursor, arguments::Vector{Any}, reach::Reach = WRITES_ARGUMENTS)
    result = statement_type(cursor)
    call = Any[(Once{Base.has_free_typevars(result) ? Any : result, reach}::DataType).instance, arguments...]
    call_natively!(cursor, nothing, signature_of(cursor.ir, call)::DataType, call)
    # The core knows a direct call of it by `written_by`, and another by this marker.
    Meta.isexpr(statement(cursor), :call) && call!(cursor, call_observed, call)
    return true
end

function announce_effect!(cursor::Cursor, call::ForeignCall)
    (cursor.is_cold || !has_effects(call, written_in(cursor))) && return nothing
    original, name = statement(cursor), (Val{something(call.symbol, :unknown)}::DataType).instance
    call_natively!(cursor, nothing, Tuple{typeof(note_effect), typeof(name)}, Any[note_effect, name])
    insert_before!(cursor.ir, cursor.index, statement(cursor), Nothing)
    return set_statement!(cursor, original)
end
