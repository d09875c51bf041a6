# The two sweeps of split forward mode. One method serves both, and takes primals and shadows, of
# which each sweep uses only its own.

"The contents of a record sweep's tape, which push sweeps only read."
struct Recording
    job::Job
    # The contents fit only the code that wrote them, whatever is redefined afterwards.
    world::UInt
    bytes::Memory{UInt8}
    objects::Memory{Any}
    # The first is at the end.
    replays::Vector{Any}
end

"Empties `tape` into a `Recording`."
function take_recording!(job::Job, tape::Tape)
    used, count = Int(tape.cursor - pointer(tape.bytes)), tape.object_count
    bytes = copyto!(Memory{UInt8}(undef, used), 1, tape.bytes, 1, used)
    objects = unsafe_copyto!(Memory{Any}(undef, count), 1, tape.objects, 1, count)
    foreach(i -> Base._unsetindex!(tape.objects, i), 1:count)
    tape.object_count = 0
    replays = reverse(tape.pullbacks)
    empty!(tape.pullbacks)
    return Recording(job, Base.tls_world_age(), bytes, objects, replays)
end

"Runs the function, and gives a `Recording` and the result. Only the type of `shadows` matters."
function record_sweep(config::Config, want::Val, primals::Tuple, shadows::Tuple)
    R, tape = result_type(primals), acquire_tape()
    task = job(Val(:split_forward), config, want, R)
    y = run_sweeps(task, tape, primals, shadows, nothing, false)::Outcome
    recording = take_recording!(task, tape)
    release_tape(tape)
    return recording, y.value::R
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
    task = job(Val(:split_forward), config, want, R)
    task === recording.job ||
        refuse(
            "Call `record` again.",
            "The function has been redefined with another result type since this tape was made.",
        )
    reader = acquire_tape()
    dys = read_recording(reader, recording.bytes, recording.objects, recording.replays) do
        return Base.invoke_in_world(recording.world, run_sweeps, task, reader, primals, shadows, nothing, true)
    end
    release_tape(reader)
    return Want ? map(dy -> dy.value::R, dys::NTuple{W, Outcome{stored_type(R)}}) : nothing
end
