# Effects in a loop that is checkpointed. Its iterations run more than once, but their effects must not.
#
# While such a loop runs, its task has a *journal* (`checkpoints/journal.jl`). The front end puts the functions below
# around and before the calls that reach outside the program's objects. Without a journal they cost one test.

"Records the effects of a loop's first run, and stands in for them in its replays."
abstract type AbstractJournal end

# `Checkpoints` has the methods of these.
function run_once end
function run_unseen end
function forbid_replay! end
function notice! end

const JOURNALS = Base.Lockable(IdDict{Task, AbstractJournal}(), Threads.SpinLock())
const JOURNAL_COUNT = Threads.Atomic{Int}(0)

@inline current_journal() = JOURNAL_COUNT[] == 0 ? nothing : find_journal()

@noinline find_journal()::Union{Nothing, AbstractJournal} = @lock JOURNALS get(JOURNALS[], current_task(), nothing)

function set_journal!(journal::Union{Nothing, AbstractJournal})
    @lock JOURNALS begin
        journal === nothing ? delete!(JOURNALS[], current_task()) : (JOURNALS[][current_task()] = journal)
        JOURNAL_COUNT[] = length(JOURNALS[])
    end
    return nothing
end

"Runs `body()` with `journal` as that of the running task."
Base.@nospecializeinfer function with_journal(@nospecialize(body), journal::Union{Nothing, AbstractJournal})
    outer = current_journal()
    try
        set_journal!(journal)
        return body()
    finally
        set_journal!(outer)
    end
end

"What a call with effects may change of the program's own objects."
@enum Reach WRITES_NOTHING WRITES_ARGUMENTS WRITES_GLOBALS

"`Once{R, reach}()(f, args...)` gives `f(args...)`, which is an `R`. A replay gets that result from the journal."
struct Once{R, reach} end

@noinline function (::Once{R, reach})(f::F, args::Vararg{Any, N}) where {R, reach, F, N}
    journal = current_journal()
    return journal === nothing ? f(args...)::R : call_rarely(run_once, journal, Core.svec(f, args...), reach)::R
end

"Stands for output, which changes none of its arguments, and lets other tasks run while it blocks."
function perform_output(f::F, args::Vararg{Any, N}) where {F, N}
    journal = current_journal()
    return journal === nothing ? f(args...) : call_rarely(run_once, journal, Core.svec(f, args...), WRITES_NOTHING)
end

"Calls the `builtin` on its arguments, or else the first of them on the others, where they need no derivative."
struct UnseenCall
    builtin::Union{Nothing, Core.Builtin}
end

Base.@nospecializeinfer function ((; builtin)::UnseenCall)(@nospecialize(operands...))
    call, journal = builtin === nothing ? Core.svec(operands...) : Core.svec(builtin, operands...), current_journal()
    return journal === nothing ? call[1](call[2:end]...) : call_rarely(run_unseen, journal, call)
end

"Comes before a call of the C function or library `name`, whose effects can be neither repeated nor left out."
@noinline function note_effect(::Val{name}) where {name}
    journal = current_journal()
    journal === nothing || call_rarely(forbid_replay!, journal, "calls `$name`, which is C code")
    return nothing
end

EnzymeRules.inactive(::typeof(note_effect), _) = nothing

"Comes before the use of a global variable, or of a `SimpleVector` of constants, which a replay must find as they were."
@inline function notice(@nospecialize(used::Union{GlobalRef, Core.SimpleVector}))
    journal = current_journal()
    journal === nothing || call_rarely(notice!, journal, used)
    return nothing
end

notice(scope::Module, name::Symbol) = JOURNAL_COUNT[] == 0 ? nothing : notice(GlobalRef(scope, name))
