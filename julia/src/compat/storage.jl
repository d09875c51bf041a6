# Task-local storage. A checkpoint saves and restores the program's entries, so this package keeps all its own under one.

mutable struct OwnStorage
    const entries::IdDict{Any, Any}
end

OwnStorage() = OwnStorage(IdDict{Any, Any}())

own_storage() = (get!(OwnStorage, task_local_storage(), OwnStorage)::OwnStorage).entries

"Gives `task` another `task_local_storage()`, and returns the one that it had."
exchange_storage!(task::Task, storage::Union{Nothing, IdDict{Any, Any}}) = swapfield!(task, :storage, storage)
