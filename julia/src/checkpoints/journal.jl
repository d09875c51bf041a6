# The journal of a checkpointed loop, which makes its effects happen once. `overlays/effects.jl` has the calls that lead
# here.
#
# The first run makes each call with effects, and records its effect (`effects.jl`), which a replay takes in place of
# the call. The journal also learns which constants and global variables the loop uses, since run-time dispatch may reach
# them at any time, and keeps each as it was before. The function `task_local_storage` stands for that storage.

struct Record
    effect::Effect
    # How many of the journal's constants and variables the call may have changed.
    noticed::Int
    variables::Int
end

"Constants or a variable that the loop has come to use, as they were before."
struct Noticed
    objects::Objects
    saved::SavedState
end

mutable struct Journal <: AbstractJournal
    const lock::ReentrantLock
    const tables::ShadowTables
    const store::Store
    const task_storage::IdDict{Any, Any}
    # The records of each type of call, and how many of them the running code has passed. Tasks may make calls of
    # different types in any order.
    const records::IdDict{Any, Vector{Record}}
    positions::IdDict{Any, Int}
    # For `unseen_calls.jl`, by signature.
    const has_effects::IdDict{Any, Bool}
    const seen::IdSet{Any}
    const variables::Vector{GlobalRef}
    const noticed::Vector{Noticed}
    # The first reason why a replay is impossible, which completes the sentence "The loop ...".
    obstacle::Union{Nothing, String}
end

function Journal(tables::ShadowTables, store::Store)
    # A restore of task-local storage must not take this package's own entry away.
    own_storage()
    return Journal(
        ReentrantLock(),
        tables,
        store,
        task_local_storage(),
        IdDict(),
        IdDict(),
        IdDict(),
        IdSet{Any}(),
        GlobalRef[],
        Noticed[],
        nothing,
    )
end

forbid_replay!(journal::Journal, reason::String) = (journal.obstacle = something(journal.obstacle, reason); nothing)

function notice!(journal::Journal, used::Union{GlobalRef, Core.SimpleVector})
    @lock journal.lock begin
        # A `SimpleVector` would be hashed by its contents.
        in!(used isa GlobalRef ? used : address(used), journal.seen) && return nothing
        roots, names = Objects(), GlobalRef[]
        for item in (used isa GlobalRef ? (used,) : used)
            name = item isa Core.Binding ? Compat.global_name(item) : item
            if !(name isa GlobalRef)
                push!(roots.values, item === task_local_storage ? journal.task_storage : item)
            elseif !isconst(name.mod, name.name) && !is_library(name.mod) && !(name in journal.variables)
                push!(names, name)
            end
        end
        append!(journal.variables, names)
        state = State(roots, names, journal.tables)
        isempty(state.objects.values) && isempty(names) && return nothing
        push!(journal.noticed, Noticed(state.objects, SavedState(state, Store())))
    end
    return nothing
end

is_in_memory(@nospecialize(x)) = x isa Union{IOBuffer, IOContext{IOBuffer}}

"""
Makes the `call`, which is a function and its arguments, or gives what the first run has recorded of it. `run()` makes the
call, whose stores go to the `log`.
"""
function run_once(
    journal::Journal,
    call::Core.SimpleVector,
    reach::Reach,
    @nospecialize(run = () -> call[1](call[2:end]...)),
    log::Union{Nothing, StoreLog} = nothing,
)
    # A snapshot has the text of a buffer, so a replay must write it again.
    reach === WRITES_NOTHING && any(is_in_memory, call) && return run()
    key = Core.svec(Any[typeof(x) for x in call]...)
    record, noticed, variables = @lock journal.lock begin
        position = journal.positions[key] = get(journal.positions, key, 0) + 1
        found = get(get!(Vector{Record}, journal.records, key), position, nothing)
        found !== nothing ?
            (found, found.noticed, found.variables) :
            reach === WRITES_GLOBALS ? (nothing, length(journal.noticed), length(journal.variables)) : (nothing, 0, 0)
    end
    arguments = reach === WRITES_NOTHING ? Any[] : collect(Any, call)
    scene = @lock journal.lock begin
        constants = Any[x for i in 1:noticed for x in journal.noticed[i].objects.values]
        Scene(arguments, constants, journal.variables[1:variables])
    end
    record === nothing || return repeat!(record.effect, scene, journal.tables, log)
    effect = Effect(() -> with_journal(run, nothing), scene, journal.tables, journal.store, journal.lock, log)
    @lock journal.lock push!(journal.records[key], Record(effect, noticed, variables))
    return effect.has_thrown ? throw(effect.result.value) : effect.result.value
end
