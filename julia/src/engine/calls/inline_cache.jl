# A polymorphic inline cache for each site. Choosing the code for a call's types takes longer than running most
# derivatives, so a site remembers the last few choices.

const MOST_CACHED_CALLS = 16

"""
Which variant of a callee's derivative `tape` needs: `:record` in a record sweep, `:task` where it may be reversed in
parallel with others, and otherwise `:derivative`.
"""
caller_kind(site::BoxedSite, tape::Tape) = is_recording(tape) ?
    :record :
    tape.in_task && site.mode === :split ? :task : :derivative

"""
Whether operand `i` is the name in `x.name`, and `x` has such a field. The call is then compiled for that name, as it
would be if the type of `x` were known.
"""
function is_field_name(all::Core.SimpleVector, i::Int)::Bool
    i == 3 && (box_at(all, 1) === getproperty || box_at(all, 1) === setproperty!) || return false
    name = box_at(all, 3)
    return name isa Symbol && Base.fieldindex(typeof(box_at(all, 2)), name, false) > 0
end

@inline function has_types(all::Core.SimpleVector, count::Int, types::Memory{Any})::Bool
    count == length(types) || return false
    for i in 1:count
        x, T = box_at(all, i), @inbounds types[i]
        address(typeof(x)) == address(T) ||
            x isa Symbol && x === T ||
            x isa Type && Base.isType(T) && (T::DataType).parameters[1] === x ||
            return false
    end
    return true
end

@inline function find_cached_call(site::BoxedSite, tape::Tape, all::Core.SimpleVector)::Union{Nothing, CachedCall}
    cached, count, caller = (@atomic :acquire site.cache), operand_count(site, all), caller_kind(site, tape)
    cached === nothing || cached.world == Compat.tls_world_age() || return nothing
    while cached !== nothing
        cached.caller === caller && has_types(all, count, cached.types) && return cached
        cached = cached.earlier
    end
    return nothing
end

@inline function run_cached_call(cached::CachedCall, site::BoxedSite, tape::Tape, all::Core.SimpleVector)
    (; entry, instance) = cached
    entry === nothing && return constant_result(site, tape, Compat.invoke_boxes(instance, all, length(cached.types)))
    return Compat.invoke_instance(instance, entry, site, tape, all)::Core.SimpleVector
end

"""
Makes a call through the site's cache. On a miss it calls `choose(signature)`, which returns either an `entry` for a
`CachedCall`, or the method instance of a callee that needs no derivative.
"""
@inline function call_through_cache(choose::F, site::BoxedSite, tape::Tape, all::Core.SimpleVector) where {F}
    cached = @something find_cached_call(site, tape, all) cache_call!(choose, site, tape, all)
    return run_cached_call(cached, site, tape, all)
end

@noinline function cache_call!(@nospecialize(choose), site::BoxedSite, tape::Tape, all::Core.SimpleVector)::CachedCall
    types = box_list(Any[Core.Typeof(box_at(all, i)) for i in 1:operand_count(site, all)])
    choice = choose(Core.apply_type(Tuple, types...))
    length(types) >= 3 && is_field_name(all, 3) && (types[3] = box_at(all, 3))
    entry = choice isa Core.MethodInstance ? nothing : choice
    instance = entry === nothing ?
        choice :
        Compat.instance_for(Tuple{typeof(entry), BoxedSite, Tape, Core.SimpleVector})
    world, earlier = Compat.tls_world_age(), (@atomic :acquire site.cache)
    earlier === nothing || earlier.world == world || (earlier = nothing)
    count = earlier === nothing ? 1 : earlier.count + 1
    cached = CachedCall(types, entry, instance, caller_kind(site, tape), world, earlier, count, false, false)
    # Nothing is cached while precompiling, since a world age means nothing to the process that loads the image.
    count > MOST_CACHED_CALLS || Compat.generating_output() || @atomic :release site.cache = cached
    return cached
end
