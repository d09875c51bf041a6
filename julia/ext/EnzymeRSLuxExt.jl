"Makes `AutoEnzymeRS()` a back end of Lux's training API."
module EnzymeRSLuxExt

using EnzymeRS
using Lux: Functors, MLDataDevices, Training

const Backends = Base.get_extension(EnzymeRS, :EnzymeRSADTypesExt)

function Training.compute_gradients_impl(
    backend::Backends.Reversing,
    objective::F,
    data,
    state::Training.TrainState,
) where {F}
    (loss, states, statistics), (_, derivative, _, _) = Backends.results_and_gradient(
        backend,
        objective,
        Const(state.model),
        state.parameters,
        Const(state.states),
        Const(data),
    )
    # Tied parameters share a shadow, and an optimiser sums over their names.
    pruned = Functors.fmap(identity, derivative; exclude = MLDataDevices.isleaf, prune = nothing)
    return pruned, loss, statistics, Training.@set!(state.states = states)
end

end
