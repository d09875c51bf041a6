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

function search_from(signature::DataType)::AliasSearch
    search = AliasSearch(new_inference(Compat.tls_world_age()))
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
    search = AliasSearch(new_inference(Compat.tls_world_age()), DispatchedCall(types, line))
    frame = @something entry_frame(search, root) return Tuple[]
    search_writes!(frame, 1)
    # LLVM may have merged calls from several lines, and an overlay has lines of its own.
    return isempty(frame.sources) && line != 0 ? paths_written_after(root, types, 0) : collect(search.written)
end
