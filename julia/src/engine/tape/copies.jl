# Copies of whole arrays on the tape, which the reverse sweep of a loop nest reads in place of the arrays. The core's
# `derive/reverse/copies` decides which nests ask for them.
#
# A copy that is still equal to its array is shared. `tape.copies` only says where to look for one. Any bytes below the
# tape's top will do if they compare equal, since those do not change until they are popped, and the nest that shares
# them is reversed before that. So the table needs no care when the tape is popped or an address is reused.
#
# The two versions of a nest may round differently, and a replay must round as the first run did. So the choice between
# them depends only on the arrays' sizes and overlap, and never on what the tape holds.

"Copies may be this many times as large as what they save, since some of them are usually shared."
const LARGEST_COPIES = 1.5
"A nest that saves more than this many times its copies is likely a time loop, and only its usual version has checkpoints."
const LARGEST_SAVING = 64

"The frame of `crates/enzymers-core/src/julia/copies.rs`."
struct CopyFrame
    objects::Ptr{Any}
    read::Int
    written::Int
    bytes::Int
end

"The elements of the frame's array number `i`. Another kind of memory gets a size that no copy is worth."
function elements_in(frame::CopyFrame, i::Int)::ByteSpan
    memory = unsafe_load(frame.objects, i)
    # `isa Memory` would be a call of the subtyping algorithm.
    T = typeof(memory)::DataType
    T.name === Memory{UInt8}.name && T.parameters[1] === :not_atomic || return (0, typemax(Int) >> 16)
    header = Ptr{Int}(address(memory))
    return (unsafe_load(header, 2), unsafe_load(header, 1) * Int(Compat.datatype_layoutsize(T)))
end

spans_meet((a, m)::ByteSpan, (b, n)::ByteSpan) = a < b + n && b < a + m

"Whether the tape has a copy of these elements at `position`."
function has_copy_at(tape::Tape, position::Int, (start, bytes)::ByteSpan)::Bool
    position <= used_bytes(tape) - bytes || return false
    copy = pointer(tape.bytes) + position
    return ccall(:memcmp, Cint, (Ptr{UInt8}, Ptr{UInt8}, Csize_t), copy, Ptr{UInt8}(start), bytes) == 0
end

"Generated code calls this before a loop nest. It answers in the frame, whose objects the caller keeps alive."
function copy_arrays!(tape::Tape)
    frame, before = unsafe_load(Ptr{CopyFrame}(tape.frame)), used_bytes(tape)
    answer = Ptr{Int}(tape.frame + fieldoffset(CopyFrame, 4))
    unsafe_store!(answer, -1)
    size = 0
    for i in 1:frame.read
        size += elements_in(frame, i)[2]
        any(j -> spans_meet(elements_in(frame, i), elements_in(frame, frame.read + j)), 1:frame.written) &&
            return nothing
    end
    frame.bytes / LARGEST_SAVING <= size <= LARGEST_COPIES * frame.bytes || return nothing
    unsafe_store!(answer, 0)
    # Records that are discarded are never read, but their size is counted.
    tape.account.discards && (tape.account.passed += size; return nothing)
    copies = tape.copies = @something tape.copies Dict{ByteSpan, Int}()
    for i in 1:frame.read
        start, bytes = elements = elements_in(frame, i)
        if !has_copy_at(tape, get(copies, elements, typemax(Int)), elements)
            copy = push_bytes!(tape, (bytes + 7) & -8)
            copies[elements] = Int(unsafe_copyto!(copy, Ptr{UInt8}(start), bytes) - pointer(tape.bytes))
        end
        unsafe_store!(answer, copies[elements] - start, 1 + i)
    end
    # One of the pushes may have begun to discard.
    unsafe_store!(answer, max(used_bytes(tape) - before, 0))
    return nothing
end
