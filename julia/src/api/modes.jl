"""
    Mode

How a derivative is computed and what the call returns. The type parameters of modes are
private: use [`WithPrimal`](@ref), [`set_strong_zero`](@ref) and the like.
"""
abstract type Mode{Primal, StrongZero, CheckNaN} end

"The type of [`Forward`](@ref) and its variants."
struct ForwardMode{P, S, C} <: Mode{P, S, C} end

"The type of [`ForwardSplit`](@ref) and its variants."
struct ForwardModeSplit{P, S, C} <: Mode{P, S, C} end

"The type of [`ForwardError`](@ref) and its variants."
struct ForwardErrorMode{P, S, C} <: Mode{P, S, C} end

"The type of [`Reverse`](@ref), [`ReverseHolomorphic`](@ref) and their variants."
struct ReverseMode{P, S, C, Holomorphic} <: Mode{P, S, C} end

"The type of [`ReverseSplitWithPrimal`](@ref) and its variants."
struct ReverseModeSplit{P, S, C, Width} <: Mode{P, S, C} end

const AnyForward = Union{ForwardMode, ForwardModeSplit, ForwardErrorMode}
const AnyReverse = Union{ReverseMode, ReverseModeSplit}

"Forward mode: pushes tangents from the arguments to the result. Suits few inputs."
const Forward = ForwardMode{false, false, false}()

"[`Forward`](@ref), also returning the function's value."
const ForwardWithPrimal = ForwardMode{true, false, false}()

"For [`autodiff_thunk`](@ref): record the function once, then push many tangents through it."
const ForwardSplit = ForwardModeSplit{false, false, false}()

"""
`autodiff(ForwardError, f, Duplicated(x, error_of_x))` returns `(bound,)`, a first-order bound
on the absolute error of `f(x)` from rounding and from the error of `x`.
"""
const ForwardError = ForwardErrorMode{false, false, false}()

"Reverse mode: pulls a derivative from the result back to the arguments. Suits few outputs."
const Reverse = ReverseMode{false, false, false, false}()

"[`Reverse`](@ref), also returning the function's value."
const ReverseWithPrimal = ReverseMode{true, false, false, false}()

"Reverse mode that gives the complex derivative of a function which the caller knows to be holomorphic."
const ReverseHolomorphic = ReverseMode{false, false, false, true}()

"[`ReverseHolomorphic`](@ref), also returning the function's value."
const ReverseHolomorphicWithPrimal = ReverseMode{true, false, false, true}()

"For [`autodiff_thunk`](@ref): reverse mode as two calls, the first of which returns no value."
const ReverseSplitNoPrimal = ReverseModeSplit{false, false, false, 0}()

"For [`autodiff_thunk`](@ref): reverse mode as two calls, the first of which returns the value."
const ReverseSplitWithPrimal = ReverseModeSplit{true, false, false, 0}()

Base.@constprop :aggressive @inline function with_parameter(
    mode::Mode,
    position::Int,
    value,
)
    return replace_parameter(mode, Val(position), Val(value))
end

# Generated, because a GPU's compiler would not fold it.
@generated function replace_parameter(
    mode::Mode,
    ::Val{Position},
    ::Val{Value},
) where {Position, Value}
    return mode.name.wrapper{setindex!(Any[mode.parameters...], Value, Position)...}()
end

"`WithPrimal(mode)` is `mode` returning the function's value too."
WithPrimal(mode::Mode) = with_parameter(mode, 1, true)

"`NoPrimal(mode)` is `mode` returning only derivatives."
NoPrimal(mode::Mode) = with_parameter(mode, 1, false)

"`needs_primal(mode)` says whether `mode` returns the function's value."
needs_primal(::Mode{P}) where {P} = P

"""
    set_strong_zero(mode, on = true)

Makes a zero derivative stay zero when it is multiplied by `Inf` or `NaN`, at some cost in
speed. `on` may also be another mode, whose setting is taken.
"""
set_strong_zero(mode::Mode, on::Bool = true) = on ?
    with_parameter(mode, 2, true) :
    clear_strong_zero(mode)
set_strong_zero(mode::Mode, other) = set_strong_zero(mode, strong_zero(other)::Bool)

"`clear_strong_zero(mode)` undoes [`set_strong_zero`](@ref)."
clear_strong_zero(mode::Mode) = with_parameter(mode, 2, false)

"`strong_zero(mode)` says whether [`set_strong_zero`](@ref) is on."
strong_zero(::Mode{P, S}) where {P, S} = S

"""
    set_check_nan(mode, on = true)

Makes the derivative throw an [`EnzymeRSError`](@ref) with the source line where it first
becomes `NaN`.
"""
set_check_nan(mode::Mode, on::Bool = true) = on ?
    with_parameter(mode, 3, true) :
    clear_check_nan(mode)

"`clear_check_nan(mode)` undoes [`set_check_nan`](@ref)."
clear_check_nan(mode::Mode) = with_parameter(mode, 3, false)

check_nan(::Mode{P, S, C}) where {P, S, C} = C

Config(::Mode{P, S, C}, ::Val{W}) where {P, S, C, W} = Config{W, S, C, (), false}()

is_holomorphic(
    ::ReverseMode{P, S, C, Holomorphic},
) where {P, S, C, Holomorphic} = Holomorphic

"The width that a mode fixes, or 0."
mode_width(::Mode) = 0
mode_width(::ReverseModeSplit{P, S, C, Width}) where {P, S, C, Width} = Width

"""
    ReverseSplitWidth(mode, Val(W))

Fixes the batch width of a split mode. The default, 0, takes it from the annotations.
"""
function ReverseSplitWidth(mode::ReverseModeSplit, ::Val{W}) where {W}
    W isa Int && W >= 0 ||
        refuse(
            "Pass `Val(0)` to take it from the arguments.",
            "A width of ",
            W,
            " is not valid.",
        )
    return with_parameter(mode, 4, W)
end

"""
    ReverseSplitModified(mode, Val(flags))

Returns `mode`: every argument may always be overwritten between the two sweeps.
"""
ReverseSplitModified(mode::ReverseModeSplit, ::Val) = mode

"`Split(mode)` is the split form of a reverse mode."
function Split(mode::ReverseMode{P, S, C}) where {P, S, C}
    is_holomorphic(mode) &&
        refuse("Use `autodiff` with this mode.", "`ReverseHolomorphic` has no split form.")
    return ReverseModeSplit{P, S, C, 0}()
end
Split(mode::ReverseModeSplit) = mode

"`Combined(mode)` is the form of a reverse mode that runs both sweeps in one call."
Combined(::ReverseModeSplit{P, S, C}) where {P, S, C} = ReverseMode{P, S, C, false}()
Combined(mode::ReverseMode) = mode

"Returns `mode`: activity that is known only at run time is always handled."
set_runtime_activity(mode::Mode, _ = true) = mode

"Returns `mode`; see [`set_runtime_activity`](@ref)."
clear_runtime_activity(mode::Mode) = mode

"Always true; see [`set_runtime_activity`](@ref)."
runtime_activity(::Mode) = true

"Returns `mode`: values that pass through a function's captured buffers keep their derivatives."
set_err_if_func_written(mode::Mode) = mode

"Returns `mode`; see [`set_err_if_func_written`](@ref)."
clear_err_if_func_written(mode::Mode) = mode

abstract type ABI end

"A tag for [`set_abi`](@ref), without effect."
struct FFIABI <: ABI end

"A tag for [`set_abi`](@ref), without effect."
struct InlineABI <: ABI end

"A tag for [`set_abi`](@ref), without effect."
struct NonGenABI <: ABI end

"Another name for [`FFIABI`](@ref)."
const DefaultABI = FFIABI

"Returns `mode`: there is one way of calling a derivative."
set_abi(mode::Mode, ::Type{<:ABI}) = mode
