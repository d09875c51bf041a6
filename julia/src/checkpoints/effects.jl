# What the program can see of a call with effects, so that a replay can do without the call: its result, what it has
# written, and the random numbers that it has drawn.
#
# A replay may have allocated its objects anew. So an object that is older than the call is known by its position among
# those that the call could reach. The call's own objects are used again, with the contents that they had when it returned.

"What a call may change."
struct Scene
    variables::Vector{GlobalRef}
    arguments::Vector{Any}
    objects::Vector{Any}
end

function Scene(arguments::Vector{Any}, constants::Vector{Any}, variables::Vector{GlobalRef})
    values = Any[value.value for value in map(global_value, variables) if value !== nothing]
    return Scene(variables, arguments, collect_from!(Collector(), [arguments; constants; values]).objects)
end

"The `values` that a call has left in these fields or elements of `object`. Of a foreign array it is all the contents."
struct Writes
    object::Any
    slots::Vector{Int}
    values::Any
    # What the log of a watched call knew of each slot, so that a replay does the same to the shadows. Or empty.
    touches::Vector{Touch}
end

struct Effect
    # The result, or the exception if `has_thrown`.
    result::Box
    has_thrown::Bool
    writes::Vector{Writes}
    assignments::Vector{Pair{GlobalRef, Box}}
    # The older objects that those refer to, with their positions in the scene.
    older::Vector{Pair{Any, Int}}
    # The objects that the call has made.
    contents::Union{Nothing, SavedState}
    # The task's generator afterwards, if the call has used it.
    generator::Union{Nothing, Random.Xoshiro}
    # A write of the value that happened to be there is not seen, so a replay checks the arguments.
    fingerprint::UInt
end

"What an effect takes besides its objects and its writes."
const BYTES_PER_EFFECT = 192

"`x`, with `f` applied to each of its outermost mutable objects."
Base.@nospecializeinfer function replace_objects(@nospecialize(f), @nospecialize(x))
    ismutable(x) && return f(x)
    x isa GenericMemoryRef && return Core.memoryrefnew(Core.memoryrefnew(f(x.mem)), Core.memoryrefoffset(x), false)
    isbits(x) && return x
    box = shallow_copy(x)
    for i in 1:nfields(x)
        isdefined(x, i) && raw_setfield!(box, i, replace_objects(f, raw_getfield(x, i)))
    end
    return box
end

Base.@nospecializeinfer function Writes(
    @nospecialize(object),
    slots::Vector{Int},
    log::Union{Nothing, StoreLog} = nothing,
)
    values = object isa GenericMemory ? collect(view(object, slots)) : Any[raw_getfield(object, i) for i in slots]
    return Writes(object, slots, values, is_touched(log, object) ? touches_at(log, object, slots) : Touch[])
end

"What has been written to `object` since it had the contents `before`, or `nothing`."
Base.@nospecializeinfer function writes_since(
    @nospecialize(object),
    @nospecialize(before),
    log::Union{Nothing, StoreLog},
)
    outline(object).kind === FOREIGN &&
        return is_unchanged(object, before) ? nothing : Writes(object, Int[], saved_contents(object), Touch[])
    slots = if !(object isa GenericMemory)
        changed_fields(before, object, log)
    elseif has_contents(object, before) && !is_touched(log, object)
        Int[]
    else
        changed = changed_positions(before, object, log)
        # A buffer that is mostly overwritten was probably filled, and may have been uninitialised.
        2length(changed) > length(object) && !has_links(object) ? collect(eachindex(object)) : changed
    end
    union!(slots, exposed_slots(log, object))
    return isempty(slots) ? nothing : Writes(object, slots, log)
end

"Runs `run()`, and records what it does to `scene`. The `lock` guards the `store`."
function Effect(
    @nospecialize(run),
    scene::Scene,
    tables::ShadowTables,
    store::Store,
    lock::ReentrantLock,
    log::Union{Nothing, StoreLog},
)
    (; objects, variables), generator = scene, copy(default_rng())
    copies, values = Any[saved_contents(x) for x in objects], map(global_value, variables)
    result, has_thrown = try
        Box(run()), false
    catch failure
        failure isa Abandonment && rethrow()
        Box(failure), true
    end
    writes = Writes[it for it in map((x, before) -> writes_since(x, before, log), objects, copies) if it !== nothing]
    assignments = Pair{GlobalRef, Box}[
        name => global_value(name)
        for (name, before) in zip(variables, values)
        if !is_value_of(name, before)
    ]
    roots = Any[result.value; Any[value.value for (_, value) in assignments]]
    foreach(it -> has_links(it.object) && append!(roots, it.values), writes)
    new = State(Objects(roots, Any[]), GlobalRef[], tables, IdSet{Any}(objects))
    older = find_older!(writes, roots, new.objects.values, objects)
    contents = @lock lock begin
        store.size += BYTES_PER_EFFECT + sum(it -> sizeof(it.slots) + sizeof(it.values), writes; init = 0)
        isempty(new.objects.values) ? nothing : SavedState(new, store)
    end
    drawn = copy(default_rng()) == generator ? nothing : copy(default_rng())
    return Effect(result, has_thrown, writes, assignments, older, contents, drawn, hash_arguments(scene))
end

hash_arguments((; arguments)::Scene) = fingerprint(arguments, collect_from!(Collector(), arguments).objects)

"Finds the `old` objects that an effect refers to. The slots of `new` objects that do so are added to the `writes`."
function find_older!(writes::Vector{Writes}, roots::Vector{Any}, new::Vector{Any}, old::Vector{Any})
    positions, older = IdDict{Any, Int}(x => i for (i, x) in enumerate(old)), IdDict{Any, Int}()
    function refers_to_older(@nospecialize(value))
        found = Ref(false)
        replace_objects(x -> (haskey(positions, x) && (older[x] = positions[x]; found[] = true); x), value)
        return found[]
    end
    foreach(refers_to_older, roots)
    foreach(it -> refers_to_older(it.object), writes)
    for x in new
        has_links(x) || continue
        slots = x isa GenericMemory ?
            Int[i for i in eachindex(x) if isassigned(x, i) && refers_to_older(x[i])] :
            Int[i for i in 1:nfields(x) if isdefined(x, i) && refers_to_older(raw_getfield(x, i))]
        isempty(slots) || push!(writes, Writes(x, slots))
    end
    return collect(older)
end

"Does to `scene` what the call did, and returns its result or throws its exception."
function repeat!(effect::Effect, scene::Scene, tables::ShadowTables, log::Union{Nothing, StoreLog})
    counterparts = IdDict{Any, Any}(x => get(scene.objects, position, nothing) for (x, position) in effect.older)
    all(((x, y),) -> typeof(x) === typeof(y) && Core.sizeof(x) == Core.sizeof(y), counterparts) || refuse_repeat()
    counterpart(@nospecialize(value)) = replace_objects(x -> get(counterparts, x, x), value)
    effect.contents === nothing || restore!(effect.contents, tables)
    for (; object, slots, values, touches) in effect.writes
        target = counterpart(object)
        if outline(target).kind === FOREIGN
            copy_contents!(target, values)
        else
            write_slots!(target, slots, has_links(target) ? Any[counterpart(value) for value in values] : values)
            log === nothing || note_slots!(log, target, slots, touches)
        end
    end
    foreach(((name, value),) -> setglobal!(name.mod, name.name, counterpart(value.value)), effect.assignments)
    effect.generator === nothing || copy!(default_rng(), effect.generator)
    hash_arguments(scene) == effect.fingerprint || refuse_repeat()
    return effect.has_thrown ? throw(counterpart(effect.result.value)) : counterpart(effect.result.value)
end

function write_slots!(target, slots::Vector{Int}, values::Vector)
    for (i, value) in zip(slots, values)
        target isa GenericMemory ? (target[i] = value) : raw_setfield!(target, i, value)
    end
    return nothing
end

function refuse_repeat()
    return refuse(
        REPLAY_HINT,
        "A replay of a checkpointed loop did not reproduce the arguments of a call with effects.",
    )
end
