"Gives `fastpower`, which works on the bits of floats, the derivative of the power that it approximates."
module EnzymeRSFastPowerExt

using EnzymeRS.Layouts: Float
using EnzymeRS.Overlays: call_reading, graft
import EnzymeRS.Overlays: overlay
using FastPower: fastpower

# The approximation ignores the sign of its base.
overlay(f::typeof(fastpower), x::T, y::T) where {T <: Float} = graft(call_reading(f, x, y), abs(x)^y)

end
