# A run-time test that floats do not depend on the active arguments.
#
# Beside run-time dispatch, activity analysis must call most floats active. A construct that is wrong
# only for a float with a derivative is therefore tested as it runs. Forward mode looks at the tangents.
# Reverse mode has none, so it makes the adjoints NaN: that reaches the gradient if and only if the
# floats depend on an argument, and the refusal is thrown at the end.

"Calls `f(pointer)` on each float that lies within an object or a box."
Base.@nospecializeinfer function each_float_address(f::F, @nospecialize(holder)) where {F}
    # A closure over a box could hold a copy of it.
    start = address(holder)
    GC.@preserve holder each_float((offset, T) -> f(Ptr{T}(start + offset)), holder)
    return nothing
end

function each_float_address(f::F, holder::GenericMemory{K, E}) where {F, K, E}
    (Base.allocatedinline(E) && has_inline_floats(E)) || return nothing
    GC.@preserve holder for i in eachindex(holder)
        start = Ptr{UInt8}(holder.ptr) + (i - 1) * Base.elsize(holder)
        if E <: Float
            f(Ptr{E}(start))
        elseif isassigned(holder, i)
            each_float((offset, T) -> f(Ptr{T}(start + offset)), holder[i])
        end
    end
    return nothing
end

function has_float(predicate::P, holders::Vector{Any}) where {P}
    found = Ref(false)
    for holder in holders
        each_float_address(float -> found[] |= predicate(unsafe_load(float))::Bool, holder)
    end
    return found[]
end

"Makes the adjoints in these objects and boxes NaN."
struct Poison
    holders::Vector{Any}
end

function (poison::Poison)(::Tape)
    for holder in poison.holders
        each_float_address(float -> unsafe_store!(float, NaN), holder)
    end
    return nothing
end

"Throws `refusal`, now or after the reverse sweep, if these shadows, one for each lane, have a derivative."
function require_constant(
    site::BoxedSite,
    tape::Tape,
    refusal::Refusal,
    shadows::Vector{Any},
)
    levels = levels_of(site)
    for lane in eachindex(shadows)
        holders = float_holders(shadows[lane:lane])
        if !holds_adjoints(levels, lane)
            has_float(!iszero, holders) && refuse(site, refusal.hint, refusal.message)
        elseif has_float(Returns(true), holders)
            # The gradient of an inner level is the program's own data, which nothing checks.
            tape.shared.outer === nothing || refuse(site, refusal.hint, refusal.message)
            error = EnzymeRSError(refusal.message; refusal.hint, site.frames)
            tape.shared.outside.deferred = error
            push!(tape.pullbacks, Poison(holders))
        end
    end
    return nothing
end

# The run time sees only the record sweep of a builtin's call, which has no shadows to test.
require_constant(::RecordedSite, ::Tape, ::Refusal, ::Vector{Any}) = nothing

"The same for every constant that has a shadow, and for what other tasks have been sent."
function require_constants(site::BoxedSite, tape::Tape, refusal::Refusal)
    (; shared) = tape
    lanes = Any[]
    @lock shared.lock for lane in 1:(site.width)
        shadows = collect(Any, values(shadow_table(shared, lane)))
        append!(shadows, shared.outside.sent[lane:(site.width):end])
        for (place, boxes) in shared.places
            place isa GlobalRef && lane < length(boxes) && push!(shadows, boxes[1 + lane])
        end
        push!(lanes, shadows)
    end
    return require_constant(site, tape, refusal, lanes)
end

require_constants((; site)::RecordedSite, ::Tape, refusal::Refusal) = refuse(
    site,
    refusal.hint,
    refusal.message,
)

"Comes after the reverse sweep, with the shadows of the arguments."
@inline function check_deferred_refusal(tape::Tape, shadows::Tuple)
    error = tape.shared.outside.deferred
    error !== nothing && has_float(isnan, float_holders(Any[shadows])) && throw(error)
    return nothing
end

# The operands are `call_watched, require_constant, refusal, x`.
function watched_call(
    ::typeof(require_constant),
    site::BoxedSite,
    tape::Tape,
    operands::Operands,
)
    require_constant(site, tape, operands[3]::Refusal, shadows_at(operands, 4))
    return constant_result(site, tape, nothing)
end

function watched_call(
    f::typeof(require_constant),
    (; site)::RecordedSite,
    ::Tape,
    ::Operands,
)
    return Recorded(nothing, (reader, pushed) -> watched_call(f, site, reader, pushed))
end
