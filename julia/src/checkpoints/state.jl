# The state of a loop between two iterations, and how it is saved and put back.
#
# It is the objects that the loop can reach, the global variables that it uses, and the temporary shadows of the
# constants among those. Objects that the loop could reach at its start always belong to it, even if it has let go of them,
# since the code after the loop may reach newer objects through them.

"Where the shadows of constants and of variables are kept."
struct ShadowTables
    shared::Shared
    # For each lane, whether its floats are adjoints. Those of a forward level are values like any other.
    holds_adjoints::Vector{Bool}
end

function ShadowTables(tape::Tape, @nospecialize(config))
    levels = levels_of(config, true)
    return ShadowTables(tape.shared, Bool[holds_adjoints(levels, lane) for lane in 1:batch_size(config)])
end

"Adds a value and its shadows to `roots`."
function add_boxes!(roots::Objects, tables::ShadowTables, boxes)
    for (i, box) in enumerate(boxes)
        push!(i > 1 && get(tables.holds_adjoints, i - 1, true) ? roots.shadows : roots.values, box)
    end
    return roots
end

"A global variable at one time. `boxes` are its entry in `Shared.places`, if it has one."
struct Variable
    name::GlobalRef
    value::Union{Nothing, Box}
    boxes::Union{Nothing, Core.SimpleVector}
end

global_value(name::GlobalRef) = isdefinedglobal(name.mod, name.name) ? Box(getglobal(name.mod, name.name)) : nothing

function is_value_of(name::GlobalRef, value::Union{Nothing, Box})::Bool
    now = global_value(name)
    return now === nothing || value !== nothing && address(now.value) == address(value.value)
end

function Variable(name::GlobalRef, (; shared)::ShadowTables)
    return Variable(name, global_value(name), @lock shared.lock get(shared.places, name, nothing))
end

function restore!((; name, value, boxes)::Variable, (; shared)::ShadowTables)
    value === nothing || is_value_of(name, value) || setglobal!(name.mod, name.name, value.value)
    @lock shared.lock boxes === nothing ? delete!(shared.places, name) : (shared.places[name] = boxes)
    return nothing
end

struct State
    objects::Objects
    variables::Vector{Variable}
    # For each lane, the temporary shadows of those values that have one.
    temporary::Vector{IdDict{Any, Any}}
    # The objects and boxes that hold adjoints. A replay has counterparts of them, in the same order.
    holders::Vector{Any}
    # See `Collector`.
    outside::Vector{Any}
end

"The state that `roots` and those variables reach, other than through the objects that are `seen` already."
function State(roots::Objects, names::Vector{GlobalRef}, tables::ShadowTables, seen::IdSet{Any} = IdSet{Any}())
    variables, more = Variable[Variable(name, tables) for name in names], Objects()
    for (; value, boxes) in variables
        value === nothing || push!(more.values, value.value)
        boxes === nothing || add_boxes!(more, tables, boxes)
    end
    values = collect_from!(collect_from!(Collector(seen), roots.values), more.values)
    temporary, constants = IdDict{Any, Any}[], copy(values.objects)
    @lock tables.shared.lock for (lane, is_adjoint) in enumerate(tables.holds_adjoints)
        table, found = shadow_table(tables.shared, lane), last(push!(temporary, IdDict{Any, Any}()))
        shadows = Any[found[x] = table[x] for x in constants if haskey(table, x)]
        is_adjoint ? append!(more.shadows, shadows) : collect_from!(values, shadows)
    end
    shadows = collect_from!(collect_from!(Collector(values.seen, values.outside), roots.shadows), more.shadows)
    # A box that is its own shadow belongs to a constant.
    own = Set{Ptr{UInt8}}(address(values.boxes[i]) for i in eachindex(values.boxes))
    holders = Any[x for x in shadows.objects if outline(x).has_inline_floats || outline(x) === Shadows.FOREIGN_FLOATS]
    for i in eachindex(shadows.boxes)
        address(shadows.boxes[i]) in own || push!(holders, shadows.boxes[i])
    end
    return State(Objects(values.objects, shadows.objects), variables, temporary, holders, values.outside)
end

"A state that can be put back."
struct SavedState
    snapshot::Snapshot
    variables::Vector{Variable}
    temporary::Vector{IdDict{Any, Any}}
end

function SavedState(state::State, store::Store, base::Snapshot = Snapshot())
    return SavedState(Snapshot(state.objects, store, base), state.variables, state.temporary)
end

function restore!(saved::SavedState, tables::ShadowTables)
    restore!(saved.snapshot)
    foreach(variable -> restore!(variable, tables), saved.variables)
    # A shadow that was made later is made again, so that it starts with the structure which it had then.
    @lock tables.shared.lock for (lane, known) in enumerate(saved.temporary)
        table = shadow_table(tables.shared, lane)
        isempty(table) || foreach(x -> delete!(table, x), keys(saved.snapshot.values))
        merge!(table, known)
    end
    return nothing
end

"A hash of what `roots` and the variables of `state` hold."
function hash_state(state::State, roots::Vector{Any})::UInt
    variables = Any[value.value for (; value) in state.variables if value !== nothing]
    return fingerprint(append!(variables, roots), state.objects.values)
end

"Whether a raw pointer is null, or points into one of these objects."
function is_inside(pointer::Ptr{UInt8}, objects::Objects)::Bool
    function holds(@nospecialize(x))
        start, size = own_bytes(x)
        return start <= pointer <= start + size
    end
    return pointer == C_NULL || any(holds, objects.values) || any(holds, objects.shadows)
end
