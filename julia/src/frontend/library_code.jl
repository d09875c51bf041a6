# Tells which code and types belong to *Julia's library*: `Core`, `Base` and the standard libraries. The front end
# assumes that library code, called on library types, runs no method of a user.

const LIBRARY_MODULES = Set{Symbol}(push!(Symbol[Symbol(name) for name in readdir(Sys.STDLIB)], :Core, :Base))

"Whether a module is part of `Core`, `Base` or a standard library."
@noinline function is_library(scope::Module)
    root = Base.moduleroot(scope)
    return nameof(root) in LIBRARY_MODULES && Base.is_root_module(root)
end

@noinline is_library(T::DataType) = is_library(T.name.module)

const MAX_FIELD_DEPTH = 8

"""
Whether Julia's library defines `T` and, recursively, the types of its fields and elements. If `without_floats`, no part
may reach a float either, which also rules out pointers and objects such as tasks.
"""
function is_library_data(@nospecialize(T), without_floats::Bool = false, depth::Int = 0)::Bool
    is_part(@nospecialize(P)) = is_library_data(P, without_floats, depth + 1)
    T isa Type || return false
    T <: (without_floats ? Union{Symbol, String} : Union{Symbol, Opaque}) && return true
    T isa Union && return is_library_data(T.a, without_floats, depth) && is_library_data(T.b, without_floats, depth)
    (T isa DataType && depth < MAX_FIELD_DEPTH) || return false
    Base.isType(T) && return T.parameters[1] isa DataType && (T.parameters[1] <: Float || is_part(T.parameters[1]))
    (isconcretetype(T) && is_library(T) && T !== Core.SimpleVector) || return false
    T <: Union{GenericMemory, GenericMemoryRef} && return is_part(T.parameters[2])
    if without_floats
        T <: Union{Float, Ptr, Core.LLVMPtr, Module, Task, Type} && return false
        all(P -> !(P isa Type) || is_part(P), T.parameters) || return false
    end
    return all(is_part, Base.datatype_fieldtypes(T))
end
