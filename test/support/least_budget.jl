"The result of `body()` with a budget that any loop outgrows, or `nothing` if a loop is refused for want of room."
function with_least_budget(body)
    EnzymeRS.Engine.TAPE_BUDGET[] = 256
    try
        return body()
    catch failure
        failure isa EnzymeRSError && occursin(r"cannot be checkpointed|A replay of", failure.message) || rethrow()
        return nothing
    finally
        EnzymeRS.Engine.TAPE_BUDGET[] = typemax(Int)
    end
end
