# Says which rule an exception came from. The function's own exceptions must pass through as they are, and a rule
# usually calls its function, so the backtrace decides whose exception it is.

const RULE_NAMES = (:forward, :augmented_primal, :reverse)

"Whether a frame is that of a function with this name, or of the body of its method with keywords."
is_frame_of(frame::Base.StackTraces.StackFrame, name::Symbol) = frame.func === name ||
    startswith(String(frame.func), "#$name#")

is_rule_function(@nospecialize(f)) = f isa Function &&
    nameof(parentmodule(f)) === :EnzymeRules &&
    nameof(f) in RULE_NAMES

function_name(site::BoxedSite)::Symbol = (site.function_type::DataType).name.singletonname

"Called while `failure` from a call with a rule is handled. Gives an error that names the rule, or else `failure`."
function blamed_on_rule(site::BoxedSite, @nospecialize(failure))
    if failure isa MethodError && failure.f === Core.kwcall && is_rule_function(failure.args[2])
        return EnzymeRSError(
            "The rule for `$(failure.args[4].val)` does not take the keywords of this call.";
            hint = "Give the methods of the rule those keywords, which `@easy_rule` cannot do, or put the rule on a function without any.",
        )
    end
    # A rule that computes the value by itself meets the domain errors that its function would.
    (site.is_guarded || failure isa Union{Abandonment, DomainError} || site.function_type === nothing) && return failure
    name = function_name(site)
    for frame in stacktrace(catch_backtrace())
        is_frame_of(frame, name) && break
        any(rule -> is_frame_of(frame, rule), RULE_NAMES) || continue
        parentmodule(frame) === Base && continue
        startswith(String(frame.file), OWN_SOURCES) && break
        return EnzymeRSError(
            "The rule for `$name` at $(frame.file):$(frame.line) has thrown an exception: " *
                sprint(showerror, failure);
            hint = "Mend the rule, or tell the authors of the package that defines it.",
        )
    end
    return failure
end
