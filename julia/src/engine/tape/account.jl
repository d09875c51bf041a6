# What a tape knows of its own size and speed. `size.jl` and `progress.jl` keep it up to date.

mutable struct Progress
    const stream::IO
    # The size of the tape when the reverse sweep began, or zero before that.
    total::Int
    start_time::Float64
    # When the last line was shown, or zero.
    shown_time::Float64
end

Base.@kwdef mutable struct Account
    # For the stacks in use: the bytes that their objects keep alive, and those of the tapes of finished tasks.
    objects::Int = 0
    tasks::Int = 0
    # A count of the collector when those objects were first checked, or zero, and the count for the next check.
    first_count::Int = 0
    next_count::Int = 0
    # Zero until it is settled.
    budget::Int = 0
    # The size at which the level rises next, and the distance between two levels.
    next_level::Int = 0
    stride::Int = 0
    # Whether nothing that is pushed will be read, as when a checkpointed loop only advances.
    discards::Bool = false
    # Whether what is pushed is a replay whose size is known from the first run.
    is_known_to_fit::Bool = false
    # The bytes that were pushed on other stacks, or discarded.
    passed::Int = 0
    start_time::Float64 = 0.0
    progress::Union{Nothing, Progress} = nothing
end

@inline function open_account!(account::Account, stride::Int)
    account.objects = account.tasks = account.first_count = account.budget = 0
    account.next_level = account.stride = stride
    account.start_time = 0
    return nothing
end
