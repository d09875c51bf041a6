# Makes the launch of a kernel a primitive. Forward mode launches the kernel's derivative in its place. In reverse mode,
# the forward sweep copies the arguments and launches the kernel unchanged. The reverse sweep then launches a derivative
# that runs both sweeps on those copies. So no tape outlives a launch, and the back end needs nothing but
# `autodiff_deferred`.

"The function of a kernel and its arguments, as one value that the back end adapts as a whole."
call_of(kernel::Kernel, args::Tuple) = (kernel.f, args...)

function Overlays.overlay(kernel::Kernel{<:GPU}, args...)
    return Overlays.overlay(Core.kwcall, (;), kernel, args...)
end

function Overlays.overlay(::typeof(Core.kwcall), options::NamedTuple, kernel::Kernel{<:GPU}, args...)
    call = call_of(kernel, API.gather(args...))
    return call_primitive(Val(:launch), similar(kernel, nothing), options, call)::Nothing
end

function (::Primitive{:launch})(kernel::Kernel, options::NamedTuple, call::Tuple)
    similar(kernel, call[1])(map(unwrap_type, Base.tail(call))...; options...)
    return nothing
end

processor(kernel::Kernel) = KernelAbstractions.isgpu(kernel.backend) ? OnDevice{Device.LAUNCH_TAPE_BYTES[]}() : OnHost()

function Engine.primitive_call(launch::Primitive{:launch}, site::BoxedSite, tape::Tape, operands::Operands)
    kernel, options, call = operands[2], operands[3], operands[4]
    (site.mode === :error || Engine.is_recording(tape) || Annotations.is_nested(site.config)) &&
        refuse(
            site,
            "Run the kernel on the `CPU` back end.",
            "Neither `ForwardError`, `ForwardSplit` nor a nested derivative can follow the launch of a GPU kernel.",
        )
    if site.mode === :forward
        shadows = Tuple(Any[lane[4] for lane in operands.lanes])
        similar(kernel, Pushforward(processor(kernel), site.config))(call, shadows; options...)
    elseif !holds_floats(typeof(call))
        launch(kernel, options, call)
    else
        replay = Replay(() -> launch(kernel, options, call), call)
        push!(tape.pullbacks, LaunchPullback(site, kernel, options, replay, Any[lane[4] for lane in operands.lanes]))
    end
    return Engine.constant_result(site, tape, nothing)
end

struct LaunchPullback
    site::BoxedSite
    kernel::Kernel
    options::NamedTuple
    replay::Replay
    # The box of the call's shadow, for each lane.
    shadows::Vector{Any}
end

function ((; site, kernel, options, replay, shadows)::LaunchPullback)(::Tape)
    derivative = similar(kernel, Pullback(processor(kernel), site.config))
    with_numbered_scalars(site, kernel.backend, shadows) do sums
        return run_again((call, lanes) -> derivative(call, lanes, sums; options...), site, replay, Tuple(shadows))
    end
    return nothing
end
