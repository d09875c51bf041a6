# Sums the adjoints of the floats that a kernel takes by value. Each work item computes its own adjoints of them, and
# adds those atomically to a table on the device, which has a column for each float.
#
# A back end may rearrange the arguments as it adapts them, so a float's position does not identify it. During the
# launch each such float of the shadow is therefore overwritten with the number of its column in the table, and the
# kernel reads that number from the adapted shadow.

"The rows of the table. Work groups add to different rows, which reduces both contention and rounding error."
const ROWS = 64

"Collects the addresses of the floats of a shadow that are not elements of an array."
struct Scalars <: Visitor
    places::Vector{Ptr}
end

Base.@nospecializeinfer function add_places!(scalars::Scalars, @nospecialize(x))
    # The address is taken outside the closure, which would capture a copy of the box.
    start = Compat.address(x)
    return Shadows.each_float((offset, T) -> push!(scalars.places, Ptr{T}(start + offset)), x)
end

Shadows.visit_box(scalars::Scalars, @nospecialize(box)) = add_places!(scalars, box)

function Shadows.visit(scalars::Scalars, _, dx)
    ismutable(dx) && !(dx isa AbstractArray) && add_places!(scalars, dx)
    return true
end

"Calls `launch(table)`, and adds the sum of each column to the float in `shadows` that it stands for."
function with_numbered_scalars(launch::F, site::BoxedSite, backend::Backend, shadows::Vector{Any}) where {F}
    scalars = Scalars(Ptr[])
    Shadows.walk(scalars, shadows)
    places = unique!(scalars.places)
    isempty(places) && return launch(nothing)
    T = mapreduce(eltype, promote_type, places; init = Float32)
    table = KernelAbstractions.zeros(backend, T, ROWS, length(places))
    adjoints = map(unsafe_load, places)
    GC.@preserve shadows try
        foreach(unsafe_store!, places, eachindex(places))
        launch(table)
        map(unsafe_load, places) == eachindex(places) ||
            refuse(
                site,
                "Pass the kernel arrays and immutable values only.",
                "A kernel takes floats in a mutable object that its back end does not convert, or too many `Float16`s.",
            )
        adjoints = map(+, adjoints, vec(sum(Array(table); dims = 1)))
    finally
        foreach(unsafe_store!, places, adjoints)
    end
    return nothing
end

"Adds a work item's `adjoints` to the `columns` of the table."
@inline function add_scalars!(table, group::Int, columns::Tuple, adjoints::Tuple)
    row = mod1(group, ROWS)
    map(columns, adjoints) do column, adjoint
        iszero(adjoint) ||
            @atomic table[row + ROWS * (unsafe_trunc(Int, column) - 1)] += convert(eltype(table), adjoint)
        return nothing
    end
    return nothing
end

@inline add_scalars!(::Nothing, ::Int, ::Tuple, ::Tuple) = nothing
