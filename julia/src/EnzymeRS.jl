"""
    EnzymeRS

Automatic differentiation of the LLVM IR that Julia emits. Start with [`gradient`](@ref),
[`jacobian`](@ref) and [`autodiff`](@ref). The manual is in the package's folder `docs`.
"""
module EnzymeRS

include("compat/version.jl")

export EnzymeRSError
export Annotation, Const, Active, Duplicated, DuplicatedNoNeed, MixedDuplicated
export BatchDuplicated, BatchDuplicatedFunc, BatchDuplicatedNoNeed, BatchMixedDuplicated, batch_size, get_func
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
export set_elementwise, set_overlapping, set_tape_bytes
export make_zero, make_zero!, remake_zero!
# Written as an expression so that older Julias can parse this file and reach the test of the version.
eval(Expr(:public, :ForwardError, :Split, :Combined, :guess_activity, :code_derivative))
eval(Expr(:public, :test_derivative, Symbol("@import_frule"), Symbol("@import_rrule")))
eval(Expr(:public, :checkpointed, :set_tape_limit!, :tape_report, :set_launch_tape_bytes!))
eval(Expr(:public, :implicit_solve, :run_passes, :run_passes!))

# The layers. Each imports only from those before it, which `test/package/layers.jl` checks.
include("errors/Errors.jl")
include("compat/Compat.jl")
include("layouts/Layouts.jl")
include("annotations/Annotations.jl")
include("rules/EnzymeRules.jl")
include("shadows/Shadows.jl")
include("native/Native.jl")
include("overlays/Overlays.jl")
include("frontend/Frontend.jl")
include("engine/Engine.jl")
include("checkpoints/Checkpoints.jl")
include("device/Device.jl")
include("api/API.jl")
include("libraries/Libraries.jl")
include("ported/Ported.jl")
include("precompile.jl")

using .Errors: EnzymeRSError
using .Annotations: Annotation, Const, Active, Duplicated, DuplicatedNoNeed, MixedDuplicated, BatchDuplicated
using .Annotations: BatchDuplicatedFunc, get_func
using .Annotations: BatchDuplicatedNoNeed, BatchMixedDuplicated, batch_size, Mode, ForwardMode, ReverseMode
using .Annotations: ReverseModeSplit, Forward, ForwardWithPrimal, ForwardSplit, Reverse, ReverseWithPrimal
using .Annotations: ReverseHolomorphic, ReverseHolomorphicWithPrimal, ReverseSplitNoPrimal, ReverseSplitWithPrimal
using .Annotations: ReverseSplitWidth, ReverseSplitModified, WithPrimal, NoPrimal, needs_primal, set_strong_zero
using .Annotations: clear_strong_zero, strong_zero, set_check_nan, clear_check_nan, set_runtime_activity
using .Annotations: clear_runtime_activity, runtime_activity, set_err_if_func_written, clear_err_if_func_written
using .Annotations: set_abi, DefaultABI, FFIABI, InlineABI, NonGenABI, tape_type, make_zero, ForwardError, Split
using .Annotations: Combined
using .Shadows: make_zero!, remake_zero!
using .Native: run_passes, run_passes!
using .Overlays: ignore_derivatives, within_autodiff
using .Engine: set_tape_limit!
using .Checkpoints: checkpointed
using .Device: set_elementwise, set_overlapping, set_tape_bytes, set_launch_tape_bytes!
using .API: autodiff, autodiff_deferred, autodiff_thunk, autodiff_deferred_thunk, gradient, gradient!, jacobian
using .API: onehot, chunkedonehot, AutoEnzymeRS, hvp, hvp!, hvp_and_gradient!, hessian, guess_activity
using .API: code_derivative, test_derivative, @import_frule, @import_rrule, tape_report
using .Libraries: implicit_solve
using .Ported: pmap, @parallel

const Compiler = Ported

end
