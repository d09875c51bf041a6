# The objects that a value reaches, with or without floats.

"What a value may refer to without owning its contents."
const Unowned = Union{
    Type,
    Module,
    Symbol,
    String,
    Task,
    IO,
    Base.AbstractLock,
    WeakRef,
    BigFloat,
    BigInt,
    Method,
    Core.MethodInstance,
    Core.SimpleVector,
}

function push_children!(pending::Vector{Any}, @nospecialize(x))
    for i in 1:nfields(x)
        isdefined(x, i) && push!(pending, getfield(x, i))
    end
    return nothing
end

function push_children!(pending::Vector{Any}, x::GenericMemory)
    (isbitstype(eltype(x)) || Base.isbitsunion(eltype(x))) && return nothing
    for i in eachindex(x)
        isassigned(x, i) && push!(pending, x[i])
    end
    return nothing
end

push_children!(pending::Vector{Any}, x::GenericMemoryRef) = push!(pending, x.mem)

"The mutable objects that `roots` reach and that `seen` lacks, through parts whose type is `wanted`."
function mutable_objects(wanted::F, roots::Vector{Any}, seen::IdSet{Any}) where {F}
    objects, pending = Any[], copy(roots)
    while !isempty(pending)
        x = pop!(pending)
        (isbits(x) || x isa Unowned || !wanted(typeof(x))) && continue
        if ismutable(x)
            x in seen && continue
            push!(seen, x)
            push!(objects, x)
        end
        push_children!(pending, x)
    end
    return objects
end
