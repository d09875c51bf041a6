"""
    Mode

How a derivative is computed and what the call returns. The type parameters of modes are
private: use [`WithPrimal`](@ref), [`set_strong_zero`](@ref) and the like.
"""
abstract type Mode{Primal, StrongZero, CheckNaN} end

"""
    ForwardMode <: Mode

The type of [`Forward`](@ref) and its variants, for use in method signatures.
"""
struct ForwardMode{P, S, C} <: Mode{P, S, C} end

"The type of [`ForwardSplit`](@ref) and its variants."
struct ForwardModeSplit{P, S, C} <: Mode{P, S, C} end

"The type of [`ForwardError`](@ref) and its variants."
struct ForwardErrorMode{P, S, C} <: Mode{P, S, C} end

"""
    ReverseMode <: Mode

The type of [`Reverse`](@ref), [`ReverseHolomorphic`](@ref) and their variants, for use in method
signatures.
"""
struct ReverseMode{P, S, C, Holomorphic} <: Mode{P, S, C} end

"""
    ReverseModeSplit <: Mode

The type of [`ReverseSplitWithPrimal`](@ref) and its variants, for use in method signatures.
"""
struct ReverseModeSplit{P, S, C, Width} <: Mode{P, S, C} end

const AnyForward = Union{ForwardMode, ForwardModeSplit, ForwardErrorMode}
const AnyReverse = Union{ReverseMode, ReverseModeSplit}

"""
    Forward

Forward mode: pushes tangents from the arguments to the result. It keeps no tape, and suits few
inputs. Pass it to [`autodiff`](@ref) or [`jacobian`](@ref).
"""
const Forward = ForwardMode{false, false, false}()

"""
    ForwardWithPrimal

[`Forward`](@ref), also returning the function's value: [`autodiff`](@ref) gives `(dy, y)`, and
[`jacobian`](@ref) gives `(; derivs, val)`.
"""
const ForwardWithPrimal = ForwardMode{true, false, false}()

"""
    ForwardSplit

A mode for [`autodiff_thunk`](@ref): record the function once, then push many tangents through it.
"""
const ForwardSplit = ForwardModeSplit{false, false, false}()

"""
    EnzymeRS.ForwardError

`autodiff(ForwardError, f, Duplicated(x, error_of_x))` returns `(bound,)`, a first-order bound
on the absolute error of `f(x)` from rounding and from the error of `x`.
"""
const ForwardError = ForwardErrorMode{false, false, false}()

"""
    Reverse

Reverse mode: pulls a derivative from the result back to the arguments. It keeps a tape, and suits
few outputs. Pass it to [`gradient`](@ref), [`autodiff`](@ref) or [`jacobian`](@ref).
"""
const Reverse = ReverseMode{false, false, false, false}()

"""
    ReverseWithPrimal

[`Reverse`](@ref), also returning the function's value: [`autodiff`](@ref) gives `((d1, ..., dn), y)`,
and [`gradient`](@ref) gives `(; derivs, val)`.
"""
const ReverseWithPrimal = ReverseMode{true, false, false, false}()

"""
    ReverseHolomorphic

Reverse mode that gives the complex derivative of a holomorphic function. For any other function with a complex
result it gives the Wirtinger derivative `∂f/∂z`. It costs as much as a batch of twice the width.

```julia
autodiff(ReverseHolomorphic, z -> z * z, Active, Active(1.0 + 2.0im))  # -> ((2.0 + 4.0im,),)
```
"""
const ReverseHolomorphic = ReverseMode{false, false, false, true}()

"""
    ReverseHolomorphicWithPrimal

[`ReverseHolomorphic`](@ref), also returning the function's value: [`autodiff`](@ref) gives
`((d1, ..., dn), y)`.
"""
const ReverseHolomorphicWithPrimal = ReverseMode{true, false, false, true}()

"""
    ReverseSplitNoPrimal

A mode for [`autodiff_thunk`](@ref): reverse mode as two calls, the first of which returns `nothing`
in place of the function's value.
"""
const ReverseSplitNoPrimal = ReverseModeSplit{false, false, false, 0}()

"""
    ReverseSplitWithPrimal

A mode for [`autodiff_thunk`](@ref): reverse mode as two calls, the first of which returns the
function's value. The seed can then be chosen between the calls.
"""
const ReverseSplitWithPrimal = ReverseModeSplit{true, false, false, 0}()

Base.@constprop :aggressive @inline function with_parameter(mode::Mode, position::Int, value)
    return replace_parameter(mode, Val(position), Val(value))
end

# Generated, because a GPU's compiler would not constant-fold the construction of the new type.
@generated function replace_parameter(mode::Mode, ::Val{Position}, ::Val{Value}) where {Position, Value}
    return mode.name.wrapper{setindex!(Any[mode.parameters...], Value, Position)...}()
end

"""
    WithPrimal(mode)

The form of `mode` that returns the function's value too, as `ReverseWithPrimal` is of `Reverse`.
"""
WithPrimal(mode::Mode) = with_parameter(mode, 1, true)

"""
    NoPrimal(mode)

The form of `mode` that returns only derivatives, as `Reverse` is of `ReverseWithPrimal`.
"""
NoPrimal(mode::Mode) = with_parameter(mode, 1, false)

"""
    needs_primal(mode)
    needs_primal(config)

Whether `mode` returns the function's value, or whether a rule must. For a rule it is `true`, unless the only
method that applies requires `false`.
"""
needs_primal(::Mode{P}) where {P} = P

"""
    set_strong_zero(mode, on = true)

Makes a zero derivative stay zero when it is multiplied by `Inf` or `NaN`, at some cost in
speed. `on` may also be another mode, whose setting is taken.
"""
set_strong_zero(mode::Mode, on::Bool = true) = on ? with_parameter(mode, 2, true) : clear_strong_zero(mode)
set_strong_zero(mode::Mode, other) = set_strong_zero(mode, strong_zero(other)::Bool)

"""
    clear_strong_zero(mode)

`mode` without [`set_strong_zero`](@ref), so that zero times `Inf` is `NaN` in a derivative too.
"""
clear_strong_zero(mode::Mode) = with_parameter(mode, 2, false)

"""
    strong_zero(mode)
    strong_zero(config)

Whether [`set_strong_zero`](@ref) is on, in a mode or in the call that reached a rule.
"""
strong_zero(::Mode{P, S}) where {P, S} = S

"""
    set_check_nan(mode, on = true)

Makes the derivative throw an [`EnzymeRSError`](@ref) with the source line where it first
becomes `NaN`.
"""
set_check_nan(mode::Mode, on::Bool = true) = on ? with_parameter(mode, 3, true) : clear_check_nan(mode)

"""
    clear_check_nan(mode)

`mode` without [`set_check_nan`](@ref), so that a derivative of `NaN` is returned like any other.
"""
clear_check_nan(mode::Mode) = with_parameter(mode, 3, false)

check_nan(::Mode{P, S, C}) where {P, S, C} = C

Config(::Mode{P, S, C}, ::Val{W}) where {P, S, C, W} = Config{W, S, C, (), false}()

is_holomorphic(::ReverseMode{P, S, C, Holomorphic}) where {P, S, C, Holomorphic} = Holomorphic

"The width that a mode fixes, or 0."
mode_width(::Mode) = 0
mode_width(::ReverseModeSplit{P, S, C, Width}) where {P, S, C, Width} = Width

"""
    ReverseSplitWidth(mode, Val(W))

Fixes the batch width of a split mode. The default, 0, takes it from the annotations.
"""
function ReverseSplitWidth(mode::ReverseModeSplit, ::Val{W}) where {W}
    W isa Int && W >= 0 || refuse("Pass `Val(0)` to take it from the arguments.", "A width of ", W, " is not valid.")
    return with_parameter(mode, 4, W)
end

"""
    EnzymeRS.Split(mode)

The form of a reverse mode whose sweeps are two calls, for [`autodiff_thunk`](@ref).
"""
function Split(mode::ReverseMode{P, S, C}) where {P, S, C}
    is_holomorphic(mode) && refuse("Use `autodiff` with this mode.", "`ReverseHolomorphic` has no split form.")
    return ReverseModeSplit{P, S, C, 0}()
end
Split(mode::ReverseModeSplit) = mode

"""
    EnzymeRS.Combined(mode)

The form of a reverse mode that runs both sweeps in one call, for [`autodiff`](@ref).
"""
Combined(::ReverseModeSplit{P, S, C}) where {P, S, C} = ReverseMode{P, S, C, false}()
Combined(mode::ReverseMode) = mode

# The expression for a mode, without its switches.
mode_name(::ForwardMode{P}) where {P} = P ? "ForwardWithPrimal" : "Forward"
mode_name(::ForwardModeSplit{P}) where {P} = P ? "WithPrimal(ForwardSplit)" : "ForwardSplit"
mode_name(::ForwardErrorMode{P}) where {P} = P ? "WithPrimal(EnzymeRS.ForwardError)" : "EnzymeRS.ForwardError"

function mode_name(mode::ReverseMode{P}) where {P}
    return string("Reverse", is_holomorphic(mode) ? "Holomorphic" : "", P ? "WithPrimal" : "")
end

function mode_name(mode::ReverseModeSplit{P}) where {P}
    name = P ? "ReverseSplitWithPrimal" : "ReverseSplitNoPrimal"
    return mode_width(mode) == 0 ? name : "ReverseSplitWidth($name, Val($(mode_width(mode))))"
end

function Base.show(io::IO, mode::Union{AnyForward, AnyReverse})
    text = strong_zero(mode) ? "set_strong_zero($(mode_name(mode)))" : mode_name(mode)
    return print(io, check_nan(mode) ? "set_check_nan($text)" : text)
end
