# Second names that are stored in a mutable object, which other code may reach by a variable of its own.
#
# No search can tell whether two variables are the same object. So the searches report the type and the field of such a
# holder (`frontend/holder_fields.jl`), and the engine lists the second names that have gone there. A later write through
# that field of any object of that type counts as a write to all of them.

"Lists the second names that `store` takes from the end of `path`, which starts at the shadow `start`."
function note_stored_names!(shared::Shared, store::AliasStore, @nospecialize(start), @nospecialize(path::Tuple))
    @lock shared.lock each_at(start, path) do shadow, _
        may_hold_any(shared, shared.second_names, Any[shadow]) || return nothing
        return push!(shared.stored_names.all, StoredName(store.field, store.outer, shadow))
    end
    return nothing
end

"A record sweep has no shadows, but must know which fields to search for."
function expect_stores!(tape::Tape, stores::Vector{AliasStore})
    is_recording(tape) || return nothing
    names = StoredName[StoredName(store.field, store.outer, nothing) for store in stores]
    @lock tape.shared.lock append!(tape.shared.stored_names.all, names)
    return nothing
end

"The fields of the second names that have been listed since there were `known`."
function fields_stored_since(shared::Shared, known::Int)::Vector{HolderField}
    (; all) = shared.stored_names
    return @lock shared.lock unique!(HolderField[all[i].field for i in (known + 1):length(all)])
end

"What is left of `path` after the steps `outer`, or `nothing` if it leads elsewhere."
function path_beyond(@nospecialize(path::Tuple), @nospecialize(outer::Tuple))::Union{Nothing, Tuple}
    (isempty(path) || isempty(outer)) && return path
    step = first(path)
    # A field has a number or a name, depending on what the search knew of its object's type.
    is_elsewhere = step isa Some || typeof(step) === typeof(first(outer)) && step !== first(outer)
    return is_elsewhere ? nothing : path_beyond(Base.tail(path), Base.tail(outer))
end

"Marks what is written along `paths` that start at a `HolderField`. Each is followed once in each second name."
function mark_stored_names!(site::BoxedSite, tape::Tape, paths::Vector{Tuple})
    isempty(paths) && return nothing
    return update_shadows(tape, nothing) do tape, _
        (; all, followed), starts, rests = tape.shared.stored_names, Any[], Tuple[]
        @lock tape.shared.lock for path in paths
            for name in view(all, (get(followed, path, 0) + 1):length(all))
                rest = name.field === first(path) ? path_beyond(Base.tail(path), name.outer) : nothing
                rest === nothing || (push!(starts, name.shadow); push!(rests, rest))
            end
            followed[path] = length(all)
        end
        return mark_first_names!(site, tape, Core.svec(starts...), rests)
    end
end
