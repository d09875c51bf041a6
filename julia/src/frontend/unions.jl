# Boxes the small unions whose members disagree on which bytes are floats.
#
# Julia keeps a small union in untyped bytes, and copies them without looking at the tag. The adjoint of a copy is an
# addition, which must know the type of each float. In `Union{Float32, Float64}` that depends on the member, and such a
# union is called *ambiguous* here. Phis, results and arguments of such a type are widened to `Any`, which boxes them,
# and accesses to fields and elements become calls that branch on the member first.

"Adds the offset and the type of each float in a `T` that is stored at `offset`."
function float_places!(places::Vector{Tuple{Int, DataType}}, @nospecialize(T), offset::Int)
    if T isa Union
        float_places!(places, T.a, offset)
        float_places!(places, T.b, offset)
    elseif T isa DataType && T <: Float
        push!(places, (offset, T))
    elseif isbitstype(T)
        for i in 1:fieldcount(T)
            float_places!(places, fieldtype(T, i), offset + Int(fieldoffset(T, i)))
        end
    end
    return places
end

"Whether a member of the union `T` is a heap object, other than a string or a symbol, which hold only bytes."
function has_object_member(@nospecialize(T))::Bool
    T isa Union && return has_object_member(T.a) || has_object_member(T.b)
    return !(isbitstype(T) || T === String || T === Symbol)
end

has_byte_member(@nospecialize(T))::Bool = any(member -> isbitstype(member) && sizeof(member) > 0, Base.uniontypes(T))

function is_ambiguous_union(@nospecialize(T))::Bool
    T isa Union || return false
    places = float_places!(Tuple{Int, DataType}[], T, 0)
    # Julia passes such a union as one pointer, either to the unboxed bytes or to the object, and their layouts differ.
    has_object_member(T) && has_byte_member(T) && holds_floats(T) && return true
    for (start, F) in places, (other_start, Other) in places
        F !== Other && other_start <= start < other_start + sizeof(Other) && return true
    end
    return false
end

"The type by which a value of type `T` is passed."
passed_type(@nospecialize(T)) = is_ambiguous_union(T) ? Any : T

function box_ambiguous_unions!(ir::IRCode)
    for index in 1:length(ir.stmts)
        current = ir.stmts.stmt[index]
        is_copied = current isa Union{PhiNode, PiNode} || Meta.isexpr(current, :invoke)
        is_copied && is_ambiguous_union(type_at(ir, index)) || continue
        ir.stmts.type[index] = Any
        current isa PiNode && (ir.stmts.stmt[index] = PiNode(current.val, Any))
    end
    return nothing
end

"Whether a field or an element of type `T` stores an ambiguous union inline."
is_ambiguous_slot(@nospecialize(T)) = is_ambiguous_union(T) && Base.isbitsunion(T)

"Replaces an access to an inline ambiguous union by a call into `overlays/unions.jl`. Returns whether it did."
function rewrite_union_access!(cursor::Cursor, @nospecialize(f), arguments::Vector{Any})::Bool
    T = type_of(cursor.ir, arguments[2])
    (T isa DataType && isconcretetype(T)) || return false
    if (f === Core.memoryrefget || f === Core.memoryrefset!) && T <: MemoryRef
        is_ambiguous_slot(T.parameters[2]) || return false
        read, write, place, position = read_element, write_element!, Any[arguments[2]], 3
    elseif (f === getfield || f === setfield!) && ismutabletype(T) && T !== Module
        name = constant(cursor.ir, arguments[3])
        i = name isa Symbol ? Base.fieldindex(T, name, false) : name isa Int ? name : 0
        (1 <= i <= fieldcount(T) && is_ambiguous_slot(fieldtype(T, i))) || return false
        Base.isfieldatomic(T, i) && return false
        read, write, place, position = read_member, write_member!, Any[arguments[2], Val(i)], 4
    else
        return false
    end
    if f === Core.memoryrefget || f === getfield
        is_ambiguous_union(statement_type(cursor)) || return false
        call_function!(cursor, Any[read, place...])
        return true
    end
    # Julia stores a value of a concrete type with a typed store, which the core can follow.
    value = arguments[position]
    isconcretetype(type_of(cursor.ir, value)) && return false
    call!(cursor, Any[write, place..., value])
    insert_before!(cursor.ir, cursor.index, statement(cursor), Nothing)
    set_statement!(cursor, value)
    return true
end
