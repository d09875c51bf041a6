# Exceptions that differentiated code catches. `crates/enzymers-core/src/normalize/exceptions.rs`
# explains guarded calls.

"In `Shared.places`: an exception that code without a derivative has thrown."
struct Untracked
    exception::Any
    Untracked(@nospecialize(exception)) = new(exception)
end

# Out of line, so that the caller does not learn the type and unbox the exception.
@noinline function is_domain_error(@nospecialize(exception), @nospecialize(value))
    return exception isa DomainError && exception.val === value
end

"A copy of a `DomainError` whose value is this very box."
Base.@nospecializeinfer function domain_error_for(@nospecialize(exception), @nospecialize(value))
    copied = shallow_copy(exception)
    raw_setfield!(copied, 1, value)
    return copied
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
        boxes = Core.svec(exception, Any[domain_error_for(exception, boxes[lane]) for lane in 2:length(boxes)]...)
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

"Comes before a boxed call throws `boxes[1]`, whose shadows are the other boxes."
function will_throw!(tape::Tape, boxes::Core.SimpleVector)
    # A record sweep tapes the exception itself as the key of its shadows.
    is_recording(tape) && remember_exception!(tape, own_shadows(boxes[1:1], length(boxes) - 1))
    return update_shadows(remember_exception!, tape, boxes)
end

"Gives the result of a guarded derivative, or throws what that has caught, with shadows for all lanes of `site`."
function throw_if_thrown(site::BoxedSite, tape::Tape, result::Core.SimpleVector)
    result[1] isa Thrown || return result
    thrown = Operands(result[1:min(length(result), 1 + site.width)], 1)
    exception = selected(boxes -> (boxes[1]::Thrown).exception, tape, thrown)
    will_throw!(tape, widened(tape.shared, exception, site.width))
    throw(exception[1])
end

"The shadow that differentiated code has thrown with `exception`, or `nothing`."
function thrown_shadow(tape::Tape, @nospecialize(exception), lane::Int)
    boxes = recall(tape.shared, address(exception))
    boxes === nothing || return boxes[1 + lane]
    # A push sweep has only the argument of a math function that threw, since nothing is thrown in it.
    boxes = exception isa DomainError ? recall(tape.shared, address(raw_getfield(exception, 1))) : nothing
    return boxes === nothing ? nothing : domain_error_for(exception, boxes[1 + lane])
end
