# The searches of `alias_search.jl` that the engine asks for as a program runs, once it knows of aliasing. Programs
# without any do not pay for them.
#
# The first step of each path is the position of an operand, a constant in a `QuoteNode`, or a `GlobalRef`.

searched_call(f::F, args::Vararg{Any, N}) where {F, N} = f(args...)

"The first frame of a `search` of a call with this signature, or `nothing` if the call has no code."
function entry_frame(search::AliasSearch, signature::DataType)::Union{Nothing, AliasFrame}
    (; inference) = search
    entry = dispatch(inference, signature)
    code = entry === nothing ? nothing : infer(inference, entry)
    return code === nothing || has_constant_result(code) ? nothing : AliasFrame(search, inferred_ir(inference, code))
end

"The paths to what a call with this signature may write by itself. Its function is the first operand."
written_paths(signature::DataType)::Vector{Tuple} = collect(search_from(signature).written)

"The same, and the paths to what it gives to run-time dispatch."
function endangered_paths(signature::DataType)::Vector{Tuple}
    (; written, dispatched) = search_from(signature)
    return collect(union!(written, dispatched))
end

"What some code may do to second names. The `held_paths` start at a `HolderField`."
struct AliasWrites
    paths::Vector{Tuple}
    held_paths::Vector{Tuple}
    stores::Vector{AliasStore}
end

function AliasWrites(search::AliasSearch)
    all = collect(search.written)
    return AliasWrites(filter(!starts_at_field, all), filter(starts_at_field, all), alias_stores(search))
end

"`written_paths` for second names, which are followed through their holders' types as well."
alias_writes(signature::DataType) = AliasWrites(search_from(signature, HolderField[]))

function search_from(signature::DataType, fields::Union{Nothing, Vector{HolderField}} = nothing)::AliasSearch
    search = AliasSearch(new_inference(Compat.tls_world_age()); fields)
    frame = @something entry_frame(search, prepend(searched_call, signature)) return search
    positions = filter(i -> has_mutable_floats(signature.parameters[i]), 2:length(signature.parameters))
    frame.parts[Argument(2)] = AliasPart[AliasPart((), (1,))]
    frame.parts[Argument(3)] = AliasPart[AliasPart((i - 1,), (i,)) for i in positions]
    search.follows_globals = true
    search_writes!(frame, 1)
    return search
end

"""
The paths to what the function with the signature `root` may write after it has dispatched a call on operands of these
`types`, on that `line`. The call's result counts as one more operand.
"""
function paths_written_after(root::DataType, types::Core.SimpleVector, line::Int)::Vector{Tuple}
    return collect(search_after_dispatch(root, DispatchedCall(types, line), nothing).written)
end

"The same for second names, where the call has stored some in these `fields`."
function alias_writes_after(root::DataType, types::Core.SimpleVector, line::Int, fields::Vector{HolderField})
    return AliasWrites(search_after_dispatch(root, DispatchedCall(types, line), fields))
end

function search_after_dispatch(root::DataType, source::DispatchedCall, fields::Union{Nothing, Vector{HolderField}})
    search = AliasSearch(new_inference(Compat.tls_world_age()); source, fields)
    frame = @something entry_frame(search, root) return search
    search_writes!(frame, 1)
    # LLVM may have merged calls from several lines, and an overlay has lines of its own.
    is_missed = isempty(frame.sources) && source.line != 0
    return is_missed ? search_after_dispatch(root, DispatchedCall(source.types, 0), fields) : search
end
