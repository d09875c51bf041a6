"""
    EnzymeRS

Automatic differentiation of the LLVM IR that Julia emits. Start with [`gradient`](@ref),
[`jacobian`](@ref) and [`autodiff`](@ref). The manual is in the package's folder `docs`.
"""
module EnzymeRS

if (VERSION.major, VERSION.minor) != (1, 12)
    error(
        "EnzymeRS works with Julia 1.12 only, because it depends on the IR and the LLVM of " *
            "that release, and this is Julia $VERSION. `juliaup add 1.12` installs it.",
    )
end

using Random: MersenneTwister

export EnzymeRSError
export Annotation, Const, Active, Duplicated, DuplicatedNoNeed, MixedDuplicated
export BatchDuplicated, BatchDuplicatedNoNeed, BatchMixedDuplicated, batch_size
export Mode, ForwardMode, ReverseMode, ReverseModeSplit
export Forward, ForwardWithPrimal, ForwardSplit, Reverse, ReverseWithPrimal
export ReverseHolomorphic, ReverseHolomorphicWithPrimal
export ReverseSplitNoPrimal, ReverseSplitWithPrimal, ReverseSplitWidth, ReverseSplitModified
export WithPrimal, NoPrimal, needs_primal
export set_strong_zero, clear_strong_zero, strong_zero, set_check_nan, clear_check_nan
export set_runtime_activity, clear_runtime_activity, runtime_activity
export set_err_if_func_written, clear_err_if_func_written
export set_abi, DefaultABI, FFIABI, InlineABI, NonGenABI
export autodiff, autodiff_deferred, autodiff_thunk, autodiff_deferred_thunk, tape_type
export gradient, gradient!, jacobian, onehot, chunkedonehot
export EnzymeRules, ignore_derivatives, within_autodiff, AutoEnzymeRS
export hvp, hvp!, hvp_and_gradient!, hessian
export make_zero, make_zero!, remake_zero!
# Written as an expression so that older Julias can parse this file and reach the message above.
eval(Expr(:public, :ForwardError, :Split, :Combined, :guess_activity, :code_derivative))
eval(Expr(:public, :test_derivative, Symbol("@import_frule"), Symbol("@import_rrule")))
eval(Expr(:public, :checkpointed, :set_tape_limit!, :tape_report, :set_launch_tape_bytes!))

include("errors.jl")
include("shadows/kinds.jl")
include("shadows/inline.jl")
include("shadows/rewrite.jl")
include("shadows/foreign.jl")
include("shadows/walk.jl")
include("shadows/floats.jl")
include("shadows/check.jl")
include("shadows/zero.jl")
include("shadows/tables.jl")
include("shadows/structure.jl")
include("shadows/overlap.jl")
include("api/annotations.jl")
include("api/config.jl")
include("api/modes.jl")
include("api/ignored_options.jl")
include("library.jl")
include("passes.jl")
include("rules/rules.jl")
include("frontend/frontend.jl")
include("runtime/reachable.jl")
include("runtime/stack.jl")
include("runtime/shared.jl")
include("runtime/tape.jl")
include("runtime/tape_size.jl")
include("runtime/temporary.jl")
include("runtime/seen_calls.jl")
include("runtime/dynamic.jl")
include("runtime/exceptions.jl")
include("runtime/dispatch.jl")
include("runtime/builtins.jl")
include("runtime/primitives.jl")
include("runtime/unknown_derivatives.jl")
include("runtime/rules.jl")
include("runtime/rule_results.jl")
include("runtime/adapted_rules.jl")
include("runtime/rule_choice.jl")
include("runtime/recorded.jl")
include("runtime/tasks.jl")
include("sweeps/root.jl")
include("sweeps/compile.jl")
include("sweeps/shared_memory.jl")
include("sweeps/call.jl")
include("sweeps/generate.jl")
include("sweeps/sweeps.jl")
include("sweeps/split_forward.jl")
include("runtime/turns.jl")
include("runtime/constancy.jl")
include("runtime/changes.jl")
include("runtime/watched.jl")
include("runtime/foreign_tasks.jl")
include("runtime/caches.jl")
include("runtime/nested_sweeps.jl")
include("runtime/nested.jl")
include("runtime/nested_rules.jl")
include("checkpoints/checkpoints.jl")
include("api/arguments.jl")
include("api/autodiff.jl")
include("api/holomorphic.jl")
include("api/thunks.jl")
include("api/split_forward.jl")
include("api/split_reverse.jl")
include("device/device.jl")
include("api/gradient.jl")
include("api/onehot.jl")
include("api/jacobian.jl")
include("api/jacobian_forward.jl")
include("api/jacobian_reverse.jl")
include("api/hessian.jl")
include("api/mistakes.jl")
include("api/code_derivative.jl")
include("api/test_derivative/test_derivative.jl")
include("api/ecosystem.jl")
include("api/nested.jl")
include("api/tape_report.jl")
include("api/precompile.jl")

end
