"The type of `AutoEnzymeRS()`."
module EnzymeRSADTypesExt

using ADTypes: ADTypes
using EnzymeRS: EnzymeRS, ForwardMode, Mode, ReverseMode, refuse

struct AutoEnzymeRS{M <: Union{Nothing, ForwardMode, ReverseMode}} <: ADTypes.AbstractADType
    mode::M
end

function EnzymeRS.backend_for(mode::Union{Nothing, Mode})
    mode isa Union{Nothing, ForwardMode} ||
        mode isa ReverseMode && !EnzymeRS.is_holomorphic(mode) ||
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
