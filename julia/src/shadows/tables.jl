# Gives shadows the tables of their collections, which `parts.jl` defines.
#
# Derivative code does not mirror writes to a table, so it needs the shadow to share the primal's. It also takes the
# floats in a shadow's keys to be derivatives. A user needs the opposite: a gradient with tables of its own, under the
# same keys as the argument. So a shadow borrows the primal's tables for the length of a sweep.

has_tables(@nospecialize(T::DataType)) = !isempty(find_tables(T))

"Whether a value of type `T` may reach a collection with tables."
Base.@assume_effects :foldable :nothrow function may_have_tables(@nospecialize(T))::Bool
    return may_reach(has_tables, T)
end

table_fields(@nospecialize(x)) = outline(x).tables

"Gives `target` copies of the tables of `source`, and returns their positions."
Base.@nospecializeinfer function copy_tables!(@nospecialize(target), @nospecialize(source))
    tables = table_fields(source)
    for i in tables
        isdefined(source, i) && raw_setfield!(target, i, copy(getfield(source, i)))
    end
    return tables
end

"The shadow `dx` with the tables of `x` in its immutable collections. Mutable objects are left as they are."
@generated function with_tables_of(x::T, dx::T) where {T}
    (may_have_tables(T) && !ismutabletype(T) && !may_be_partial(T)) || return :dx
    fields = Any[]
    for i in 1:fieldcount(T)
        own, other = :(getfield(dx, $i)), :(getfield(x, $i))
        is_inline = isconcretetype(fieldtype(T, i)) && !is_pointer_field(T, i)
        is_table = i in find_tables(T)
        push!(fields, is_table ? other : is_inline ? :(with_tables_of($other, $own)) : own)
    end
    return Expr(:new, T, fields...)
end

"Points the mutable collections of a shadow to the tables of their values, and keeps what they had."
struct BorrowTables <: Visitor
    # Whether the function may change tables. If not, only keys with floats need to be replaced.
    may_change::Bool
    before::Vector{Pair{Any, Any}}
end

function visit(borrowed::BorrowTables, x::T, dx::T) where {T}
    ismutabletype(T) && (borrowed.may_change || has_float_keys(T)) || return true
    isempty(table_fields(dx)) && return true
    push!(borrowed.before, dx => shallow_copy(dx))
    for i in table_fields(dx)
        table = getfield(borrowed.may_change ? x : dx, i)
        raw_setfield!(dx, i, zero_shadow(table, IdDict{Any, Any}()))
    end
    return true
end

function borrow_tables!(x, shadows::Tuple, may_change::Bool)
    borrowed = BorrowTables(may_change, Pair{Any, Any}[])
    foreach(dx -> walk(borrowed, may_change ? x : dx, dx), shadows)
    return borrowed
end

"Puts back the tables that the shadows had."
function return_tables!(borrowed::BorrowTables)
    for (dx, before) in Iterators.reverse(borrowed.before), i in table_fields(dx)
        raw_setfield!(dx, i, getfield(before, i))
    end
    return nothing
end

"Makes the tables of a shadow copies of those that its value has now."
struct CopyTables <: Visitor end

function visit(::CopyTables, x::T, dx::T) where {T}
    if ismutabletype(T)
        copy_tables!(dx, x)
        return true
    end
    for i in table_fields(dx)
        table, own = getfield(x, i), getfield(dx, i)
        own isa Vector && own !== table && copy!(own, table)
    end
    return true
end

update_tables!(x, shadows::Tuple) = foreach(dx -> walk(CopyTables(), x, dx), shadows)

"The tangent `dy` of a result, with tables of its own."
function with_own_tables(y::T, dy)::T where {T}
    may_have_tables(T) || return dy
    own = rewrite(dy, IdDict{Any, Any}(); copies = false, zeroes = false, owns_tables = true)
    update_tables!(y, (own,))
    return own
end
