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

"A work group of this many items fits any device, however many registers a derivative needs."
const WORKGROUP_ITEMS = 256

"""
`options` with a size for the work groups, unless the launch has one. A device's back end would choose one for the kernel
and another for its derivative, by the registers that each needs.
"""
function with_workgroup_size(kernel::Kernel, options::NamedTuple)::NamedTuple
    is_open = KernelAbstractions.workgroupsize(kernel) <: DynamicSize &&
        get(options, :workgroupsize, nothing) === nothing
    is_open && KernelAbstractions.isgpu(kernel.backend) || return options
    Range, left = KernelAbstractions.ndrange(kernel), WORKGROUP_ITEMS
    range = Range <: DynamicSize ? get(options, :ndrange, nothing) : KernelAbstractions.get(Range)
    range === nothing && return options
    sizes = Int[]
    for count in range
        left ÷= last(push!(sizes, clamp(count, 1, left)))
    end
    return (; options..., workgroupsize = Tuple(sizes))
end

"How far back a launch looks for copies of its arrays."
const SEARCHED_PULLBACKS = 64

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
        derivative = similar(kernel, Pushforward(processor(kernel), site.config))
        launch_forward(site, tape, kernel.backend, call) do reports, notice
            return derivative(call, shadows, reports, notice; options...)
        end
    elseif !holds_floats(typeof(call))
        launch(kernel, options, call)
    else
        options = with_workgroup_size(kernel, options)
        replay = Replay(() -> launch(kernel, options, call), call, Device.launch_generator(kernel.backend))
        replay.has_infinity && Engine.note_infinity!(tape)
        recent = Iterators.take(Iterators.reverse(tape.pullbacks), SEARCHED_PULLBACKS)
        share_copies!(replay, Replay[pullback.replay for pullback in recent if pullback isa LaunchPullback])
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

function ((; site, kernel, options, replay, shadows)::LaunchPullback)(tape::Tape)
    derivative = similar(kernel, Pullback(processor(kernel), site.config))
    with_numbered_scalars(site, kernel.backend, shadows) do sums
        run(call, lanes) = launch_reverse(site, tape, kernel.backend, replay.has_infinity) do reports, notice
            return derivative(call, lanes, sums, reports, notice; options...)
        end
        return run_again(run, site, replay, Tuple(shadows), Device.launch_generator(kernel.backend))
    end
    return nothing
end
