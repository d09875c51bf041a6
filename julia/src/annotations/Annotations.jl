"""
What a user writes to ask for a derivative: annotations and modes, with the checks that they suit each other.
It computes nothing.
"""
module Annotations

using ..Errors, ..Layouts

export Active, Annotation, AnyForward, AnyReverse, Batch, BatchDuplicated, BatchDuplicatedNoNeed, Batched
export BatchMixedDuplicated, Combined, Config, Const, DefaultABI, Duplicated, DuplicatedNoNeed, FFIABI, Forward
export ForwardError, ForwardErrorMode, ForwardMode, ForwardModeSplit, ForwardSplit, ForwardWithPrimal, InlineABI
export Level, Mixed, MixedDuplicated, Mode, NonGenABI, NoPrimal, Reverse, ReverseHolomorphic
export ReverseHolomorphicWithPrimal, ReverseMode, ReverseModeSplit, ReverseSplitModified, ReverseSplitNoPrimal
export ReverseSplitWidth, ReverseSplitWithPrimal, ReverseWithPrimal, Single, Split, TypeArgument, WithPrimal, annotate
export argument_code, batch_size, check_annotations, check_nan, check_result_type, check_width, clear_check_nan
export clear_err_if_func_written, clear_runtime_activity, clear_strong_zero, each_lane, holds_adjoints, is_holomorphic
export checking_stores, checks_stores, is_measured, is_nested, lane_count, levels_of, make_zero, needs_no_seed
export needs_primal, own, pack, primal
export refuse_result, refuse_shadow_type, runtime_activity, set_abi, set_check_nan, set_err_if_func_written
export set_runtime_activity, set_strong_zero, strong_zero, tape_type, unwrap_type, wants_tangent, with_parameter
export BatchDuplicatedFunc, cannot_receive, get_func, refuse_immutable_shadow, wrap_type

# Rules call these, so they are declared before `EnzymeRules`. `Shadows` and `API` add the methods.
function make_zero end
function tape_type end

# Functions with methods in several files.
function batch_size end
function check_nan end
function levels_of end
function needs_primal end
function runtime_activity end
function strong_zero end

include("annotations.jl")
include("config.jl")
include("modes.jl")
include("ignored_options.jl")
include("calls.jl")
include("checks.jl")

end
