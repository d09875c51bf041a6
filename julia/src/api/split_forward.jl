# The two thunks of `ForwardSplit`. `record` runs the function once and keeps a tape. `push` computes tangents from that
# tape and the shadows that it is passed, any number of times.

"What `record` of [`ForwardSplit`](@ref) keeps for any number of calls of `push`."
struct ForwardTape{S <: Signature}
    recording::Recording
    primals::Any
    # Copies of the arguments from before the function ran and perhaps resized them. Tangents must match these.
    templates::Any
    y::Any
end

Base.show(io::IO, ::ForwardTape) = print(io, "ForwardTape(…)")

function (::RecordThunk{S})(given::Vararg{Any, N}) where {S, N}
    call = check_call(S(), given)
    primals, batch = map(primal, call), batch_of(S())
    R = result_type(primals)
    check_result_type(return_activity(S()), R)
    templates = map((a, x) -> a isa Const ? x : copy_floats(x), call, primals)
    recording, y = record_sweep(
        Config(mode_of(S()), batch),
        Val(wants_tangent(return_activity(S()), R) && holds_floats(R)),
        primals,
        map(a -> lanes(a, batch), call),
    )
    return ForwardTape{S}(recording, primals, templates, y), y
end

function (::PushThunk{S})(args::Vararg{Any, N}) where {S, N}
    call = split_call(S(), args, 1, "Call `push(f, args..., tape)`.")
    recorded, mode, batch = last(args), mode_of(S()), batch_of(S())
    recorded isa ForwardTape{S} || refuse_tape(recorded)
    Primals = typeof(map(primal, call))
    primals = recorded.primals::Primals
    shadows = map((a, template) -> checked_lanes(a, batch, template), call, recorded.templates::Primals)
    foreach(primals, shadows) do x, dxs
        dxs !== nothing && ismutable(x) && any(dx -> dx === x, dxs) && refuse_shared(typeof(x))
    end
    R = result_type(primals)
    wanted = wants_tangent(return_activity(S()), R)
    dys = push_sweep(Config(mode, batch), Val(wanted && holds_floats(R)), recorded.recording, primals, shadows)
    return forward_results(mode, wanted, recorded.y::R, dys, batch)
end
