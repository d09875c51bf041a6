# Base builds a range of floats from integers when its ends are simple fractions, which would
# lose their derivatives. These overlays keep Base's values and give them the derivatives of
# `start + (i - 1) * step`.

graft_extended(value::Float, surrogate::Float) = graft(value, oftype(value, surrogate))

function graft_extended(value::Base.TwicePrecision, surrogate::Float)
    return typeof(value)(graft_extended(value.hi, surrogate), value.lo)
end

function graft_range(r::StepRangeLen, start::T, step::T) where {T <: Float}
    reference = graft_extended(r.ref, start + (r.offset - 1) * step)
    return typeof(r)(reference, graft_extended(r.step, step), r.len, r.offset)
end

@essential function overlay(::Colon, start::T, step::T, stop::T) where {T <: Float}
    return graft_range(call_inactive(:, start, step, stop), start, step)
end

@essential function overlay(f::typeof(Base.range_start_stop_length), start::T, stop::T, count::Integer) where {T <:
    Float}
    step = (stop - start) / T(max(count - 1, 1))
    return graft_range(call_inactive(f, start, stop, count), start, step)
end

@essential function overlay(f::typeof(Base.range_start_step_length), start::T, step::T, count::Integer) where {T <:
    Float}
    return graft_range(call_inactive(f, start, step, count), start, step)
end

@essential function overlay(f::typeof(Base.range_step_stop_length), step::T, stop::T, count::Integer) where {T <: Float}
    return graft_range(call_inactive(f, step, stop, count), stop - T(count - 1) * step, step)
end

@essential function overlay(f::typeof(Base._convertSRL), ::Type{R}, r::AbstractRange{<:Float}) where {R <:
    StepRangeLen{<:Float}}
    return graft_range(call_inactive(f, R, r), promote(first(r), step(r))...)
end

rounded(x::Base.TwicePrecision) = x.hi + x.lo

# Where the result is zero, Base returns it as both parts, which would double its derivative.
@essential function overlay(f::Union{typeof(*), typeof(/)}, x::P, y::P) where {P <: Base.TwicePrecision{<:Float}}
    return graft_extended(call_inactive(f, x, y), f(rounded(x), rounded(y)))
end

@essential function overlay(f::typeof(Base.div12), x::T, y::T) where {T <: Float}
    high, low = call_inactive(f, x, y)
    return (graft(high, x / y), low)
end

# `logrange` uses these two, which work on bits.
@essential overlay(f::typeof(Base._log_twice64_unchecked), x::Float64) = graft_extended(call_inactive(f, x), log(x))

@essential function overlay(f::typeof(Base._exp_allowing_twice64), x::Base.TwicePrecision{Float64})
    return graft(call_inactive(f, x), exp(rounded(x)))
end
