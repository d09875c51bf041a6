"Makes `AutoEnzymeRS()` a back end of Lux's training API."
module EnzymeRSLuxExt

using EnzymeRS
using Lux: Lux, Functors, MLDataDevices, Training

const Backends = Base.get_extension(EnzymeRS, :EnzymeRSADTypesExt)

function Training.compute_gradients_impl(
    backend::Backends.Reversing,
    objective::F,
    data,
    old::Training.TrainState,
) where {F}
    (loss, states, statistics), (_, derivative, _, _) = Backends.results_and_gradient(
        backend,
        objective,
        Const(old.model),
        old.parameters,
        Const(old.states),
        Const(data),
    )
    # Tied parameters share a shadow, and an optimiser sums over their names.
    pruned = Functors.fmap(identity, derivative; exclude = MLDataDevices.isleaf, prune = nothing)
    return pruned, loss, statistics, Lux.Setfield.setproperties(old; states)
end

end
