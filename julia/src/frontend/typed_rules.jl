# Rewrites a call with a rule whose types are known into a *typed call*, which passes leaves and boxes nothing:
#
#     y = g(x::Complex, a::Vector)     =>     r = enzymers.rule.(...)(x.re, x.im, a)
#                                             y = new(Complex, r[1], r[2])
#
# The declaration's name tells the core the call's effects and which leaves belong to which operand, as
# `crates/enzymers-core/src/facts/rules.rs` describes. Its number leads the engine back to the Julia types.

"Past this, the code that moves each leaf takes longer to compile than boxes take to allocate."
const MOST_LEAVES = 256

"""
Whether a leaf can be passed in a frame. A raw pointer does not keep its memory alive. And the adjoints of floats in a
box would have to be added to that very box.
"""
function fits_frame(leaf::Leaf)::Bool
    is_object(leaf) && return !has_inline_floats(leaf.type)
    return !is_pointer(leaf) && Core.sizeof(leaf.type) <= 8
end

"""
The type as which a result goes through the frame. `ccall` can return only plain bytes or one object, so anything else
stays in its box.
"""
passed_result(@nospecialize(T)) = isbitstype(T) || ismutabletype(T) ? T : Any

"Whether a call can be typed."
function has_known_leaves(signature::DataType, @nospecialize(result))::Bool
    Base.isdispatchtuple(signature) && isconcretetype(result) && !(result <: Type) || return false
    isbitstype(result) || !has_inline_floats(result) || return false
    count = 0
    for T in Any[signature.parameters..., isbitstype(result) ? result : Nothing], leaf in value_leaves(T)
        fits_frame(leaf) && (count += 1) <= MOST_LEAVES || return false
    end
    return true
end

"Inserts the statements that read a leaf of `value`, which is a `T`."
function insert_leaf!(cursor::Cursor, @nospecialize(value), @nospecialize(T), leaf::Leaf)
    for i in leaf.path
        T = fieldtype(T, i)
        value = insert_before!(cursor.ir, cursor.index, Expr(:call, getfield, value, i), T)
    end
    return value
end

"Inserts a statement for each `new` that is nested in `built`, an expression of `build_value!`."
function flatten_new!(cursor::Cursor, @nospecialize(built))
    for i in 2:(built isa Expr ? length(built.args) : 0)
        field = flatten_new!(cursor, built.args[i])
        field isa Expr && (built.args[i] = insert_before!(cursor.ir, cursor.index, field, field.args[1]))
    end
    return built
end

function call_typed!(cursor::Cursor, signature::DataType, result::DataType, arguments::Vector{Any}, effects::Effects)
    known = cursor.graph.typed_calls
    Types = tuple_type(Any[signature.parameters..., passed_result(result)])
    is_among(Types, known) || push!(known, Types)
    values, types, counts = Any[], Any[], Int[]
    for (i, T) in enumerate(signature.parameters)
        own = value_leaves(T)
        push!(counts, length(own))
        for leaf in own
            push!(values, insert_leaf!(cursor, arguments[i], T, leaf))
            push!(types, is_object(leaf) ? Any : leaf.type)
        end
    end
    name = join(Any["enzymers.rule", findfirst(==(Types), known), effects..., join(counts, '_')], '.')
    call(@nospecialize(returned)) = Compat.declared_call(name, returned, Core.svec(types...), values)
    isbitstype(result) || return set_statement!(cursor, call(ismutabletype(result) ? Ref{result} : Any))
    scalars = Any[leaf.type for leaf in value_leaves(result)]
    Returned = isempty(scalars) ? Nothing : tuple_type(scalars)
    returned = insert_before!(cursor.ir, cursor.index, call(Returned), Returned)
    parts = Any[insert_leaf!(cursor, returned, Returned, Leaf(scalars[i], [i])) for i in eachindex(scalars)]
    return set_statement!(cursor, flatten_new!(cursor, build_value!(result, parts)))
end
