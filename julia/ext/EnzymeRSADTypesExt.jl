"Defines the ADTypes back end that `AutoEnzymeRS()` returns."
module EnzymeRSADTypesExt

using ADTypes: ADTypes
using EnzymeRS: ForwardMode, Mode, Reverse, ReverseMode, Annotations, Engine, API
using EnzymeRS: gradient, set_check_nan, set_strong_zero
using EnzymeRS.Errors: refuse

struct AutoEnzymeRS{M <: Union{Nothing, ForwardMode, ReverseMode}} <: ADTypes.AbstractADType
    mode::M
end

function API.backend_for(mode::Union{Nothing, Mode})
    mode isa Union{Nothing, ForwardMode} ||
        mode isa ReverseMode && !Annotations.is_holomorphic(mode) ||
        refuse("Use `Forward` or `Reverse`.", "`AutoEnzymeRS` does not take the mode ", mode, ".")
    return AutoEnzymeRS(mode)
end

ADTypes.mode(::AutoEnzymeRS{Nothing}) = ADTypes.ForwardOrReverseMode()
ADTypes.mode(::AutoEnzymeRS{<:ForwardMode}) = ADTypes.ForwardMode()
ADTypes.mode(::AutoEnzymeRS{<:ReverseMode}) = ADTypes.ReverseMode()

function Base.show(io::IO, (; mode)::AutoEnzymeRS)
    return print(io, "AutoEnzymeRS(", mode === nothing ? "" : "mode = $mode", ")")
end

const Reversing = AutoEnzymeRS{<:Union{Nothing, ReverseMode}}

"`mode`, with the settings of `strong_zero` and `check_nan` that the back end's mode has."
switched(mode::Mode, ::AutoEnzymeRS{Nothing}) = mode

function switched(mode::Mode, backend::AutoEnzymeRS)
    return set_check_nan(set_strong_zero(mode, backend.mode), Annotations.check_nan(backend.mode))
end

loss_in(results::Union{Tuple, NamedTuple}) = first(results)
loss_in(loss) = loss

"What `f` returns, and the `gradient` of its loss. That may be the first in a tuple of results, such as a new state."
function results_and_gradient(backend::Reversing, f::F, args::Vararg{Any, N}) where {F, N}
    # A constant that received the results would make the data active too, so this is an argument with a shadow.
    kept = Ref{Engine.result_type((f, map(API.plain, args)...))}()
    loss(place::Ref, values::Vararg{Any, N}) = loss_in(setindex!(place, f(values...))[])
    derivatives = gradient(switched(Reverse, backend), loss, kept, args...)
    return kept[], Base.tail(derivatives)
end

end
