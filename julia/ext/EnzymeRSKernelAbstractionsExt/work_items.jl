# The functions of the derivative kernels: `Pushforward` for forward mode and `Pullback` for reverse mode. A back end
# calls them like the function of any kernel. On a real device they use `autodiff_deferred`, and on an emulated one the
# engine's own sweeps.

"A back end with a real device, on which each work item has `TapeBytes` for its tape."
struct OnDevice{TapeBytes} end

"A back end that emulates a device, and calls the function once for each work group."
struct OnHost end

struct Pushforward{P, C <: Config}
    processor::P
    config::C
end

struct Pullback{P, C <: Config}
    processor::P
    config::C
end

function run_call(context, call::Tuple)
    call[1](context, map(unwrap_type, Base.tail(call))...)
    return nothing
end

"The kernel's form of `mode`. It allows overlap, since a launch may pass one array twice, as `x .= f.(x)` does."
function in_mode(mode::Mode, ::OnDevice{TapeBytes}, config::Config) where {TapeBytes}
    guarded = strong_zero(config) ? set_strong_zero(mode) : mode
    checked = Annotations.check_nan(config) ? set_check_nan(guarded) : guarded
    return set_overlapping(set_tape_bytes(checked, Val(TapeBytes)))
end

function (kernel::Pushforward{<:OnDevice})(context, call::Tuple, shadows::Tuple, reports, notice::Notice)
    mode, argument = in_mode(Forward, kernel.processor, kernel.config), BatchDuplicated(call, shadows, false)
    with_flag(reports, notice) do flag
        @inline
        return autodiff_deferred(Device.LaunchMode(mode, flag), Const(run_call), Const, Const(context), argument)
    end
    return nothing
end

function (::Pushforward{OnHost, C})(context, call::Tuple, shadows::Tuple, reports, notice::Notice) where {C}
    values, lanes = Shadows.in_host_memory(call), map(Shadows.in_host_memory, shadows)
    job = Job{:forward, C, Nothing, false, :derivative, false}()
    with_relay(:pole, reports, notice) do relay
        return Engine.run_sweeps(job, relay, (run_call, context, values), (nothing, nothing, lanes), nothing, false)
    end
    return nothing
end

function (kernel::Pullback{<:OnDevice})(context, call::T, shadows::Tuple, table, reports, notice::Notice) where {T <:
    Tuple}
    # Floats that are passed by value must be `Active` and arrays `Duplicated`, so they become separate arguments.
    floats, others = take_apart(call)
    (adjoints,) = with_flag(reports, notice) do flag
        @inline
        return autodiff_deferred(
            Device.LaunchMode(in_mode(Reverse, kernel.processor, kernel.config), flag),
            Const(run_parts),
            Const,
            Const(context),
            Const(Val(T)),
            isempty(floats) ? Const(floats) : Active(floats),
            BatchDuplicated(others, map(last ∘ take_apart, shadows), false),
        )
    end
    isempty(floats) && return nothing
    group = Int(KernelAbstractions.__index_Group_Linear(context))
    map((shadow, lane) -> add_scalars!(table, group, first(take_apart(shadow)), lane), shadows, adjoints[3])
    return nothing
end

function (::Pullback{OnHost, C})(context, call::Tuple, shadows::Tuple, table, reports, notice::Notice) where {C}
    values, lanes = Shadows.in_host_memory(call), map(Shadows.in_host_memory, shadows)
    # Work groups run in parallel, so this is the derivative for a task, which adds to shadows atomically.
    job, zeroed = Job{:reverse, C, Nothing, false, :task, false}(), map(Shadows.zero_inline, lanes)
    _, updated = with_relay(:absorber, reports, notice) do relay
        return Engine.run_sweeps(job, relay, (run_call, context, values), (nothing, nothing, zeroed), nothing, false)
    end
    group = KernelAbstractions.__index_Group_Linear(context, CartesianIndex())
    floats = first ∘ take_apart
    map((shadow, lane) -> add_scalars!(table, group, floats(shadow), floats(lane)), lanes, updated[3])
    return nothing
end

"An expression for a `T`, in which `part(type, path)` stands for each float and each part without inline floats."
function map_parts(part::F, @nospecialize(T), path) where {F}
    (T <: Float || !has_inline_floats(T) || !isconcretetype(T)) && return part(T, path)
    fields = (map_parts(part, fieldtype(T, i), :(getfield($path, $i))) for i in 1:fieldcount(T))
    return Expr(:new, T, fields...)
end

"The floats that `x` holds by value, and its other parts."
@generated function take_apart(x::T) where {T}
    floats, others = Expr(:tuple), Expr(:tuple)
    map_parts((P, path) -> push!((P <: Float ? floats : others).args, path), T, :x)
    return :(($floats, $others))
end

"Rebuilds the call of type `T` from the results of `take_apart`, and runs it."
@generated function run_parts(context, ::Val{T}, floats::Tuple, others::Tuple) where {T}
    counts = Dict(:floats => 0, :others => 0)
    call = map_parts(T, :unused) do P, _
        list = P <: Float ? :floats : :others
        return :(getfield($list, $(counts[list] += 1)))
    end
    return :(run_call(context, $call))
end
