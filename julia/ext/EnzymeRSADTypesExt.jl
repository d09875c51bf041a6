"Defines the ADTypes back end that `AutoEnzymeRS()` returns."
module EnzymeRSADTypesExt

using ADTypes: ADTypes
using EnzymeRS: ForwardMode, Mode, ReverseMode, Annotations, API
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

end
