# A derivative is finished code with a tape of raw bytes, so it cannot be differentiated again.

const Differentiator = Union{
    typeof(autodiff),
    typeof(gradient),
    typeof(gradient!),
    typeof(jacobian),
    typeof(run_sweeps),
    ForwardThunk,
    RecordThunk,
    PushThunk,
    AugmentedThunk,
    ReverseThunk,
}

overlay(::Differentiator, _...) = refuse_nested()
overlay(::typeof(Core.kwcall), ::NamedTuple, ::Differentiator, _...) = refuse_nested()

@noinline function refuse_nested()
    return refuse(
        "Write out the inner derivative, or give the function that takes it a rule. If it needs no derivative itself, mark that function with `EnzymeRules.inactive`.",
        "A derivative is taken inside a function that is being differentiated, and nested derivatives are not supported.",
    )
end
