# Rewrites the calls that have an entry in `EnzymeRules.inactive` or `inactive_noinl`. Such a call either runs Julia's
# own compiled code, or becomes a watched call, or is differentiated in spite of its entry.
#
# This package's entries for Julia's library are trusted only if no *foreign* method can run in the call, meaning one
# from outside that library, such as a user's `show`. A user's entry is always trusted to mean that the call has no
# derivative. But the call may still change objects that have shadows, and is then watched (`footprint.jl` decides).

"Whether this package or one of its extensions defines `method`."
function is_own(method::Method)
    root, own = Base.moduleroot(method.module), Base.moduleroot(@__MODULE__)
    return root === own || Base.get_extension(own, nameof(root)) === root
end

function has_foreign_method(@nospecialize(signature), world::UInt)
    return any(match -> !is_library((match::MethodMatch).method.module), matches(signature, world))
end

is_standard_stream(variable::GlobalRef) = variable.mod === Base && variable.name in (:stdout, :stderr)

"`signature` with `Base.TTY` as the type of `stdout` and `stderr`, which are declared only as `IO`."
function with_known_streams(ir::IRCode, signature::DataType, arguments::Vector{Any})::DataType
    types = collect(Any, signature.parameters)
    for (i, value) in enumerate(arguments)
        source = value isa SSAValue ? definition(ir, value) : value
        source isa GlobalRef && is_standard_stream(source) && (types[i] = Base.TTY)
    end
    return tuple_type(types)
end

"Whether a user or another package has declared this call inactive."
function is_declared(signature::DataType, world::UInt)
    parameters = without_keywords(signature).parameters
    parameters[1] === typeof(call_declared_inactive) && return true
    for family in pushfirst!(other_families(world), OWN_FAMILY), table in Any[family.inactive, family.inactive_noinl]
        for match::MethodMatch in matches(tuple_type(Any[table, parameters...]), world)
            match.fully_covers && !is_own(match.method) && !calls_enzyme(match) && return true
        end
    end
    return false
end

"Whether printing or logging hands a `T` to a method from outside Julia's library, which may move its floats."
function has_own_formatting(@nospecialize(T), world::UInt)
    T isa DataType && isconcretetype(T) && !(T <: Opaque) || return false
    T <: Base.CoreLogging.AbstractLogger && return !is_library_data(T)
    (!is_library(T) && holds_floats(T)) || return false
    return any(f -> has_foreign_method(Tuple{typeof(f), Base.TTY, T}, world), (print, show))
end

"Makes the call run Julia's compiled code, specialised for the exact argument types unless it leads to a throw."
Base.@nospecializeinfer function call_natively!(
    cursor::Cursor,
    @nospecialize(target::Union{Nothing, MethodInstance}),
    signature::DataType,
    arguments::Vector{Any},
)
    is_hot = !cursor.is_cold && Base.isdispatchtuple(signature)
    call_without_body!(cursor, is_hot ? dispatch(cursor.graph.inference, signature) : target, arguments)
    return true
end

"""
Makes the statement a watched call. The globals in `found` become extra operands, so that the engine watches them too.

    f(x)     =>     call_watched(Watch{...}(), globals..., f, x)
"""
function call_watched!(cursor::Cursor, found::Footprint, is_declared::Bool, arguments::Vector{Any})
    globals = Any[]
    for source in found.globals
        if !(source isa GlobalRef)
            push!(globals, QuoteNode(source))
        elseif Core.invoke_in_world(cursor.graph.inference.world, isdefinedglobal, source.mod, source.name)
            read = Expr(:call, read_global, source.mod, QuoteNode(source.name))
            push!(globals, insert_before!(cursor.ir, cursor.index, read, Any))
        end
    end
    watch = (Watch{length(globals), found.is_complete, is_declared, found.effects}::DataType).instance
    call!(cursor, call_watched, Any[watch, globals..., arguments...])
    isbitstype(statement_type(cursor)) && holds_floats(statement_type(cursor)) && cut_result!(cursor)
    return true
end

"Rewrites a call that a user has declared inactive. It is watched if it may write to existing objects with floats."
Base.@nospecializeinfer function call_declared!(
    cursor::Cursor,
    @nospecialize(target::Union{Nothing, MethodInstance}),
    signature::DataType,
    arguments::Vector{Any},
)
    inference = cursor.graph.inference
    found = footprint(inference, Base.isdispatchtuple(signature) ? dispatch(inference, signature) : target)
    # A replay solves again, since the roots of all steps could be too many to keep.
    (cursor.is_cold || any(==(Solving), signature.parameters)) && (found.effects = nothing)
    # A call that a replay makes again needs its globals in the snapshots.
    found.effects === nothing && union!(cursor.graph.hidden, found.hidden)
    if declared_writes(inference, without_keywords(signature)) != Int[]
        reaches_floats = !found.is_complete || !isempty(found.globals) || any(has_mutable_floats, signature.parameters)
        found.writes && reaches_floats && return call_watched!(cursor, found, true, arguments)
    end
    (; effects) = found
    return effects === nothing ?
        call_natively!(cursor, target, signature, arguments) :
        call_once!(cursor, arguments, effects)
end

"Rewrites a call that makes or writes text. Returns false if its body must be differentiated."
Base.@nospecializeinfer function call_formatting!(
    cursor::Cursor,
    @nospecialize(target::Union{Nothing, MethodInstance}),
    signature::DataType,
    arguments::Vector{Any},
)
    cursor.is_cold && return call_natively!(cursor, target, signature, arguments)
    world, types = cursor.graph.inference.world, with_known_streams(cursor.ir, signature, arguments).parameters
    if !all(is_library_data, types)
        # Abstract types cannot settle this. Run-time dispatch compiles the call again, with the types of the values.
        all(T -> is_exact(T) || is_library_data(T), types) ||
            return (call_dynamically!(cursor, target, arguments, false); true)
        any(T -> has_own_formatting(T, world), types) && return false
        any(has_mutable_floats, types) && return call_watched!(cursor, add_unknown!(Footprint()), false, arguments)
    end
    # Output may block and let another task run, so the engine must see it.
    is_output(signature) || any(is_stream, types) || return call_natively!(cursor, target, signature, arguments)
    call!(cursor, call_observed, Any[perform_output, arguments...])
    return true
end

"Rewrites a call that a table says is inactive. Returns false if its body must be differentiated after all."
Base.@nospecializeinfer function call_inactive!(
    cursor::Cursor,
    @nospecialize(target::Union{Nothing, MethodInstance}),
    signature::DataType,
    arguments::Vector{Any},
)::Bool
    inference, F = cursor.graph.inference, without_keywords(signature).parameters[1]
    if is_declared(signature, inference.world)
        call_declared!(cursor, target, signature, arguments)
        announce_alias_writes!(cursor, target)
        return true
    end
    F === typeof(Compat.get_task_tls) && !cursor.is_cold && push!(cursor.graph.hidden, task_local_storage)
    F <: LibraryFunction || return call_natively!(cursor, target, signature, arguments)
    known = with_known_streams(cursor.ir, signature, arguments)
    is_foreign_call = target === nothing ?
        has_foreign_method(known, inference.world) :
        !is_library((target.def::Method).module)
    # A user's method may move floats, so it is differentiated. Before a throw, that matters only if it returns floats.
    is_foreign_call && (!cursor.is_cold || target !== nothing && holds_floats(statement_type(cursor))) && return false
    F <: Union{typeof(time), typeof(time_ns)} && !cursor.is_cold && return call_once!(cursor, arguments)
    F <: Union{Output, Formatting} && return call_formatting!(cursor, target, signature, arguments)
    if F <: Query && Base.isdispatchtuple(signature) && dispatch(inference, prepend(overlay, signature)) !== nothing
        call_overlay!(cursor, arguments)
        return true
    end
    # `hash` and `sortperm` return integers, but may call a user's method that writes floats.
    if F <: Query && !cursor.is_cold && !all(is_library_data, known.parameters)
        instance = Base.isdispatchtuple(signature) ? dispatch(inference, signature) : target
        footprint(inference, instance).writes && return false
    end
    return call_natively!(cursor, target, signature, arguments)
end
