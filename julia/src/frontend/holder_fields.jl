# Follows a part through a mutable holder that two variables may stand for:
#
#     a.y = ignore_derivatives(x)
#     b.y[1] = 0.0                      # writes to `x` if `a === b`
#
# A part that is stored in a field is taken to be in that field of every object of the holder's type. Where the store was
# made outside the search, a path starts at the `HolderField`, and the engine knows what has gone there
# (`engine/inactive/stored_names.jl`).

"The part at `path` is stored in `field`, inside a value that holds it at the end of the steps `outer`."
struct AliasStore
    field::HolderField
    outer::Tuple
    path::Tuple
end

holder_count(search::AliasSearch) = search.holders === nothing ? 0 : length(search.holders)

starts_at_field(path::Tuple) = !isempty(path) && first(path) isa HolderField

start_at_field!(search::AliasSearch, field::HolderField) = add_alias_parts!(
    search.holders,
    field,
    AliasPart[AliasPart((), (field,))],
)

"The stores that a search has found, of parts that it was given."
function alias_stores(search::AliasSearch)::Vector{AliasStore}
    stores = AliasStore[]
    for (field, parts) in search.holders, (; outer, path) in parts
        starts_at_field(path) || push!(stores, AliasStore(field, outer, path))
    end
    return stores
end

"The field at `step` of a `T`, or `nothing` if that is not known. The box of a captured variable has one name."
function holder_field(@nospecialize(T), @nospecialize(step))::Union{Nothing, HolderField}
    isconcretetype(T) && T !== Compat.Box || return nothing
    T <: Container && return step isa Colon ? HolderField(Memory{eltype(T)}, :elements) : nothing
    return ismutabletype(T) && step isa Int && 0 < step <= fieldcount(T) ? HolderField(T, fieldname(T, step)) : nothing
end

"Whether `value` is an object that was made after the frame's origin. The search has seen all that became of it."
function is_made_later(frame::AliasFrame, @nospecialize(value))::Bool
    (; ir) = frame
    value isa SSAValue && value.id <= length(ir.stmts) || return false
    source = ir.stmts.stmt[value.id]
    read_step(ir, source) === () && return is_made_later(frame, source.args[2])
    Meta.isexpr(source, :new) && type_of(ir, value) <: Array && return is_made_later(frame, source.args[2])
    return value.id > frame.origin && (Meta.isexpr(source, :new) || is_call_of(ir, source, Any[Core.memorynew]))
end

"Notes that these parts are stored at `step` of `holder`."
function hold_in_field!(frame::AliasFrame, @nospecialize(holder), @nospecialize(step), parts::AliasParts)
    (; holders) = frame.search
    field = holders === nothing || isempty(parts) ? nothing : holder_field(type_of(frame.ir, holder), step)
    field === nothing || is_made_later(frame, holder) || add_alias_parts!(holders, field, copy(parts))
    return hold!(frame, holder, held_at(parts, step))
end

"The parts that a load at `step` of `holder` may give, because they were stored in some object of its type."
function parts_in_field(frame::AliasFrame, @nospecialize(holder), @nospecialize(step))::AliasParts
    (; search), found = frame, AliasPart[]
    holder_count(search) > 0 || return found
    # A search from the start of the function cannot tell what was made after its source.
    search.source === nothing && is_made_later(frame, holder) && return found
    T = type_of(frame.ir, holder)
    exact = holder_field(T, step)
    for (field, parts) in search.holders
        is_possible = exact === nothing ? field.type <: T && (step === nothing || step === field.name) : field === exact
        is_possible && union!(found, parts)
    end
    # The engine looks into a holder that it can reach by a path, and so need not guess what that has.
    is_known(part::AliasPart) = isempty(part.outer) && !starts_at_field(part.path)
    return any(is_known, alias_parts(frame, holder)) ? filter!(part -> !starts_at_field(part.path), found) : found
end
