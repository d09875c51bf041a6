# Exceptions that differentiated code catches. `crates/enzymers-core/src/normalize/exceptions.rs`
# explains guarded calls.

"In `Shared.places`: an exception that code without a derivative has thrown."
struct Untracked
    exception::Any
    Untracked(@nospecialize(exception)) = new(exception)
end

thrown_exception() = ccall(:jl_current_exception, Any, (Any,), current_task())

# Out of line, so that the caller does not learn the type and unbox the exception.
@noinline function is_domain_error(@nospecialize(exception), @nospecialize(value))
    return exception isa DomainError && exception.val === value
end

"""
Records the shadows of what is about to be thrown, by the address of its box: an equal value
elsewhere is another one. While unwinding, `boxes` are the argument of a math function that threw.
"""
function remember_exception!(tape::Tape, boxes::Core.SimpleVector)
    if tape.threw
        exception = thrown_exception()
        is_domain_error(exception, boxes[1]) || return nothing
        forget!(tape.shared, Untracked(exception))
        errors = Any[exception]
        for lane in 2:length(boxes)
            push!(errors, shallow_copy(exception))
            raw_setfield!(errors[lane], 1, boxes[lane])
        end
        boxes = Core.svec(errors...)
    end
    tape.exception = remember!(tape.shared, address(boxes[1]), boxes)
    return nothing
end

"Called when a guarded call has thrown. What is not the program's own exception is not its to catch."
function start_unwinding!(tape::Tape)
    exception = thrown_exception()
    (tape.is_broken || exception isa Abandonment) && rethrow()
    if exception isa ValueError && recall(tape.shared, address(exception)) === nothing
        remember!(tape.shared, Untracked(exception), Core.svec())
    end
    tape.threw = true
    return nothing
end

struct Thrown
    exception::Any
end

"An `Apply` that returns what it would throw, so that the part which ran can be reversed."
struct Catching{A <: Apply} end

function (::Catching{A})(boxes::BoxList) where {A}
    try
        return A.instance(boxes)
    catch exception
        return Thrown(exception)
    end
end

function guarded_call(@nospecialize(job), tape::Tape, @nospecialize(apply), operands::Operands)
    result = try
        run_nested(job, tape, Catching{typeof(apply)}(), operands.values, operands.lanes)::Core.SimpleVector
    catch
        tape.is_broken = true
        rethrow()
    end
    result[1] isa Thrown || return result
    remember_exception!(tape, Core.svec(Any[(thrown::Thrown).exception for thrown in result]...))
    throw(tape.exception[1])
end
