# Base builds a range of floats from integers when its ends are simple fractions, which would
# lose their derivatives. These overlays keep Base's values and give them the derivatives of
# `start + (i - 1) * step`.

graft_extended(value::Float, surrogate::Float) = graft(value, oftype(value, surrogate))

function graft_extended(value::Compat.TwicePrecision, surrogate::Float)
    return typeof(value)(graft_extended(value.hi, surrogate), value.lo)
end

function graft_range(r::StepRangeLen, start::T, step::T) where {T <: Float}
    reference = graft_extended(r.ref, start + (r.offset - 1) * step)
    return typeof(r)(reference, graft_extended(r.step, step), r.len, r.offset)
end

function overlay(::Colon, start::T, step::T, stop::T) where {T <: Float}
    return graft_range(call_inactive(:, start, step, stop), start, step)
end

function overlay(f::typeof(Compat.range_start_stop_length), start::T, stop::T, n::Integer) where {T <: Float}
    step = (stop - start) / T(max(n - 1, 1))
    return graft_range(call_inactive(f, start, stop, n), start, step)
end

function overlay(f::typeof(Compat.range_start_step_length), start::T, step::T, n::Integer) where {T <: Float}
    return graft_range(call_inactive(f, start, step, n), start, step)
end

function overlay(f::typeof(Compat.range_step_stop_length), step::T, stop::T, n::Integer) where {T <: Float}
    return graft_range(call_inactive(f, step, stop, n), stop - T(n - 1) * step, step)
end

const FloatRange = AbstractRange{<:Float}

function overlay(f::typeof(Compat._convertSRL), ::Type{R}, r::FloatRange) where {R <: StepRangeLen{<:Float}}
    return graft_range(call_inactive(f, R, r), promote(first(r), step(r))...)
end

rounded(x::Compat.TwicePrecision) = x.hi + x.lo

# Where the result is zero, Base returns it as both parts, which would double its derivative.
function overlay(f::Union{typeof(*), typeof(/)}, x::P, y::P) where {P <: Compat.TwicePrecision{<:Float}}
    return graft_extended(call_inactive(f, x, y), f(rounded(x), rounded(y)))
end

function overlay(f::typeof(Compat.div12), x::T, y::T) where {T <: Float}
    high, low = call_inactive(f, x, y)
    return (graft(high, x / y), low)
end

# `logrange` uses these two, which work on bits.
overlay(f::typeof(Compat._log_twice64_unchecked), x::Float64) = graft_extended(call_inactive(f, x), log(x))

function overlay(f::typeof(Compat._exp_allowing_twice64), x::Compat.TwicePrecision{Float64})
    return graft(call_inactive(f, x), exp(rounded(x)))
end
