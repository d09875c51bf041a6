# Tells the log of `stores.jl` when an inactive function may have an older task work for it. That task reports no stores.
#
# Without a data race, the function must first signal to the task, and then wait for it:
#
#     put!(jobs, y)        =>      note_signal!(log); put!(jobs, y)
#     take!(done)                  note_wait!(log); take!(done)

"`note_signal!(log)` comes before a statement that may tell another task to go on."
function note_signal! end

"`note_wait!(log)` comes before one that may wait for another task."
function note_wait! end

const Synchroniser = Union{AbstractChannel, Base.Event, Compat.GenericCondition, Threads.Atomic}

const SIGNALS = (:put!, :notify, :close, :setindex!, :atomic_xchg!, :atomic_cas!)
const WAITS = (:take!, :fetch, :wait, :iterate, :isready, :getindex)

request_note(name::Symbol) = name in SIGNALS ? note_signal! : name in WAITS ? note_wait! : nothing

"`note_signal!`, `note_wait!` or `nothing`, for a call of this method of the library."
function request_note(method::Method)
    method.name in (:yield, :sleep) && return note_wait!
    types = (Base.unwrap_unionall(method.sig)::DataType).parameters
    is_on_synchroniser = length(types) > 1 && Base.rewrap_unionall(Base.unwrapva(types[2]), method.sig) <: Synchroniser
    return is_on_synchroniser ? request_note(method.name) : nothing
end

"The same for an atomic access to a field of the user's, or for the user's own LLVM code."
function atomic_note(ir::IRCode, @nospecialize(f), arguments::Vector{Any})
    if f === Core.Intrinsics.llvmcall
        text = string(constant_value(ir, arguments[2]))
        return occursin("load atomic", text) ? note_wait! : occursin(r"atomic|cmpxchg", text) ? note_signal! : nothing
    end
    holder = length(arguments) > 3 ? type_of(ir, arguments[2]) : nothing
    holder isa DataType && !is_library(holder) && constant(ir, arguments[end]) in ATOMIC_ORDERINGS || return nothing
    return f === getfield ? note_wait! : f === modifyfield! ? nothing : note_signal!
end

const ATOMIC_ORDERINGS = (:monotonic, :acquire, :release, :acquire_release, :sequentially_consistent)

note_if_synchroniser(@nospecialize(note), log::StoreObserver, @nospecialize(x)) = x isa Synchroniser ?
    note(log) :
    nothing

"Inserts a report before a signal or a wait. What counts is the function that the user's code calls, not how that is implemented."
function report_request!(ir::IRCode, index::Int)::Bool
    current = ir.stmts.stmt[index]
    Meta.isexpr(current, (:call, :invoke)) && type_at(ir, index) !== Union{} || return false
    function report(@nospecialize(note), call::Vector{Any} = Any[note, LOG_ARGUMENT])
        note === nothing || insert_before!(ir, index, Expr(:call, call...), Nothing)
        return note !== nothing
    end
    arguments, methods = call_arguments(current), inlined_methods(ir, index)
    f = constant(ir, arguments[1])
    current.head === :invoke && pushfirst!(methods, method_instance(current.args[1]).def)
    caller = something(findfirst(method -> !is_library(method.module), methods), 0)
    # `@sync` collects the function's own tasks in a channel.
    (caller == 0 || is_own(methods[caller]) || type_of(ir, arguments[end]) === Task) && return false
    caller > 1 &&
        (current.head === :invoke || f === Core.Intrinsics.llvmcall) &&
        return report(request_note(methods[caller - 1]))
    f isa Core.Builtin && return report(atomic_note(ir, f, arguments))
    current.head === :call && f isa Function && length(arguments) > 1 || return false
    note = request_note(nameof(f))
    return report(note, Any[note_if_synchroniser, note, LOG_ARGUMENT, arguments[2]])
end
