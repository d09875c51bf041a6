# Julia keeps a small union in untyped bytes. If its members have different floats in the same
# bytes, a copy of those has no transpose, so such values are boxed instead.

"Adds the offset and the size of each float in a `T` that is stored at `offset`."
function float_places!(places::Vector{Tuple{Int, Int}}, @nospecialize(T), offset::Int)
    if T isa Union
        float_places!(places, T.a, offset)
        float_places!(places, T.b, offset)
    elseif T === Float64 || T === Float32 || T === Float16
        push!(places, (offset, sizeof(T)))
    elseif isbitstype(T)
        for i in 1:fieldcount(T)
            float_places!(places, fieldtype(T, i), offset + Int(fieldoffset(T, i)))
        end
    end
    return places
end

function is_overlaid(@nospecialize(T))::Bool
    T isa Union || return false
    places = float_places!(Tuple{Int, Int}[], T, 0)
    for (start, size) in places, (other_start, other_size) in places
        size < other_size && other_start <= start < other_start + other_size && return true
    end
    return false
end

"The type by which a value of type `T` is passed."
passed_type(@nospecialize(T)) = is_overlaid(T) ? Any : T

function box_overlaid_unions!(ir::IRCode)
    for index in 1:length(ir.stmts)
        current = ir.stmts.stmt[index]
        is_copied = current isa Union{PhiNode, PiNode} || Meta.isexpr(current, :invoke)
        is_copied && is_overlaid(Compiler.widenconst(ir.stmts.type[index])) || continue
        ir.stmts.type[index] = Any
        current isa PiNode && (ir.stmts.stmt[index] = PiNode(current.val, Any))
    end
    return nothing
end
