# `sparse` of a dense array and `dropzeros` choose entries by their values. They may keep an active zero
# only if the program cannot tell, as it could with `findnz`. `selection.jl` in the extension has the overlays.

mutable struct PatternFlag
    is_set::Bool
end

"The front end gives each derivative its own flag in place of this one (`frontend/patterns.jl`)."
const NO_PATTERN_READ = PatternFlag(false)

"A constant that is never written. It is active only in an open-world derivative, and so tells whether this is one."
const UNTOUCHED = Ref(0.0)

"Whether the program reads a pattern, or has code that the front end has not seen."
may_see_patterns() = NO_PATTERN_READ.is_set || has_derivative(UNTOUCHED[])

without_overlay(f::F, A) where {F} = original(f, A)

function is_selection(@nospecialize(F::Type))
    F isa DataType || return false
    named = Base.unwrap_unionall(Base.isType(F) ? F.parameters[1] : F)
    named isa DataType && nameof(named.name.module) === :SparseArrays || return false
    return chopprefix(String(named.name.singletonname), "#") in
        ("sparse", "sparsevec", "dropzeros", "dropzeros!", "SparseMatrixCSC", "SparseVector")
end

# Where the library itself calls these functions, for its own arithmetic, the zeros are always kept. This module cannot
# name SparseArrays' functions, so `is_selection` goes by their names.
function overlay_within(caller::Method, F::Type{<:Union{Function, Type}})
    return is_matrix_library(caller.module) && is_selection(F) ? without_overlay : overlay
end
