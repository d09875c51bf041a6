# Lets a launch take part in the watch on poles (`engine/inactive/poles.jl`), whose infinities may pass through arrays to
# the host and to other launches. A sweep has one event to pass on: a pole in forward mode, and an absorber in reverse
# mode. Each work item is told whether that has happened, and reports it in an integer on the device. Later launches read
# it there, so forward mode need not wait for each.

"What the work items of a launch are told. They report by storing `number`."
struct Notice
    number::Int32
    has_happened::Bool
    has_infinity::Bool
end

"Runs `derivative(flag)`, which reads and sets that `Ref`. A report by another item of this launch does not count."
@inline function with_flag(derivative::F, reports, notice::Notice) where {F}
    before = notice.has_happened | (0 < @inbounds(reports[1]) < notice.number)
    flag = Ref(before)
    result = derivative(flag)
    flag[] & !before && @inbounds reports[1] = notice.number
    return result
end

"`with_flag` for a kernel that the host emulates, whose `sweeps` take an `Engine.Relay`."
@inline function with_relay(sweeps::F, event::Symbol, reports, notice::Notice) where {F}
    return with_flag(reports, notice) do flag
        relay = Engine.Relay(event, notice.has_infinity, flag[])
        result = sweeps(relay)
        flag[] = relay.has_happened
        return result
    end
end

"The reports of a call's launches on one device."
struct Reports
    device::Tuple{Backend, Int}
    # The number of the first launch that has reported, or zero.
    first::AbstractVector{Int32}
    # The launches since that was last read.
    sites::Vector{BoxedSite}
end

Reports(device::Tuple{Backend, Int}) = Reports(device, KernelAbstractions.zeros(device[1], Int32, 1), BoxedSite[])

"Waits for the device. Gives the site of the first launch that has reported, or `nothing`."
function take_report!(reports::Reports)::Union{Nothing, BoxedSite}
    isempty(reports.sites) && return nothing
    site = get(reports.sites, Array(reports.first)[1]::Int32, nothing)
    site === nothing || fill!(reports.first, 0)
    empty!(reports.sites)
    return site
end

# Only forward mode leaves reports unread.
function (reports::Reports)(tape::Tape)
    @lock tape.shared.lock begin
        site = take_report!(reports)
        site === nothing || Engine.note_event!(tape, :pole, site)
    end
    return nothing
end

has_tasks(tape::Tape) = tape.shared.outside.caller !== nothing

function reports_for(tape::Tape, backend::Backend)::Reports
    device, known = (backend, KernelAbstractions.device(backend)), tape.shared.poles.launches
    known isa Reports && known.device == device && !has_tasks(tape) && return known
    Engine.fetch_launch_events!(tape)
    return has_tasks(tape) ? Reports(device) : (tape.shared.poles.launches = Reports(device))
end

"""
Calls `launch(reports, notice)`, and returns those `Reports`. Unless `listens`, the work items are not told of an `event`
that has happened.
"""
function watched_launch(
    launch::F,
    site::BoxedSite,
    tape::Tape,
    backend::Backend,
    event::Symbol,
    listens::Bool,
) where {F}
    reports = reports_for(tape, backend)
    is_known = Engine.has_happened(tape, event)
    number = is_known ? 0 : length(push!(reports.sites, site))
    launch(reports.first, Notice(number, is_known && listens, Engine.has_happened(tape, :infinity)))
    return reports
end

is_infinite(x) = any(map(isinf, first(take_apart(x))))

function launch_forward(launch::F, site::BoxedSite, tape::Tape, backend::Backend, call::Tuple) where {F}
    # Host code can read an `Array` at any time, and another task does not fetch this one's reports.
    waits = !KernelAbstractions.isgpu(backend) || has_tasks(tape) || any(x -> x isa Array, arrays_of(call))
    waits && Engine.fetch_launch_events!(tape)
    reports = watched_launch(launch, site, tape, backend, :pole, true)
    waits && take_report!(reports) !== nothing || return nothing
    # A pole whose infinity is not stored can only have marked what this launch has written.
    return Engine.note_event!(tape, any(x -> any(is_infinite, x), arrays_of(call)) ? :pole : :loss, site)
end

"`has_infinity` says that the launch has left one in its arrays, which later code may have absorbed."
function launch_reverse(launch::F, site::BoxedSite, tape::Tape, backend::Backend, has_infinity::Bool) where {F}
    reports = watched_launch(launch, site, tape, backend, :absorber, has_infinity)
    return take_report!(reports) === nothing ? nothing : Engine.note_event!(tape, :absorber, site)
end
