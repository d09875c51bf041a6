# Moves the lowered source of a method into a generated function.

"The values of the static parameters of `method` in a call with this signature. One that it leaves open is a `TypeVar`."
function static_parameters(method::Method, signature::DataType)::Core.SimpleVector
    return (ccall(:jl_type_intersection_with_env, Any, (Any, Any), signature, method.sig)::Core.SimpleVector)[2]
end

"The method that `invoke` runs if it is given this signature, or `nothing`."
function invoked_method(@nospecialize(signature::Type))::Union{Nothing, Method}
    match = Base._which(signature; world = Base.tls_world_age(), raise = false)
    return match === nothing ? nothing : match.method
end

"The names of the globals in the source of `method`."
function global_names(method::Method)::Vector{Symbol}
    names, pending = Symbol[], Base.uncompressed_ir(method).code
    while !isempty(pending)
        item = pop!(pending)
        item isa GlobalRef ? push!(names, item.name) : item isa Expr && append!(pending, item.args)
    end
    return names
end

"""
Makes the lowered `source` of `method` that of a function with one parameter. The method's own parameters become the
slots from 3 on, which the `prologue` must assign. `values` are its static parameters.
"""
function prepend_prologue!(source::CodeInfo, method::Method, values::Vector{Any}, prologue::Vector{Any})
    count, lines = length(source.code), source.debuginfo
    Meta.partially_inline!(source.code, Any[], method.sig, values, 2, length(prologue), :propagate)
    prepend!(source.code, prologue)
    prepend!(source.ssaflags, zeros(UInt32, length(prologue)))
    pushfirst!(source.slotnames, :self, :operands)
    pushfirst!(source.slotflags, 0x00, 0x00)
    places = ccall(:jl_uncompress_codelocs, Any, (Any, Int), lines.codelocs, count)::Vector{Int32}
    prepend!(places, zeros(Int32, 3length(prologue)))
    packed = ccall(:jl_compress_codelocs, Any, (Int32, Any, Int), method.line, places, length(source.code))::String
    source.debuginfo = DebugInfo(lines.def, lines.linetable, lines.edges, packed)
    source.ssavaluetypes, source.nargs, source.isva = length(source.code), 2, false
    return source
end

"""
What the generator of a function `(self, boxes)` returns in order to run the method that is `declared` so. `boxes` is a
tuple with a struct for each of the method's parameters, whose one field has the type in `slots`. `static(method)` gives
the values of the static parameters.
"""
function source_on_boxes(@nospecialize(static), @nospecialize(declared), slots::DataType, world::UInt)::CodeInfo
    found = Compiler.findall(declared, Compiler.InternalMethodTable(world))
    method = first(match.method for match in found.matches if match.method.sig == declared)::Method
    source, prologue = Base.uncompressed_ir(method), Any[]
    for (i, T) in enumerate(slots.parameters)
        call(@nospecialize(f), @nospecialize(x), @nospecialize(y)) = SSAValue(length(push!(
            prologue,
            Expr(:call, f, x, y),
        )))
        value = call(typeassert, call(getfield, call(getfield, Core.SlotNumber(2), i), 1), T)
        push!(prologue, Expr(:(=), Core.SlotNumber(2 + i), value))
    end
    map!(statement -> with_captured_type(statement, slots), source.code, source.code)
    prepend_prologue!(source, method, static(method)::Vector{Any}, prologue)
    source.edges, source.min_world = Any[], world
    Compiler.add_edges!(source.edges, Compiler.MethodMatchInfo(found, Core.methodtable, declared, false))
    return source
end

"""
A closure's type has those of the values that it captures. For a tuple of any length, this makes that the type in
`slots`, so that the closure is not compiled for each length either.
"""
function with_captured_type(@nospecialize(statement), slots::DataType)
    Meta.isexpr(statement, :call, 2) && statement.args[1] === GlobalRef(Core, :_typeof_captured_variable) ||
        return statement
    slot = statement.args[2]
    T = slot isa Core.SlotNumber && slot.id <= length(slots.parameters) ? slots.parameters[slot.id] : nothing
    return T isa DataType && Base.isvatuple(T) ? QuoteNode(T) : statement
end
