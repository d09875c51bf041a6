# A loop whose records are dropped from the tape, and made again when the reverse sweep needs them.
#
# Its iterations are divided into *pieces*, each of which makes as much tape as there is comfortably room for. The first
# run (`first_run.jl`) saves the state between some of the pieces. To reverse a piece, `replay.jl` puts back the latest
# such *checkpoint*, advances to the piece, and runs that with a tape.
#
#     pieces         1     2     3     4     5     6
#     checkpoints  ^                 ^                    advance through 4 and 5, saving what there is room for,
#                                                         then tape 6 and reverse it, then 5, and so on
#
# Every iteration runs as the forward sweep of its derivative, even when its tape is discarded. That keeps the structure
# of the shadows equal to that of the state, and makes a replay round exactly as the first run did.

"The loop's variables. See `crates/enzymers-core/src/julia/hand_over/frame.rs` for the layout."
mutable struct LoopFrame
    const words::Memory{Int}
    objects::Core.SimpleVector
end

# The indices of the first words.
const STOP, COUNT, HAS_ENDED = 1, 2, 3

Base.copy(frame::LoopFrame) = LoopFrame(copy(frame.words), frame.objects)

has_ended(frame::LoopFrame) = frame.words[HAS_ENDED] != 0

"""
The code of a loop. It has methods of these:

- `iterate!(body, tape, frame)` runs iterations until the loop ends, or until the frame's count has come to its stop.
- `is_shadow(body, i)` says whether the frame's object `i` is a shadow with adjoints.
- `is_checked(body, i)` says whether a replay must reproduce that object.
- `checked_words(body)` is the number of the frame's first words that a replay must reproduce.
"""
abstract type LoopBody end

struct Piece
    # The number of iterations at its end, and the size of its tape and of all earlier ones, or a little more.
    count::Int
    work::Int
end

"All that a replay starts from."
struct Checkpoint
    # The number of pieces before it.
    position::Int
    frame::LoopFrame
    state::SavedState
    generator::Random.Xoshiro
    # How far the journal had come.
    records::IdDict{Any, Int}
    noticed::Int
end

"What the replay of a piece must end in, and the shadows that hold the adjoints there."
struct Boundary
    fingerprint::UInt
    holders::Vector{Any}
end

Base.@kwdef mutable struct Loop
    const body::LoopBody
    const frames::Vector{String}
    # The loop whose first run or replay this one is a part of.
    const parent::Union{Nothing, Loop}
    # What the loop ran in.
    const tables::ShadowTables
    const journal::Journal
    const scope::Any = Compat.current_scope()
    const world::UInt = Compat.tls_world_age()
    # The objects that the frame reached at the start.
    const roots::Objects
    # The most checkpoints to keep.
    const capacity::Int = typemax(Int)
    # The pieces that are not yet reversed, and the checkpoints among them.
    const pieces::Vector{Piece} = Piece[]
    const checkpoints::Vector{Checkpoint} = Checkpoint[]
    # The bytes that the last checkpoint has added to the others.
    checkpoint_size::Int = 0
    # The stacks from before the loop, and those of its first run for as long as there is room for them.
    before::Union{Nothing, Tape} = nothing
    kept::Union{Nothing, Tape} = nothing
    # The tasks and the turns of those records.
    tasks::Union{Nothing, Tuple{Vector{Any}, Vector{Any}}} = nothing
    # During the first run: the frame, and the value of `bytes_so_far` at which the running piece ends.
    frame::Union{Nothing, LoopFrame} = nothing
    piece_end::Int = typemax(Int)
    # After it: the objects of the last state, until the reversal begins, and the end of the last piece.
    last_objects::Union{Nothing, Objects} = nothing
    boundary::Union{Nothing, Boundary} = nothing
    # Whether its replays have begun, and the loop that was active before.
    is_replaying::Bool = false
    outer_active::Union{Nothing, Loop} = nothing
    # Why it cannot be replayed, which completes the sentence "The loop ...".
    obstacle::Union{Nothing, String} = nothing
end

work(loop::Loop, pieces::Int = length(loop.pieces)) = pieces == 0 ? 0 : loop.pieces[pieces].work

function frame_roots(body::LoopBody, frame::LoopFrame; only_checked::Bool = false)::Objects
    roots = Objects()
    for i in eachindex(frame.objects)
        only_checked && !is_checked(body, i) && continue
        is_null = GC.@preserve frame unsafe_load(Ptr{Ptr{Cvoid}}(address(frame.objects)), 1 + i) == C_NULL
        is_null || push!(is_shadow(body, i) ? roots.shadows : roots.values, frame.objects[i])
    end
    return roots
end

joined(groups::Vector{Objects}) = Objects(
    Any[x for group in groups for x in group.values],
    Any[x for group in groups for x in group.shadows]
)

function all_roots(loop::Loop, frame::LoopFrame; only_checked::Bool = false)::Objects
    constants = Objects[noticed.objects for noticed in loop.journal.noticed]
    return joined(Objects[loop.roots, frame_roots(loop.body, frame; only_checked), constants...])
end

State(loop::Loop, frame::LoopFrame) = State(all_roots(loop, frame), loop.journal.variables, loop.tables)

function Boundary(loop::Loop, frame::LoopFrame, state::State)
    objects = hash_state(state, all_roots(loop, frame; only_checked = true).values)
    return Boundary(foldr(hash, view(frame.words, COUNT:checked_words(loop.body)); init = objects), state.holders)
end

"Saves the state after `position` pieces."
function add_checkpoint!(loop::Loop, store::Store, position::Int, frame::LoopFrame, state::State = State(loop, frame))
    (; journal, checkpoints), before = loop, store.size
    saved = SavedState(state, store, isempty(checkpoints) ? Snapshot() : last(checkpoints).state.snapshot)
    loop.checkpoint_size = store.size - before
    records, noticed = copy(journal.positions), length(journal.noticed)
    push!(checkpoints, Checkpoint(position, copy(frame), saved, copy(default_rng()), records, noticed))
    return saved
end

drop_checkpoint!(loop::Loop, store::Store, i::Int) = release!(store, popat!(loop.checkpoints, i).state.snapshot)

"Puts the state back, and returns a frame to go on from."
function restore!(loop::Loop, checkpoint::Checkpoint)::LoopFrame
    (; journal, tables) = loop
    for noticed in Iterators.reverse(view(journal.noticed, (checkpoint.noticed + 1):length(journal.noticed)))
        restore!(noticed.saved, tables)
    end
    restore!(checkpoint.state, tables)
    copy!(default_rng(), checkpoint.generator)
    journal.positions = copy(checkpoint.records)
    return copy(checkpoint.frame)
end

"Runs iterations until there have been `stop`."
function run_until!(loop::Loop, tape::Tape, frame::LoopFrame, stop::Int)
    frame.words[STOP] = stop
    return tape.account.discards ? unmeasured(() -> iterate!(loop.body, tape, frame)) : iterate!(loop.body, tape, frame)
end
