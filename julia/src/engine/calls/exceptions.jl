# Exceptions that differentiated code catches. `throw` passes on only the primal, so the shadows of a thrown object wait
# in `Shared.places` until the handler asks for them. `crates/enzymers-core/src/normalize/exceptions.rs` explains
# guarded calls.

"A key of `Shared.places` for an exception that code without a derivative has thrown. Reading its floats is refused."
struct Untracked
    exception::Any
    Untracked(@nospecialize(exception)) = new(exception)
end

# Out of line, so that the caller does not learn the type and unbox the exception.
@noinline function is_domain_error(@nospecialize(exception), @nospecialize(value))
    return exception isa DomainError && exception.val === value
end

"A copy of the `DomainError` `exception` that holds the box `value` itself, so that adjoints reach that box."
Base.@nospecializeinfer function domain_error_for(@nospecialize(exception), @nospecialize(value))
    copied = shallow_copy(exception)
    raw_setfield!(copied, 1, value)
    return copied
end

"""
Records the shadows of an exception. `boxes` are the exception and its shadows. The key is the address of its box, since
an equal value elsewhere has other shadows.

If the exception is already in flight, `boxes` are instead the argument of a math function that has thrown, and its
shadows. They become the contents of the shadows of the `DomainError`.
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

"Called when a guarded call has thrown. Rethrows what the program may not catch, such as a refusal or an interrupt."
function start_unwinding!(tape::Tape)
    exception = thrown_exception()
    (tape.is_broken || exception isa Abandonment) && rethrow()
    if exception isa ValueError && recall(tape.shared, address(exception)) === nothing
        remember!(tape.shared, Untracked(exception), Core.svec())
    end
    abandon_typed_call!(tape)
    tape.threw = true
    return nothing
end

"Comes before a boxed call throws `boxes[1]`, whose shadows are the other boxes."
function will_throw!(tape::Tape, boxes::Core.SimpleVector)
    # A record sweep tapes the exception itself as the key of its shadows.
    is_recording(tape) && remember_exception!(tape, own_shadows(boxes[1:1], length(boxes) - 1))
    return update_shadows(remember_exception!, tape, boxes)
end

"Returns the `result` of a guarded derivative. If it is a `Thrown`, records the exception's shadows and throws it."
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
