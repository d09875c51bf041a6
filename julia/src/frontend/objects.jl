# Classifies the constant objects that a module refers to, as the core's `ObjectKind`s. Data is classified by whether it
# holds floats and can change. Functions such as `call_inactive` have kinds of their own, by which the core recognises
# their calls.

"Objects that describe the program, and never hold its floats."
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

"`INERT` if the object has no floats and never changes, `FROZEN` if it has floats that never change, or else `MUTABLE`."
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

"The entry of the object table for `object`."
function constant_object(@nospecialize(object))::Native.ConstantObject
    effects = object isa RuleMarker ? Native.RuleEffects(typeof(object).parameters[1]...) : nothing
    return Native.ConstantObject(object, object_kind(object), effects)
end

function object_kind(@nospecialize(object))::Symbol
    object === call_observed && return :observed
    object === call_watched && return :watched
    object isa Refusal && return :refusing
    object === call_inactive && return :inactive
    object isa RuleMarker && return :rule
    return (:inert, :frozen, :mutable)[changeability(object)]
end
