"Derivatives with respect to a static array are static arrays."
module EnzymeRSStaticArraysExt

using EnzymeRS: API
using StaticArrays: Size, StaticArray, similar_type

API.default_chunk(x::StaticArray) = Val(clamp(length(x), 1, API.DEFAULT_WIDTH))

"`J`, which has the dimensions `leading` and then those of `x`, in the kind of array that `x` is."
function static(J::Array, x::StaticArray, leading::Tuple)
    return similar_type(x, eltype(J), Size(leading..., size(x)...))(J)
end

API.restyled(J::Array, ::Type{<:Number}, x::StaticArray) = static(J, x, ())

function API.restyled(J::Array, ::Type{Y}, x::StaticArray) where {Y <: StaticArray}
    return isconcretetype(Y) ? static(J, x, size(Y)) : J
end

function API.restyled(J::Array, ::Type{Y}, ::Number) where {Y <: StaticArray}
    return isconcretetype(Y) ? similar_type(Y, eltype(J))(J) : J
end

function API.restyled_hessian(H::Matrix, x::StaticArray)
    return similar_type(x, eltype(H), Size(length(x), length(x)))(H)
end

API.restyled_value(y::Array, ::Type{Y}) where {Y <: StaticArray} = isconcretetype(Y) ? Y(y) : y

end
