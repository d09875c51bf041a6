# The journal of a checkpointed loop, which makes its effects happen once. `overlays/effects.jl` has the calls that lead
# here.
#
# The first run makes each call with effects, and records what the program can see of it: the result, and the random
# numbers that it has drawn. A replay takes those from the record. The journal also learns which constants and global
# variables the loop uses, since run-time dispatch may reach them at any time, and keeps each as it was before.

"What a record takes, apart from the objects of its result."
const BYTES_PER_RECORD = 64

struct Record
    # The result, or the exception if `has_thrown`.
    result::Box
    has_thrown::Bool
    # The contents of the result at that time, if it has any that can change.
    contents::Union{Nothing, SavedState}
    # The task's generator afterwards, if the call has used it.
    generator::Union{Nothing, Random.Xoshiro}
    # Whether the call has changed its arguments, so that a replay must make it again.
    is_repeated::Bool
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
    return Journal(
        ReentrantLock(),
        tables,
        store,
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
                push!(roots.values, item)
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
Makes the `call`, which is a function and its arguments, or gives what the first run has recorded of it. If it `may_write`
to its arguments, they are compared before and after. `run()` makes the call, and `has_stored()` may know of more writes.
"""
function run_once(
    journal::Journal,
    call::Core.SimpleVector,
    may_write::Bool,
    @nospecialize(run = () -> call[1](call[2:end]...)),
    @nospecialize(has_stored = Returns(false)),
)
    # A snapshot has the text of a buffer, so a replay must write it again.
    !may_write && any(is_in_memory, call) && return run()
    key = Core.svec(Any[typeof(x) for x in call]...)
    record = @lock journal.lock begin
        position = journal.positions[key] = get(journal.positions, key, 0) + 1
        get(get!(Vector{Record}, journal.records, key), position, nothing)
    end
    if record === nothing
        record = first_call(journal, collect(Any, call), may_write, run, has_stored)
        @lock journal.lock push!(journal.records[key], record)
    elseif record.is_repeated
        return with_journal(() -> silently(run), nothing)
    else
        record.contents === nothing || restore!(record.contents, journal.tables)
        record.generator === nothing || copy!(default_rng(), record.generator)
    end
    return record.has_thrown ? throw(record.result.value) : record.result.value
end

function first_call(journal::Journal, call::Vector{Any}, may_write::Bool, @nospecialize(run), @nospecialize(has_stored))
    before, generator = may_write ? fingerprint(call) : zero(UInt), copy(default_rng())
    result, has_thrown = try
        Box(with_journal(run, nothing)), false
    catch failure
        failure isa Abandonment && rethrow()
        Box(failure), true
    end
    @lock journal.lock journal.store.size += BYTES_PER_RECORD
    if may_write && (has_stored() || fingerprint(call) != before)
        any(x -> x isa IO && !is_in_memory(x), call) &&
            forbid_replay!(journal, "calls `$(call[1])`, which both uses a stream and changes its arguments")
        return Record(result, has_thrown, nothing, nothing, true)
    end
    state = isbits(result.value) ? nothing : State(Objects(Any[result.value], Any[]), GlobalRef[], journal.tables)
    contents = state === nothing || isempty(state.objects.values) ?
        nothing :
        @lock journal.lock SavedState(state, journal.store)
    return Record(result, has_thrown, contents, copy(default_rng()) == generator ? nothing : copy(default_rng()), false)
end

const SILENCE = ReentrantLock()

"Runs `body()` without the standard streams and without a logger."
function silently(@nospecialize(body))
    @lock SILENCE redirect_stdio(; stdout = devnull, stderr = devnull) do
        return Base.CoreLogging.with_logger(body, Base.CoreLogging.NullLogger())
    end
end
