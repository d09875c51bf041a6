# Instruments an inactive function so that it reports its stores of floats to a *log*, which is a `StoreObserver`.
#
# A float that an inactive function writes is a constant, so the engine must zero its shadow. Comparing the object with
# an earlier copy misses a float that was overwritten with the same value. So the function runs as an opaque closure of
# its optimised IR, with these changes:
#
#     memoryrefset!(ref, value)                    note_bytes!(log, ref.ptr_or_offset, 8)
#     invoke helper!(state)                  =>    memoryrefset!(ref, value)
#                                                  log(helper!, state)
#
# Calling the log instruments `helper!` in turn, and so the function of a new task.
# `c_stores.jl` reports what is known of the stores by C functions other than `COPYING_FUNCTIONS`, and `requests.jl` of
# those by older tasks.

"The type of a log. A subtype implements the `note_` functions, and `log(f, args...)` to run a callee."
abstract type StoreObserver end

"`note_bytes!(log, address, count)` comes before a store to that memory."
function note_bytes! end

"`note_store!(log, holder, field)` comes before a store to a field, or with `nothing` to a `MemoryRef`'s element."
function note_store! end

const COPYING_FUNCTIONS = (:memmove, :memcpy, :memset)

# Inlining resolves the callee's static parameters and its varargs, which an opaque closure cannot have.
inlined_call(log::StoreObserver, f::F, args::Vararg{Any, N}) where {F, N} = @inline f(args...)

logged_task(log::StoreObserver, @nospecialize(f)) = () -> log(f)

"""
The instrumented code for a call with this signature, as an opaque closure that takes the log, the function and a tuple
of its arguments. `nothing` if the call has no stores to report or cannot be instrumented.
"""
function reporting_closure(Log::DataType, signature::DataType)
    is_library_function(signature) && return nothing
    inference = new_inference(Compat.tls_world_age())
    entry = dispatch(inference, tuple_type(Any[typeof(inlined_call), Log, signature.parameters...]))
    # This fails if Julia does not inline the callee. The wrapper would then only pass the same call back to the log.
    ir = entry === nothing ? nothing : Compat.inlined_ir(inference, entry)
    ir === nothing && return nothing
    any(current -> Meta.isexpr(current, (:cfunction, :new_opaque_closure)), ir.stmts.stmt) && return nothing
    cold, is_changed = cold_blocks(ir), false
    for (number, block) in enumerate(ir.cfg.blocks), index in block.stmts
        is_changed |= report_c_call!(ir, index, signature) || !cold[number] && report_request!(ir, index)
        is_changed |= report_store!(inference, ir, index, Log) || !cold[number] && report_call!(inference, ir, index)
    end
    return is_changed ? Compat.closure_from(ir) : nothing
end

is_library_function(signature::DataType) = without_keywords(signature).parameters[1] <: LibraryFunction

const LOG_ARGUMENT, CALL_ARGUMENTS = Argument(2), Argument(4)

"Inserts a report before the statement if it stores floats in an object that may be older than the function."
function report_store!(inference::Inference, ir::IRCode, index::Int, Log::DataType)::Bool
    current = ir.stmts.stmt[index]
    emit(@nospecialize(T), call...) = insert_before!(ir, index, Expr(:call, call...), T)
    function report_bytes(@nospecialize(pointer), @nospecialize(count))
        # This is the common case, so it avoids run-time dispatch and boxes.
        signature = Tuple{typeof(note_bytes!), Log, UInt, UInt}
        code = infer(inference, dispatch(inference, signature)::MethodInstance)
        words = Any[emit(UInt, Core.Intrinsics.bitcast, UInt, value) for value in (pointer, count)]
        insert_before!(ir, index, Expr(:invoke, code, note_bytes!, LOG_ARGUMENT, words...), Nothing)
        return true
    end
    # Gives zero bytes for a copy onto itself, as in `filter!`, because such an element keeps its derivative.
    function unless_in_place(@nospecialize(target), @nospecialize(source), @nospecialize(count))
        T = type_of(ir, count)
        return emit(T, Core.ifelse, emit(Bool, ===, target, source), zero(T), count)
    end
    if Meta.isexpr(current, :foreigncall)
        (; name, arguments) = ForeignCall(current)
        if name === Compat.NEW_TASK
            current.args[6] = emit(Any, logged_task, LOG_ARGUMENT, arguments[1])
            return true
        end
        return name in COPYING_FUNCTIONS && report_bytes(arguments[1], unless_in_place(arguments[1:3]...))
    end
    f = Meta.isexpr(current, :call) ? constant(ir, current.args[1]) : nothing
    (f isa Core.Builtin && is_writing_builtin(f) && is_old_with_floats(ir, current.args[2])) || return false
    holder, T = current.args[2], type_of(ir, current.args[2])
    if T <: GenericMemoryRef && isconcretetype(T) && !Base.isbitsunion(eltype(T))
        pointer, size = emit(Ptr{Cvoid}, getfield, holder, 1), Base.elsize(fieldtype(T, :mem))
        read = f === Core.memoryrefset! ? definition(ir, current.args[3]) : nothing
        is_call_of(ir, read, Any[Core.memoryrefget]) || return report_bytes(pointer, size)
        return report_bytes(pointer, unless_in_place(pointer, emit(Ptr{Cvoid}, getfield, read.args[2], 1), size))
    elseif T <: Ptr
        f === Core.Intrinsics.pointerset && isconcretetype(T) && isbitstype(eltype(T)) || return false
        size = Compat.aligned_sizeof(eltype(T))
        skipped = emit(Int, Core.Intrinsics.mul_int, emit(Int, Core.Intrinsics.sub_int, current.args[4], 1), size)
        start = emit(Int, Core.Intrinsics.add_int, emit(Int, Core.Intrinsics.bitcast, Int, holder), skipped)
        return report_bytes(start, size)
    end
    (T <: Array || f === setfield! && !holds_floats(type_of(ir, current.args[4]))) && return false
    emit(Nothing, note_store!, LOG_ARGUMENT, holder, T <: GenericMemoryRef ? nothing : current.args[3])
    return true
end

"Replaces `f(args...)` by `log(f, args...)` if it may store floats in an object that is older than the function."
function report_call!(inference::Inference, ir::IRCode, index::Int)::Bool
    current = ir.stmts.stmt[index]
    arguments = call_arguments(current)
    isempty(arguments) && return false
    signature = signature_of(ir, arguments)
    (signature === nothing || signature.parameters[1] <: Core.Builtin || is_library_function(signature)) && return false
    Compat.is_effect_free_at(ir, index) && return false
    if current.head === :invoke
        method = method_instance(current.args[1]).def::Method
        bypasses_dispatch(method, signature, inference.world) && return false
        is_exposed(@nospecialize(value)) = is_old_with_floats(ir, value) || type_of(ir, value) <: Ptr
        is_library(method.module) && !any(is_exposed, arguments) && return false
    end
    result = insert_before!(ir, index, expression(:call, LOG_ARGUMENT, arguments), Any)
    ir.stmts.stmt[index] = PiNode(result, type_at(ir, index))
    return true
end
