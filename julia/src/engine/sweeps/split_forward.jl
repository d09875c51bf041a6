# Split forward mode. The record sweep runs the function once and fills a tape. Each push sweep then reads that tape to
# compute tangents. One method of `run_sweeps` serves both, so each takes primals and shadows, although the record sweep
# uses only the primals and a push sweep only the shadows.

"The contents of a record sweep's tape, which push sweeps only read."
struct Records
    bytes::Memory{UInt8}
    objects::Memory{Any}
    # The tape's `pullbacks` in reverse order, so that `pop!` yields the boxed calls from first to last.
    calls::Vector{Any}
end

"Moves the contents of `tape` into `Records`, and returns `tape` to the pool."
function take_records!(tape::Tape)
    used, count = used_bytes(tape), tape.object_count
    bytes = copyto!(Memory{UInt8}(undef, used), 1, tape.bytes, 1, used)
    objects = unsafe_copyto!(Memory{Any}(undef, count), 1, tape.objects, 1, count)
    foreach(i -> Compat._unsetindex!(tape.objects, i), 1:count)
    tape.object_count = 0
    calls = reverse(tape.pullbacks)
    empty!(tape.pullbacks)
    release_tape(tape)
    return Records(bytes, objects, calls)
end

"Points the empty tape `reader` at the start of `records`, runs `body()`, and returns `reader` to the pool."
function read_records(body::F, reader::Tape, (; bytes, objects, calls)::Records) where {F}
    own_objects = reader.objects
    reader.cursor, reader.objects = pointer(bytes), objects
    append!(reader.pullbacks, calls)
    result = GC.@preserve bytes body()
    reader.objects, reader.object_count = own_objects, 0
    release_tape(reader)
    return result
end

"All that a record sweep leaves for its push sweeps."
struct Recording
    sweep::Sweep
    records::Records
    # The schedule of the tasks, which each push sweep copies into its `TaskOrder.turns`.
    turns::Vector{Any}
end

"Runs the function, and gives a `Recording` and the result. Only the type of `shadows` matters."
function record_sweep(config::Config, want::Val, primals::Tuple, shadows::Tuple)
    R, tape = result_type(primals), acquire_tape()
    sweep, y, _ = first_sweep(job(Val(:split_forward), config, want, R), tape, primals, shadows)
    turns = recorded_turns(tape)
    return Recording(sweep, take_records!(tape), turns), y.value::R
end

"Gives a tuple of the result's tangents if they are wanted. Only the type of `primals` matters."
function push_sweep(
    config::Config{W},
    want::Val{Want},
    recording::Recording,
    primals::Tuple,
    shadows::Tuple,
) where {W, Want}
    R = result_type(primals)
    job(Val(:split_forward), config, want, R) === recording.sweep.job ||
        refuse(
            "Call `record` again.",
            "The function has been redefined with another result type since this tape was made.",
        )
    reader = acquire_tape()
    append!(reader.shared.order.turns, recording.turns)
    dys = read_records(() -> second_sweep(recording.sweep, reader, shadows, Box(nothing)), reader, recording.records)
    return Want ? map(dy -> dy.value::R, dys::NTuple{W, Outcome{stored_type(R)}}) : nothing
end
