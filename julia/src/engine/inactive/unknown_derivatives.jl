# Derivatives that a call cannot provide, such as that of an operand which a rule takes as `Const`.
#
# Having a shadow does not prove that a value is active: after run-time dispatch every constant has one, and so has a
# result that nothing uses. So the call assumes that the missing derivative is not needed, and that is tested:
#
#   - A derivative that flows into the call must be zero: an operand's tangent, or the result's adjoint.
#   - A derivative that should flow out of it is set to a NaN whose payload numbers the call. Derivatives are
#     linear, so this is taint tracking: the mark reaches each derivative that depends on the missing one. The
#     outermost sweep throws if one that its caller wants is marked.

"A mark is stored in the six bits after a NaN's quiet bit, which every float type has and conversions keep."
const LAST_MARK = 63

"The last mark is the core's, for a slope that is lost at a pole."
const POLE_MARK = LAST_MARK

marked_failure(shared::Shared, mark::Int) = mark == POLE_MARK ?
    shared.poles.failure :
    get(shared.unknown, mark, nothing)

mantissa_width(::Type{T}) where {T <: Float} = T === Float64 ? 52 : T === Float32 ? 23 : T === Float16 ? 10 : 7
bits_type(::Type{T}) where {T <: Float} = sizeof(T) == 8 ? UInt64 : sizeof(T) == 4 ? UInt32 : UInt16

"The leading bits of a NaN with this mark, shifted to the right: a zero sign, the exponent, the quiet bit and the mark."
function mark_bits(::Type{T}, mark::Int) where {T <: Float}
    return (typemax(bits_type(T)) >> (mantissa_width(T) - 6)) - LAST_MARK + mark
end

function store_mark!(float::Ptr{T}, mark::Int) where {T <: Float}
    bits = mark_bits(T, mark) << (mantissa_width(T) - 7)
    return unsafe_store!(Ptr{bits_type(T)}(float), bits % bits_type(T))
end

magnitude_bits(float::Ptr{T}) where {T <: Float} = unsafe_load(Ptr{bits_type(T)}(float)) << 1 >> 1

"The mark of a float. The result is not positive if it has none."
function load_mark(float::Ptr{T}) where {T <: Float}
    return Int(magnitude_bits(float) >> (mantissa_width(T) - 7)) - Int(mark_bits(T, 0))
end

"Overwrites the floats of `parts` with marked NaNs. Throws at once if some are behind a `Ptr`, and so out of reach."
function set_marks!(tape::Tape, parts::FloatParts, number::Int)
    parts.has_pointer && throw(marked_failure(tape.shared, number))
    for part in parts.found
        each_float_address(float -> store_mark!(float, number), part)
    end
    return nothing
end

function are_zero(parts::FloatParts)
    bits = Ref(UInt64(0))
    for part in parts.found
        each_float_address(float -> bits[] |= magnitude_bits(float), part)
    end
    return bits[] == 0 && !parts.has_pointer
end

"The largest mark in `shadows` that this call has made, or zero."
function mark_in(tape::Tape, shadows::Vector{Any})::Int
    largest = Ref(0)
    for part in float_parts(nothing, shadows).found
        is_foreign(part) && !may_hold(isnan, part) && continue
        each_float_address(part) do float
            # An infinity beside the pole may have made a plain NaN, which then hides the mark in a sum.
            mark = load_mark(float) == 0 && tape.shared.poles.failure !== nothing ? POLE_MARK : load_mark(float)
            return largest[] < mark && marked_failure(tape.shared, mark) !== nothing && (largest[] = mark)
        end
    end
    return largest[]
end

"""
An operand or the result of a boxed call, with the shadows that its rule must compute. In a nested derivative these are
the lanes of the innermost level, of which some hold adjoints and the others tangents.
"""
struct Shadowed
    value::Any
    tangents::Vector{Any}
    adjoints::Vector{Any}
end

"The value at `position` of `boxes`, which has `count` values and then their shadows for each lane."
function Shadowed(site::BoxedSite, boxes::Core.SimpleVector, position::Int)
    levels, count = levels_of(site), length(boxes) ÷ (1 + site.width)
    shadowed = Shadowed(boxes[position], Any[], Any[])
    for lane in ((1 + site.width) ÷ (1 + levels[end].width)):(site.width)
        list = holds_adjoints(levels, lane) ? shadowed.adjoints : shadowed.tangents
        push!(list, boxes[lane * count + position])
    end
    return shadowed
end

are_zero(@nospecialize(x), shadows::Vector{Any}) = isempty(shadows) || are_zero(float_parts(x, shadows))

"The mark for `refusal` at this site: the index of its error in `Shared.unknown`, which is added if it is new."
function mark_for(site::BoxedSite, tape::Tape, (; message, hint)::Refusal)::Int
    @lock tape.shared.lock begin
        failures = tape.shared.unknown
        known = findfirst(failure -> failure.frames === site.frames && failure.message == message, failures)
        number = @something known length(push!(failures, EnzymeRSError(message; hint, site.frames)))
        return min(number, POLE_MARK - 1)
    end
end

"A pullback that marks adjoints. Their parts are found in the first sweep, since the shadow's structure may change."
struct UnknownAdjoints
    site::BoxedSite
    refusal::Refusal
    parts::FloatParts
end

((; site, refusal, parts)::UnknownAdjoints)(tape::Tape) = set_marks!(tape, parts, mark_for(site, tape, refusal))

"A pullback that throws unless adjoints are zero."
struct UnwantedAdjoints
    site::BoxedSite
    refusal::Refusal
    parts::FloatParts
end

((; site, refusal, parts)::UnwantedAdjoints)(::Tape) = are_zero(parts) || refuse(site, refusal)

"Makes a later use of the derivatives in `parts`, which are shadows of `lane`, throw `refusal`."
function mark_unknown!(site::BoxedSite, tape::Tape, refusal::Refusal, parts::FloatParts, lane::Int)
    isempty(parts.found) && return nothing
    holds_adjoints(levels_of(site), lane) || return set_marks!(tape, parts, mark_for(site, tape, refusal))
    push!(tape.pullbacks, UnwantedAdjoints(site, refusal, parts))
    return nothing
end

"""
Call this before treating `operand` as a constant. If it has a derivative, `refusal` is thrown: at once for a tangent,
and after the reverse sweep for an adjoint. With `is_inline`, only the adjoints of its inline floats are tested.
"""
function assume_constant!(site::BoxedSite, tape::Tape, refusal::Refusal, operand::Shadowed; is_inline::Bool = false)
    (; value, tangents, adjoints) = operand
    are_zero(value, tangents) || refuse(site, refusal)
    isempty(adjoints) && return nothing
    parts = is_inline ? FloatParts(adjoints, false) : float_parts(value, adjoints)
    push!(tape.pullbacks, UnknownAdjoints(site, refusal, parts))
    return nothing
end

"""
Comes after a rule that gave its result no derivative, and gives the boxes to return in place of `returned`. If a
derivative is needed, `refusal` is thrown later.
"""
function assume_unused!(site::BoxedSite, tape::Tape, refusal::Refusal, returned::Core.SimpleVector)
    boxes, levels = Any[returned[1]], levels_of(site)
    for lane in 1:(site.width)
        # The box of a zero tangent may be a constant of the program.
        push!(boxes, holds_adjoints(levels, lane) ? returned[1 + lane] : own_boxes(returned[1 + lane]))
    end
    owned = Core.svec(boxes...)
    (; value, tangents, adjoints) = Shadowed(site, owned, 1)
    isempty(tangents) || set_marks!(tape, float_parts(value, tangents), mark_for(site, tape, refusal))
    isempty(adjoints) || push!(tape.pullbacks, UnwantedAdjoints(site, refusal, float_parts(value, adjoints)))
    return owned
end

function check_unmarked(tape::Tape, shadows::Vector{Any})
    mark = mark_in(tape, shadows)
    return mark == 0 ? nothing : throw(marked_failure(tape.shared, mark))
end

"""
Runs `body`, a reverse rule, and keeps the marks that it might lose. A solver that iterates while its residual is large,
for example, stops at a NaN and returns no NaN. So a mark on the result, or on an operand whose mark the rule has
cleared, is copied to the adjoints of all the other operands.
"""
function keeping_marks(body::F, tape::Tape, result::Shadowed, operands::Vector{Shadowed}) where {F}
    mark, before = mark_in(tape, result.adjoints), Int[mark_in(tape, each.adjoints) for each in operands]
    body()
    is_output = Bool[before[i] > 0 && mark_in(tape, operands[i].adjoints) == 0 for i in eachindex(operands)]
    mark = maximum(before[is_output]; init = mark)
    mark == 0 && return nothing
    for input in operands[.!is_output]
        set_marks!(tape, float_parts(nothing, input.adjoints), mark)
    end
    return nothing
end

"""
Throws if a derivative that a sweep hands to its caller is marked. `result` is what `run_sweeps` returns, and
`wanted` has the positions of the arguments whose derivatives the caller asked for.
"""
Base.@nospecializeinfer @noinline function check_known(
    tape::Tape,
    mode::Symbol,
    in_reverse::Bool,
    @nospecialize(result),
    @nospecialize(shadows::Tuple),
    wanted::Vector{Int},
)
    mode === :split_forward && !in_reverse && return nothing
    check_lent(tape)
    if mode === :reverse || mode === :split && in_reverse
        updated = mode === :reverse ? result[2] : result.shadows
        return check_unmarked(tape, Any[updated[i] for i in wanted])
    end
    tangents = mode === :split_forward ? result.shadows : result[2]
    return check_unmarked(tape, push!(Any[shadows[i] for i in wanted], tangents))
end
