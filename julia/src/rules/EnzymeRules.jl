"The functions that a package extends to tell EnzymeRS about its own functions and types."
module EnzymeRules

"""
    forward(config, f::Annotation, RT, args::Annotation...)

A method replaces the calls that it applies to in forward mode. Julia may first remove a call
that has no effects and whose result is constant or unused.
"""
function forward end

"""
    augmented_primal(config, f::Annotation, RT, args::Annotation...)

A method replaces the calls that it applies to in the first sweep of reverse mode.
"""
function augmented_primal end

"""
    reverse(config, f::Annotation, dret, tape, args::Annotation...)

The second sweep for a method of [`augmented_primal`](@ref).
"""
function reverse end

"""
    inactive(f, args...)

A method, whatever it returns, says that `f(args...)` has no derivative and moves no float that
has one.
"""
function inactive end

"""
    inactive_noinl(f, args...)

Like [`inactive`](@ref), but the call may be inlined, and is then differentiated like other code.
"""
function inactive_noinl end

"""
    inactive_type(::Type{T})

A method that returns `true` says that values of type `T` have no derivative.
"""
inactive_type(::Type) = false

end
