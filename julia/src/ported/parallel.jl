# Enzyme.jl's threaded loops without a closure. Closures need no special care here, so both are `Threads.@threads`.

"""
    EnzymeRS.pmap(body, count, args...)

Calls `body(i, args...)` for each `i` in `1:count`, on all threads.
"""
function pmap(body::F, count::Integer, args::Vararg{Any, N}) where {F, N}
    Threads.@threads for i in 1:count
        body(i, args...)
    end
    return nothing
end

"""
    EnzymeRS.@parallel [variables...] for i in range ... end

`Threads.@threads`. The variables that the loop uses may be listed before it.
"""
macro parallel(variables_and_loop...)
    return esc(Expr(:macrocall, GlobalRef(Threads, Symbol("@threads")), __source__, last(variables_and_loop)))
end
