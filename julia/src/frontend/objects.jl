# The constant objects that a module refers to.

"`ObjectRecord` in `crates/enzymers-julia/src/objects.rs`."
struct ObjectRecord
    object::Any
    kind::String
end

const Descriptive = Union{
    Type,
    TypeVar,
    Core.TypeofVararg,
    Core.TypeName,
    Symbol,
    String,
    Module,
    Method,
    MethodInstance,
    CodeInstance,
    GlobalRef,
}

const INERT, FROZEN, MUTABLE = 1, 2, 3

function changeability(@nospecialize(object))::Int
    object isa Descriptive && return INERT
    object isa Float && return FROZEN
    object isa GenericMemory && return getfield(object, :length) == 0 ? INERT : MUTABLE
    object isa GenericMemoryRef && return changeability(getfield(object, :mem))
    object isa Union{Ptr, Core.LLVMPtr} && return MUTABLE
    level = INERT
    if object isa Core.SimpleVector
        for element in object
            level = max(level, changeability(element))
        end
        return level
    end
    ismutable(object) && return MUTABLE
    for i in 1:nfields(object)
        isdefined(object, i) && (level = max(level, changeability(getfield(object, i))))
    end
    return level
end

"The name of the object's `ObjectKind`."
function object_kind(@nospecialize(object))::String
    object === call_observed && return "observed"
    object === call_watched && return "watched"
    object isa Refusal && return "refusing"
    object === call_inactive && return "inactive"
    object isa RuleMarker && return join(Any["rule", typeof(object).parameters[1]...], ' ')
    return ("inert", "frozen", "mutable")[changeability(object)]
end

"The code generator has rooted these for good."
function constant_objects(llvm::Ptr{Cvoid})::Vector{Any}
    words = @library enzymers_object_addresses(llvm::Ptr{Cvoid})
    objects, seen = Any[], Set{Ptr{Cvoid}}()
    GC.@preserve words for i in 1:(ncodeunits(words) ÷ sizeof(Ptr{Cvoid}))
        address = unsafe_load(Ptr{Ptr{Cvoid}}(pointer(words)), i)
        address in seen || push!(objects, unsafe_pointer_to_objref(address))
        push!(seen, address)
    end
    return objects
end
