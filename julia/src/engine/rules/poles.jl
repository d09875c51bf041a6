# Reports for a call with a rule what the core's watches cannot see in it (`inactive/poles.jl`): that it has made the
# infinity of a pole, or may have made one finite again.

"Whether a function with rules only passes infinities on, from GPU arrays to GPU arrays."
keeps_infinities(_) = false

"Whether `test`, which holds for no finite float, holds for any float in `x`."
holds_special(test::F, x::Union{Float32, Float64}) where {F} = test(x)

const HardwareFloat = Union{Float32, Float64, ComplexF32, ComplexF64}

# Without an early exit, the loop is vectorised.
function holds_special(test::F, x::Union{Array{T}, SubArray{T, <:Any, <:Array}}) where {F, T <: HardwareFloat}
    found = false
    for element in x
        found |= test(real(element)) | test(imag(element))
    end
    return found
end

# A struct of arrays is searched without an allocation.
@inline function holds_special(test::F, x::T)::Bool where {F, T}
    holds_floats(T) || return false
    is_plain = is_tree(T) && fieldcount(T) in 1:16 && !(T <: AbstractArray) && !may_be_partial(T) && !is_foreign(x)
    return is_plain ?
        any(ntuple(i -> holds_special(test, getfield(x, i)), Val(fieldcount(T)))) :
        has_special_part(test, x)
end

Base.@nospecializeinfer function has_special_part(test::F, @nospecialize(x))::Bool where {F}
    found = Ref(false)
    for part in float_parts(nothing, Any[x]).found
        if is_foreign(part)
            found[] |= may_hold(test, part)::Bool
        else
            each_float_address(float -> found[] |= test(special_value(float)), part)
        end
    end
    return found[]
end

"An infinity or a NaN if the float is one, and otherwise zero. It does not convert, which `BFloat16` may not support."
function special_value(float::Ptr{T}) where {T <: Float}
    bits, infinity = magnitude_bits(float), mark_bits(T, 0) >> 7 << mantissa_width(T)
    return bits < infinity ? 0.0 : bits == infinity ? Inf : NaN
end

is_infinite_operand(x::Annotation) = !(x isa Const) && holds_special(isinf, x.val)

"""
Whether a reverse rule is given what may be the infinity of a pole. It could make that finite without saying so. Its
operands are searched only once the call has passed a pole.
"""
@inline function may_absorb(tape::Tape, annotated::Tuple)
    has_happened(tape, :infinity) && !keeps_infinities(annotated[1].val) || return false
    return any(map(is_infinite_operand, annotated))
end

"The pullback that reports such a rule as an absorber."
struct UnseenAbsorber
    site::BoxedSite
end

((; site)::UnseenAbsorber)(tape::Tape) = note_event!(tape, :absorber, site)

searches_outputs(::RuleCall{<:RuleShape{M, C, A, O, U, Written}}) where {M, C, A, O, U, Written} = Written !== nothing

"A rule may write one element of a long array. Searching that after each call would take quadratic time."
const LONGEST_SHORT_OUTPUT, MOST_LONG_SEARCHES = 256, 64

const UNSEARCHED_OUTPUT = Refusal(
    "an infinity is made finite, and may be that of a pole, in an argument that rules write too often for it to be searched",
    "Give the rule a view of only the elements that it writes. If the infinity is a mask, use a large finite number.",
)

"Whether an argument that a rule has written holds an infinity. One that is not searched is reported as a pole in any case."
function has_written_infinity(site::BoxedSite, tape::Tape, output)::Bool
    is_short = output isa AbstractArray && length(output) <= LONGEST_SHORT_OUTPUT
    (is_short || (tape.shared.poles.searches += 1) <= MOST_LONG_SEARCHES) && return holds_special(isinf, output)
    has_happened(tape, :pole) || call_rarely(note_event!, tape, :pole, site, UNSEARCHED_OUTPUT)
    return false
end

"""
Comes after the first sweep of a rule, whose result is `y`, and reports a pole if an output is infinite and no other operand
is. `tangents` are those of `y` in forward mode.
"""
@inline function watch_rule_poles(
    site::BoxedSite,
    tape::Tape,
    call::RuleCall{<:RuleShape{M, C, A, O, U, Written}},
    y,
    tangents,
) where {M, C, A, O, U, Written}
    (; annotated), skipped = call, length(Written) - length(call.annotated)
    is_written = ntuple(i -> Written[skipped + i], Val(length(annotated)))
    is_output = map(annotated, is_written) do x, may_change
        may_change && !(x isa Union{Const, Active}) && has_mutable_floats(typeof(x.val)) || return false
        return has_written_infinity(site, tape, x.val)
    end
    is_result = !any(map(
        (x, may_change) -> may_change && !isbits(y) && shares_memory(x.val, y),
        annotated,
        is_written,
    )) &&
        holds_special(isinf, y)
    is_result || any(is_output) || return nothing
    return call_rarely(report_rule_pole, site, tape, call, is_result ? Some(tangents) : nothing, findfirst(is_output))
end

"The infinity is in the result if there are `tangents`, and otherwise in the operand at `position`."
Base.@nospecializeinfer function report_rule_pole(
    site::BoxedSite,
    tape::Tape,
    @nospecialize(call::RuleCall),
    @nospecialize(tangents::Union{Nothing, Some}),
    position::Union{Nothing, Int},
)
    operands = Any[call.annotated...]
    output = tangents === nothing ? popat!(operands, position) : nothing
    any(is_infinite_operand, operands) && return nothing
    # The slope at a pole is infinite too, unlike that of a mask. Reverse mode cannot tell.
    is_reversed(call) ||
        holds_special(!isfinite, output === nothing ? something(tangents) : output.dval) ||
        return nothing
    note_infinity!(tape)
    return note_event!(tape, :pole, site)
end
