"""
Runs the batches of a `Polyester.@batch` loop one after another in differentiated code. Polyester hands them to standing
tasks as raw addresses, which a derivative cannot follow.
"""
module EnzymeRSPolyesterExt

import EnzymeRS.Overlays: overlay
using Polyester: batch

# The range is divided as Polyester divides it, because `threadlocal` and `stride` depend on the number of each batch.
function overlay(
    ::typeof(batch),
    body::F,
    ::Val{IsNumbered},
    operators::NTuple{R, Any},
    neutrals::NTuple{R, Any},
    (iterations, batches)::NTuple{2, Any},
    args::Vararg{Any, N},
) where {F, IsNumbered, R, N}
    totals, stop = neutrals, 0
    iterations > 0 || return totals
    count = clamp(Int(batches), 1, Int(iterations))
    size, longer = divrem(Int(iterations), count)
    for k in 1:count
        start, stop = stop + 1, stop + size + (k <= longer)
        parts = body(args, start, stop, (IsNumbered ? (k,) : ())..., (R > 0 ? (neutrals,) : ())...)
        R > 0 && (totals = map((operator, total, part) -> operator(total, part), operators, totals, parts))
    end
    return totals
end

end
