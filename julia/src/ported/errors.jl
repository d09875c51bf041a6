# Enzyme.jl's exception types. Each is another name for `EnzymeRSError`, so a handler that tests for one still runs.

for name in (
        :AugmentedRuleReturnError,
        :CustomRuleError,
        :EnzymeError,
        :EnzymeInternalError,
        :EnzymeMutabilityException,
        :EnzymeNoDerivativeError,
        :EnzymeNonScalarReturnException,
        :EnzymeNoShadowError,
        :EnzymeNoTypeError,
        :EnzymeRuntimeActivityError,
        :ForwardRuleReturnError,
        :IllegalTypeAnalysisException,
        :MixedReturnException,
        :NonConstantKeywordArgException,
        :ReverseRuleReturnError,
        :ThunkCallError,
    )
    @eval const $name = EnzymeRSError
end

"A switch that has no effect: an error always has its whole text."
const VERBOSE_ERRORS = Ref(false)
