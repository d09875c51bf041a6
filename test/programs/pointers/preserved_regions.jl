# Raw pointers into objects that only a `GC.@preserve` keeps alive, in regions that are left by a jump.

using EnzymeRS, Test, Main.Support

function reinterpret_iterated(x)
    total = 0.0
    for v in reinterpret(reshape, Float64, complex.(x, 2x))
        total += v^2
    end
    return total
end

reinterpret_collected(x) = sum(abs2, collect(reinterpret(reshape, Float64, tuple.(x, 2x, 3x))))

# The region goes on after the loop, where a collection runs before the load.
function region_leaves_loop(x)
    total = 0.0
    for i in eachindex(x)
        pair = [x[i], total]
        GC.@preserve pair begin
            start = pointer(pair)
            if i == 3
                churn()
                total = unsafe_load(start, 1) * unsafe_load(start, 2)
                break
            end
            total += sin(unsafe_load(start, 1))
        end
    end
    return total
end

@noinline churn() = (GC.gc(false); foreach(_ -> Base.donotdelete(fill(NaN, 2)), 1:50_000))
EnzymeRules.inactive(::typeof(churn)) = nothing

@testset "$f" for f in (reinterpret_iterated, reinterpret_collected, region_leaves_loop)
    check_unbatched(f, wave(4))
end
