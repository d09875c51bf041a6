"Makes `AutoEnzymeRS()` a back end of `Flux.gradient`, `Flux.withgradient` and so of `Flux.train!`."
module EnzymeRSFluxExt

using EnzymeRS
using Flux: Flux

const Backends = Base.get_extension(EnzymeRS, :EnzymeRSADTypesExt)

"""
A shadow as the nested named tuples that Flux uses, with `nothing` for all but floats. Tied parameters share a shadow,
and an optimiser sums over their names, so only the first name keeps it.
"""
function as_tangent(shadow)
    Float = Union{AbstractFloat, Complex{<:AbstractFloat}}
    return Flux.fmapstructure(x -> x isa Union{Float, AbstractArray{<:Float}} ? x : nothing, shadow; prune = nothing)
end

function Flux.withgradient(f::F, backend::Backends.Reversing, args::Vararg{Any, N}) where {F, N}
    val, derivatives = Backends.results_and_gradient(backend, f, args...)
    return (; val, grad = as_tangent(derivatives))
end

function Flux.gradient(f::F, backend::Backends.Reversing, args::Vararg{Any, N}) where {F, N}
    return as_tangent(gradient(Backends.switched(Reverse, backend), f, args...))
end

end
