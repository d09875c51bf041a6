# Reads and writes values as their leaves, without boxing them: in the *frame* of a typed call, and on the tape.
# `crates/enzymers-core/src/julia/typed_calls.rs` describes the frame.

"Where the leaves of a value go. Each scalar takes whole words. `objects` is an address in a frame, or a `Tape`."
struct LeafSlot{Objects}
    scalars::Ptr{UInt8}
    objects::Objects
end

leaf_bytes(leaf::Leaf)::Int = is_object(leaf) ? 0 : cld(Core.sizeof(leaf.type), 8) * 8

"The bytes that the scalars of a `T` take, and the number of its objects."
Base.@assume_effects :foldable :nothrow function slot_size(@nospecialize(T))::Tuple{Int, Int}
    bytes, objects = 0, 0
    for leaf in value_leaves(T)
        bytes, objects = bytes + leaf_bytes(leaf), objects + is_object(leaf)
    end
    return bytes, objects
end

# Julia does not take such a store to let `x` escape. If it saw where `x` is allocated, it could move that to the stack.
Base.@nospecializeinfer @noinline put_object!(frame::Ptr{Any}, i::Int, @nospecialize(x)) = unsafe_store!(frame, x, i)

put_object!(tape::Tape, ::Int, @nospecialize(x)) = push_object!(tape, x)
take_object!(frame::Ptr{Any}, i::Int) = unsafe_load(frame, i)
take_object!(tape::Tape, ::Int) = pop_object!(tape)

function write_code(@nospecialize(T))
    code, offset, count = Expr(:block, Expr(:meta, :inline)), 0, 0
    for leaf in value_leaves(T)
        value = read_leaf(:x, leaf)
        if is_object(leaf)
            push!(code.args, :(put_object!(slot.objects, $(count += 1), $value)))
        else
            push!(code.args, :(unsafe_store!(Ptr{$(leaf.type)}(slot.scalars + $offset), $value)))
        end
        offset += leaf_bytes(leaf)
    end
    return Expr(:block, code, nothing)
end

@generated write_value!(slot::LeafSlot, ::Type{T}, x) where {T} = write_code(T)

# The objects are taken from last to first, since the tape is a stack.
function read_code(@nospecialize(T))
    code, parts, offset, count = Expr(:block), Any[], 0, 0
    for leaf in value_leaves(T)
        if is_object(leaf)
            name = Symbol(:object, count += 1)
            pushfirst!(code.args, :($name = take_object!(slot.objects, $count)))
            # Asserting an immutable type would let Julia move the value to another box.
            push!(parts, ismutabletype(leaf.type) ? :($name::$(leaf.type)) : name)
        else
            push!(parts, :(unsafe_load(Ptr{$(leaf.type)}(slot.scalars + $offset))))
        end
        offset += leaf_bytes(leaf)
    end
    return Expr(:block, Expr(:meta, :inline), code, build_value!(T, parts))
end

@generated read_value(slot::LeafSlot, ::Type{T}) where {T} = read_code(T)

function floats_code(@nospecialize(T), adds::Bool)
    code, parts, offset = Expr(:block, Expr(:meta, :inline)), Any[], 0
    for leaf in value_leaves(T)
        own, pointer = read_leaf(:x, leaf), :(Ptr{$(leaf.type)}(slot.scalars + $offset))
        push!(parts, is_float(leaf) ? :(unsafe_load($pointer)) : own)
        adds && is_float(leaf) && push!(code.args, :(unsafe_store!($pointer, float_sum($(parts[end]), $own))))
        offset += leaf_bytes(leaf)
    end
    return Expr(:block, code, adds ? nothing : build_value!(T, parts))
end

"Adds the inline floats of `x` to those in `slot`."
@generated add_adjoints!(slot::LeafSlot, x::T) where {T} = floats_code(T, true)

"`x` with the inline floats that are in `slot`."
@generated with_adjoints(slot::LeafSlot, x::T) where {T} = floats_code(T, false)

"The frame of a typed call. `Types` has the types of the operands, and then that of the result."
struct Frame{Types <: Tuple}
    start::LeafSlot{Ptr{Any}}
end

function Frame{Types}(tape::Tape) where {Types <: Tuple}
    return Frame{Types}(LeafSlot(tape.frame + 8, unsafe_load(Ptr{Ptr{Any}}(tape.frame)) + 16))
end

"The `slot_size` of all that comes before each of `Types` in a lane, and lastly that of the whole lane."
Base.@assume_effects :foldable :nothrow function slot_starts(@nospecialize(Types))
    starts = Tuple{Int, Int}[(0, 0)]
    for T in Types.parameters
        push!(starts, starts[end] .+ slot_size(T))
    end
    return (starts...,)
end

"The slot of the operand or result at `position`. Lane 0 has the values."
@inline function slot_at((; start)::Frame{Types}, position::Int, lane::Int) where {Types}
    starts = slot_starts(Types)::NTuple{fieldcount(Types) + 1, Tuple{Int, Int}}
    (bytes, objects), (lane_bytes, lane_objects) = starts[position], starts[end]
    return LeafSlot(start.scalars + (bytes + lane * lane_bytes), start.objects + 8 * (objects + lane * lane_objects))
end

@inline result_slot(frame::Frame{Types}, lane::Int) where {Types} = slot_at(frame, fieldcount(Types), lane)

@inline function write_result!(frame::Frame{Types}, lane::Int, y) where {Types}
    R = fieldtype(Types, fieldcount(Types))
    return write_value!(result_slot(frame, lane), R, y::R)
end

"Code that reads each operand of `frame` in one lane. One that has no shadow stands for itself."
function operands_code(Types::DataType, lane::Int, @nospecialize(is_active::Tuple))
    code = Any[]
    for i in 1:(length(Types.parameters) - 1)
        T = Types.parameters[i]
        own = lane > 0 && is_active[i] && holds_floats(T) ? lane : 0
        push!(code, Base.isType(T) ? QuoteNode(T.parameters[1]) : :(read_value(slot_at(frame, $i, $own), $T)))
    end
    return code
end

"Says that a `T` is next on the tape. Dispatch on this is faster than on a type, and `Pushed{T}` keeps it alive."
struct Pushed{T} end

"Pushes `x` on the tape, and then the address of its `Pushed`."
@inline function push_value!(tape::Tape, x::T) where {T}
    bytes = slot_size(T)[1]
    start = push_bytes!(tape, bytes + 8)
    unsafe_store!(Ptr{Ptr{UInt8}}(start + bytes), address(Pushed{T}()))
    return write_value!(LeafSlot(start, tape), T, x)
end

last_pushed(tape::Tape) = unsafe_load(Ptr{Any}(tape.cursor - 8))

@inline function pop_value!(tape::Tape, ::Pushed{T}) where {T}
    return read_value(LeafSlot(tape.cursor -= slot_size(T)[1] + 8, tape), T)
end
