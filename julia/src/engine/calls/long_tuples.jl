# Calls with many arguments, or with a long tuple, as in `vcat(parts...)`.
#
# An `Apply` would be compiled for each length, in time that grows faster than the length. So the method's body is
# differentiated once for all lengths, with its trailing arguments in a tuple whose length is not part of its type:
#
#     vcat(a, b, c, ...)     =>     Body{Tuple{typeof(vcat), Vararg{Vector{T}}} where T, 1, Tuple{typeof(vcat), Parts}}
#
# where `Parts` is `Tuple{Vector{Float64}, Vararg{Vector{Float64}}}`. What the body does with that tuple is either
# inlined or dispatched at run time, and then comes here again.

const LONGEST_SPECIALISED_TUPLE = 16

"""
Runs the body of the method whose signature is `Declared`. Its boxes have the types in `Slots`, and hold the function
and the method's parameters. The first `Fixed` of them are arguments of their own, and any other is the trailing ones.
"""
struct Body{Declared, Fixed, Slots <: Tuple} end

function body_code(world::UInt, source, self::DataType, boxes::DataType)
    declared, fixed, slots = self.parameters
    return Compat.source_on_boxes(method -> static_values(method, unpacked(slots, fixed)), declared, slots, world)
end

"""
The static parameters of `method` for a signature with tuples of any length. One that depends on the length stays a
`TypeVar`, except in a constructor of `Generator` or `Enumerate`. Those only iterate over the tuple, so they work as well
with the abstract type for their parameter, and are then not compiled for each length.
"""
function static_values(method::Method, signature::DataType)::Vector{Any}
    values = Any[Compat.static_parameters(method, signature)...]
    is_iterator = signature.parameters[1] <: Union{Type{<:Base.Generator}, Type{<:Iterators.Enumerate}}
    for (i, T) in enumerate(values)
        is_iterator && T isa TypeVar && has_any_length(T.ub) && (values[i] = T.ub)
    end
    return values
end

has_any_length(@nospecialize(T)) = T isa DataType && Base.isvatuple(T)

"The signature of a call whose arguments after the first `fixed` are the elements of the last of `slots`."
function unpacked(slots::DataType, fixed::Int)::DataType
    types = slots.parameters
    return fixed == length(types) ? slots : Core.apply_type(Tuple, types[1:fixed]..., types[end].parameters...)
end

@eval function (::Body)(boxes::Tuple)
    $(Expr(:meta, :generated_only))
    $(Expr(:meta, :generated, body_code))
end

is_long_tuple(@nospecialize(T)) = T isa DataType && T <: Tuple && length(T.parameters) > LONGEST_SPECIALISED_TUPLE

"A supertype of the tuples with elements of these types, which does not depend on their number."
function without_length(types::Core.SimpleVector)::DataType
    T = types[1]
    return isconcretetype(T) && !any(other -> other !== T, types) ? Tuple{T, Vararg{T}} : Tuple{Any, Vararg{Any}}
end

"An `entry` of a `CachedCall` that puts the operands after the first `fixed` in a tuple, and runs a `Body`."
mutable struct PackingEntry
    const fixed::Int
    const body::ApplyEntry
end

function ((; fixed, body)::PackingEntry)(site::BoxedSite, tape::Tape, all::Core.SimpleVector)
    operands = Operands(site, all)
    rest = tuple_call(site, tape, tail_call(operands, fixed + 1, tuple))
    lists = Vector{Any}[Any[boxes[i] for i in 1:fixed] for boxes in BoxList[operands.values, operands.lanes...]]
    foreach(lane -> push!(lists[lane], rest[lane]), eachindex(lists))
    return body(site, tape, flattened(Operands(lists)))::Core.SimpleVector
end

is_long_call(types::Core.SimpleVector) = length(types) > LONGEST_SPECIALISED_TUPLE || any(is_long_tuple, types)

"`invoke(f, types, args...)` if it is a long call, or else `nothing`."
function invoke_for_any_length(site::BoxedSite, tape::Tape, operands::Operands)::Union{Nothing, Core.SimpleVector}
    length(operands) >= 4 && operands[3] isa Type{<:Tuple} || return nothing
    call = pick(operands, Any[2; 4:length(operands)])
    signature, named = Compat.typesof(call.values...), Compat.signature_type(operands[2], operands[3])
    is_long_call(signature.parameters) && signature <: named || return nothing
    entry = call_rarely(entry_for_any_length, site, tape, signature, Compat.invoked_method(named))
    return entry === nothing ? nothing : entry(site, tape, flattened(call))
end

"The `entry` for a call with this signature if it is long, or else `nothing`."
function entry_for_any_length(site::BoxedSite, tape::Tape, signature::DataType)
    match = is_long_call(signature.parameters) ? only_match(signature, Compat.tls_world_age()) : nothing
    return match === nothing ? nothing : call_rarely(entry_for_any_length, site, tape, signature, match.method)
end

function entry_for_any_length(site::BoxedSite, tape::Tape, signature::DataType, method::Union{Nothing, Method})
    method !== nothing && has_plain_body(method, signature, Compat.tls_world_age()) || return nothing
    types = signature.parameters
    fixed = Int(method.nargs) - method.isva
    slots = Any[is_long_tuple(T) ? without_length(T.parameters) : T for T in types[1:fixed]]
    rest = Core.svec(Any[Base.isType(T) ? typeof(T.parameters[1]) : T for T in types[(fixed + 1):end]]...)
    method.isva && push!(slots, length(rest) > LONGEST_SPECIALISED_TUPLE ? without_length(rest) : Tuple{rest...})
    Slots = Core.apply_type(Tuple, slots...)
    # A method whose static parameters depend on the length is compiled for each, as Julia does.
    any(has_any_length, slots) || return nothing
    exact = Compat.static_parameters(method, signature)
    for (value, own) in zip(static_values(method, unpacked(Slots, fixed)), exact)
        !(value isa TypeVar) && (value === own || has_any_length(value) && own isa Type && own <: value) ||
            return nothing
    end
    body = ApplyEntry(site, tape, Body{method.sig, fixed, Slots})
    return method.isva ? PackingEntry(fixed, body) : body
end
