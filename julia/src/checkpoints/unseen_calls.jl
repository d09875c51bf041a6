# Calls by run-time dispatch that need no derivative. They run Julia's own code, in which nothing tells the journal of an
# effect, so a loop that has been handed over sends them here. Those that may have effects are recorded as a whole.

function run_unseen(journal::Journal, call::Core.SimpleVector)
    f, start = call[1], 1
    f === Core.invokelatest && ((f, start) = (call[2], 2))
    signature = Tuple{Any[Core.Typeof(call[i]) for i in start:length(call)]...}
    has_effects = @lock journal.lock get!(journal.has_effects, signature) do
        return may_have_effects(signature, start == 1 ? Compat.tls_world_age() : Base.get_world_counter())
    end
    return has_effects ?
        run_once(journal, call, is_output(signature) ? WRITES_NOTHING : WRITES_GLOBALS) :
        call[1](call[2:end]...)
end
