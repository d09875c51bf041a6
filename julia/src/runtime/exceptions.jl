# Exceptions that differentiated code catches. `crates/enzymers-core/src/normalize/exceptions.rs`
# explains guarded calls.

function remember_exception!(tape::Tape, boxes::Core.SimpleVector)
    tape.exception = boxes
    return nothing
end

"Called when a guarded call has thrown. What is not the program's own exception is not its to catch."
function start_unwinding!(tape::Tape)
    exception = ccall(:jl_current_exception, Any, (Any,), current_task())
    (tape.is_broken || exception isa EnzymeRSError) && rethrow()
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

function guarded_call(
    @nospecialize(job),
    tape::Tape,
    @nospecialize(apply),
    operands::Operands,
)
    result = try
        run_nested(
            job,
            tape,
            Catching{typeof(apply)}(),
            operands.values,
            operands.lanes,
        )::Core.SimpleVector
    catch
        tape.is_broken = true
        rethrow()
    end
    result[1] isa Thrown || return result
    remember_exception!(
        tape,
        Core.svec(Any[(thrown::Thrown).exception for thrown in result]...),
    )
    throw(tape.exception[1])
end
