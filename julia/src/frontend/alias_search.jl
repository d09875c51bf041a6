# Follows the parts of an alias through Julia's IR, and collects the paths of those that are written. `aliases.jl` has
# the terms. The search goes into callees, overlays and rules, and into what holds a part, such as a view, a closure or
# a global.

"A part that is passed on after this many functions have been searched counts as written."
const MAX_ALIAS_FUNCTIONS = 5000

"A value is, or holds at the end of the steps `outer`, the part of the alias that is at `path`."
struct AliasPart
    outer::Tuple
    path::Tuple
end

const AliasParts = Vector{AliasPart}

"A longer path stands for all that its start leads to. This ends the search in a recursive type."
const MAX_ALIAS_STEPS = 8
const MAX_ALIAS_PARTS = 32

"What a search has found in a callee: the parts in its result, and those that it adds to each argument."
struct AliasSummary
    returned::AliasParts
    held::Vector{AliasParts}
    has_source::Bool
end

"A call by run-time dispatch with operands of these `types`, on this `line` unless that is zero."
struct DispatchedCall
    types::Core.SimpleVector
    line::Int
end

"A field of the mutable objects of one type. The elements of a `Memory` have the name `:elements`."
struct HolderField
    type::DataType
    name::Symbol
end

mutable struct AliasSearch
    const inference::Inference
    const written::IdSet{Tuple}
    # The paths of the parts that are given to run-time dispatch.
    const dispatched::IdSet{Tuple}
    # The parts in constants, and in global variables by their `GlobalRef`s.
    const globals::IdDict{Any, AliasParts}
    # The parts in objects that other variables may stand for, or `nothing` to leave those out (`holder_fields.jl`).
    const holders::Union{Nothing, IdDict{Any, AliasParts}}
    # By the callee, the parts in its arguments, `follows_globals`, and the number of `holders`.
    const seen::Dict{Tuple{CodeInstance, Vector{AliasParts}, Bool, Int}, AliasSummary}
    # The callees in which a part goes to a call by run-time dispatch.
    const dispatching::IdSet{CodeInstance}
    # A call whose operands and result become parts where the search meets it. Each global is one from then on.
    const source::Union{Nothing, DispatchedCall}
    # The fields that hold parts once the source has run.
    const source_fields::Vector{HolderField}
    follows_globals::Bool
end

AliasSearch(
    inference::Inference;
    source::Union{Nothing, DispatchedCall} = nothing,
    fields::Union{Nothing, Vector{HolderField}} = nothing,
) = AliasSearch(
    inference,
    IdSet{Tuple}(),
    IdSet{Tuple}(),
    IdDict{Any, AliasParts}(),
    fields === nothing ? nothing : IdDict{Any, AliasParts}(),
    Dict(),
    IdSet{CodeInstance}(),
    source,
    something(fields, HolderField[]),
    false,
)

"One function in a search, with the parts in each of its values."
struct AliasFrame
    search::AliasSearch
    ir::IRCode
    parts::Dict{Union{SSAValue, Argument}, AliasParts}
    # The statements that give a part to run-time dispatch, and so may give one back.
    dispatches::Vector{Int}
    # The statements that are the search's source, or lead to it.
    sources::Vector{Int}
    # The statement that has given the first part, if the search starts after one.
    origin::Int
end

AliasFrame(search::AliasSearch, ir::IRCode, origin::Int = 0) = AliasFrame(
    search,
    ir,
    Dict{Union{SSAValue, Argument}, AliasParts}(),
    Int[],
    Int[],
    origin,
)

const Container = Union{Array, GenericMemory, GenericMemoryRef}

"Functions whose result addresses the same elements as an operand."
const ADDRESSING = Any[
    Core.memoryrefnew,
    typeassert,
    Core.compilerbarrier,
    Core.Intrinsics.bitcast,
    Core.Intrinsics.add_ptr,
]

const DISPATCHING_BUILTINS = Any[Compat._apply_iterate, Core.invokelatest, Core.invoke_in_world, invoke]

"The table that has the parts in a value, and its key there."
function alias_entry(frame::AliasFrame, @nospecialize(value))
    object = constant_value(frame.ir, value)
    ismutable(object) && return frame.search.globals, object
    return value isa Union{SSAValue, Argument} ? frame.parts : frame.search.globals, value
end

function alias_parts(frame::AliasFrame, @nospecialize(value))::AliasParts
    table, key = alias_entry(frame, value)
    parts = haskey(table, key) ? table[key] : AliasPart[]
    root = frame.search.follows_globals ? global_root(frame.ir, value) : nothing
    return root === nothing ? parts : AliasPart[parts; AliasPart((), (root,))]
end

"The first step of a path that starts at this constant or global variable, or `nothing` if it is neither."
function global_root(ir::IRCode, @nospecialize(value))
    has_mutable_floats(type_of(ir, value)) || return nothing
    object = constant_value(ir, value)
    object === nothing && return value isa GlobalRef && !is_library(value.mod) ? value : nothing
    return object isa Memory && isempty(object) ? nothing : QuoteNode(object)
end

function alias_parts(frame::AliasFrame, values::Vector{Any})::AliasParts
    found = AliasPart[]
    foreach(value -> union!(found, alias_parts(frame, value)), values)
    return found
end

function add_alias_parts!(table::AbstractDict, @nospecialize(key), parts::AliasParts)
    for (; outer, path) in parts
        part = AliasPart(outer, length(path) > MAX_ALIAS_STEPS ? path[1:MAX_ALIAS_STEPS] : path)
        known = get!(AliasParts, table, key)
        length(outer) > MAX_ALIAS_STEPS || length(known) >= MAX_ALIAS_PARTS || part in known || push!(known, part)
    end
    return nothing
end

"The parts in an object that holds these at `step`."
held_at(parts::AliasParts, @nospecialize(step)) = AliasPart[AliasPart((step, p.outer...), p.path) for p in parts]

"The parts in what is read at `step`, which is `nothing` for a field that is not known."
function read_at(parts::AliasParts, @nospecialize(step))::AliasParts
    found = AliasPart[]
    for (; outer, path) in parts
        if isempty(outer)
            push!(found, AliasPart((), (path..., something(step, :))))
        elseif step === nothing || step === outer[1]
            push!(found, AliasPart(Base.tail(outer), path))
        end
    end
    return found
end

"The step to the field that a call such as `getfield` names. It is `()` for a field that leads to the same elements."
function field_step(ir::IRCode, arguments::Vector{Any})
    T, field = type_of(ir, arguments[2]), constant_value(ir, arguments[3])
    T <: Container && return ()
    field isa Symbol && isconcretetype(T) && hasfield(T, field) && return Base.fieldindex(T, field)
    return field isa Union{Symbol, Int} ? field : nothing
end

"The step by which a statement reads from its first operand, or `false` if it is no such statement."
function read_step(ir::IRCode, @nospecialize(current))
    Meta.isexpr(current, :call) && length(current.args) > 1 || return false
    f = constant(ir, current.args[1])
    (f === getfield || f === getproperty) && length(current.args) > 2 && return field_step(ir, current.args)
    return f === Core.memoryrefget ? (:) : f === Core.memoryrefnew ? () : false
end

"The global variable that a call such as `setglobal!` names, or `nothing`."
function named_global(ir::IRCode, arguments::Vector{Any})
    scope, name = constant_value(ir, arguments[2]), constant_value(ir, arguments[3])
    return scope isa Module && name isa Symbol ? GlobalRef(scope, name) : nothing
end

"Notes that `holder` has been given these parts, and so has what it was read from or built of."
function hold!(frame::AliasFrame, @nospecialize(holder), parts::AliasParts)
    (holder === nothing || isempty(parts)) && return nothing
    known = length(alias_parts(frame, holder))
    add_alias_parts!(alias_entry(frame, holder)..., parts)
    length(alias_parts(frame, holder)) > known || return nothing
    source = holder isa SSAValue && holder.id <= length(frame.ir.stmts) ? frame.ir.stmts.stmt[holder.id] : nothing
    source isa GlobalRef && return hold!(frame, source, parts)
    if source isa Union{PiNode, PhiNode} || is_call_of(frame.ir, source, Any[typeassert, Core.compilerbarrier])
        same = filter(value -> has_mutable_floats(type_of(frame.ir, value)), Compat.used_values(source))
        return foreach(value -> hold!(frame, value, parts), same)
    end
    if Meta.isexpr(source, :new) && !(type_of(frame.ir, holder) <: Container) ||
            is_call_of(frame.ir, source, Any[tuple])
        for (i, field) in enumerate(source.args[2:end])
            has_mutable_floats(type_of(frame.ir, field)) && hold!(frame, field, read_at(parts, i))
        end
    end
    step = read_step(frame.ir, source)
    (step === false || step === nothing) && return nothing
    return hold!(frame, source.args[2], step === () ? parts : held_at(parts, step))
end

"The parts in the value of a statement that calls no method."
function result_parts(frame::AliasFrame, @nospecialize(current), @nospecialize(T))::AliasParts
    current isa GlobalRef && return alias_parts(frame, current)
    current isa Union{PiNode, PhiNode, Compat.PhiCNode, Compat.UpsilonNode} &&
        return alias_parts(frame, Compat.used_values(current))
    current isa Expr && current.head in (:call, :new) && length(current.args) > 1 || return AliasPart[]
    f, step = constant(frame.ir, current.args[1]), read_step(frame.ir, current)
    (is_among(f, ADDRESSING) || current.head === :new && T <: Container) && return alias_parts(frame, current.args)
    f === getglobal && length(current.args) > 2 && return alias_parts(frame, named_global(frame.ir, current.args))
    (f === tuple || current.head === :new) && return held_in_order(frame, current.args[2:end])
    step === false && return AliasPart[]
    step === () && return alias_parts(frame, current.args[2])
    return union!(read_at(alias_parts(frame, current.args[2]), step), parts_in_field(frame, current.args[2], step))
end

"The parts in a struct or a tuple of these `values`."
function held_in_order(frame::AliasFrame, values::Vector{Any})::AliasParts
    found = AliasPart[]
    foreach(i -> append!(found, held_at(alias_parts(frame, values[i]), i)), eachindex(values))
    return found
end

note_written!(frame::AliasFrame, parts::AliasParts) = foreach(part -> push!(frame.search.written, part.path), parts)

"Notes a store to the field `step` of `holder`, or with `:` to its elements."
function note_stored!(frame::AliasFrame, @nospecialize(holder), @nospecialize(step))
    for (; outer, path) in alias_parts(frame, holder)
        isempty(outer) && push!(frame.search.written, length(path) < MAX_ALIAS_STEPS ? (path..., Some(step)) : path)
    end
    return nothing
end

"Notes what a statement writes itself, and where it stores parts."
function search_write!(frame::AliasFrame, current::Expr)
    (; ir), arguments = frame, current.args
    if current.head === :foreigncall
        call = ForeignCall(current)
        call.name in (:memmove, :memcpy, :memset) && note_stored!(frame, call.arguments[1], :)
    end
    current.head === :call && length(arguments) > 2 || return nothing
    f = constant(ir, arguments[1])
    if (f === setfield! || f === setproperty!) && length(arguments) > 3
        step = field_step(ir, arguments)
        note_stored!(frame, arguments[2], step isa Union{Symbol, Int} ? step : (:))
        step isa Union{Symbol, Int} && hold_in_field!(frame, arguments[2], step, alias_parts(frame, arguments[4]))
    elseif f === setglobal! && length(arguments) > 3
        hold!(frame, named_global(ir, arguments), alias_parts(frame, arguments[4]))
    elseif f === Core.memoryrefset! || f === setindex!
        note_stored!(frame, arguments[2], :)
        hold_in_field!(frame, arguments[2], :, alias_parts(frame, arguments[3]))
    elseif f === Core.Intrinsics.pointerset
        note_stored!(frame, arguments[2], :)
    end
    return nothing
end

"Searches the statements from `start` on, and gives the parts in the function's result."
function search_writes!(frame::AliasFrame, start::Int)::AliasParts
    (; ir), returned = frame, search_once!(frame, start)
    # A loop leads back from the source, and may carry a part round in a phi.
    again = minimum(index -> first_successor(ir, index), frame.sources; init = length(ir.stmts) + 1)
    again > maximum(frame.sources; init = 0) && (again = length(ir.stmts) + 1)
    is_behind(i::Int) = ir.stmts.stmt[i] isa PhiNode &&
        !(result_parts(frame, ir.stmts.stmt[i], Any) ⊆ alias_parts(frame, SSAValue(i)))
    behind = findfirst(is_behind, start:(again - 1))
    return union!(returned, search_once!(frame, behind === nothing ? again : start + behind - 1))
end

"The first statement that may run after the one at `index`."
function first_successor(ir::IRCode, index::Int)::Int
    start = index + 1
    for block in Iterators.reverse(ir.cfg.blocks), next in (last(block.stmts) >= start - 1 ? block.succs : Int[])
        start = min(start, first(ir.cfg.blocks[next].stmts))
    end
    return start
end

function search_once!(frame::AliasFrame, start::Int)::AliasParts
    (; ir), returned = frame, AliasPart[]
    for index in start:length(ir.stmts)
        current, T = ir.stmts.stmt[index], type_at(ir, index)
        current isa ReturnNode && isdefined(current, :val) && union!(returned, alias_parts(frame, current.val))
        current isa Expr && search_write!(frame, current)
        parts = Meta.isexpr(current, (:invoke, :call)) ? search_call!(frame, current, index) : nothing
        may_reach_floats(T) &&
            add_alias_parts!(frame.parts, SSAValue(index), @something parts result_parts(frame, current, T))
    end
    return returned
end

"""
Searches what is differentiated for a call, which may be an overlay or a rule, and gives the parts in its result. That is
`nothing` for a builtin, and for a method that only run-time dispatch finds.
"""
function search_call!(frame::AliasFrame, call::Expr, index::Int)::Union{Nothing, AliasParts}
    (; inference), arguments = frame.search, call_arguments(call)
    call.head === :call && is_source(frame, arguments, index) && return start_parts!(frame, arguments, index)
    !looks_everywhere(frame.search) && isempty(alias_parts(frame, arguments)) && return nothing
    signature = signature_of(frame.ir, arguments)
    is_known = signature !== nothing && Base.isdispatchtuple(signature) && !(signature.parameters[1] <: Core.Builtin)
    instance = call.head === :invoke ?
        method_instance(call.args[1]) :
        is_known ? dispatch(inference, signature) : nothing
    instance isa MethodInstance || return note_dispatch!(frame, arguments, index)
    kind = is_known ? cached_call_kind(inference, signature) : :none
    if kind === :rule
        positional = without_keywords(signature)
        skipped = length(arguments) - length(positional.parameters)
        for position in something(declared_writes(inference, positional), Int[])
            note_written!(frame, alias_parts(frame, arguments[skipped + 1 + position]))
        end
    end
    replacement = kind === :overlay ? dispatch(inference, prepend(overlay, signature)) : nothing
    replacement === nothing && return search_callee!(frame, instance, arguments, index)
    return search_callee!(frame, replacement, Any[overlay, arguments...], index)
end

"Whether a call may matter although it is given no part."
function looks_everywhere(search::AliasSearch)
    return !isempty(search.globals) || holder_count(search) > 0 || search.follows_globals || search.source !== nothing
end

function is_source(frame::AliasFrame, arguments::Vector{Any}, index::Int)::Bool
    (; types, line), (; ir) = (@something frame.search.source return false), frame
    # This IR is not fused, so any of its dispatched calls may be a part of the source.
    types[1] <: Fused && return !(constant(ir, arguments[1]) isa Core.Builtin)
    # The front end adds an empty tuple to a splat.
    length(types) == length(arguments) + (constant(ir, arguments[1]) === Compat._apply_iterate) || return false
    return all(i -> types[i] <: type_of(ir, arguments[i]), eachindex(arguments)) &&
        (line == 0 || line in Compat.source_lines(ir, index))
end

"Makes each operand of the source a part, and gives that of its result. Their paths start with their positions."
function start_parts!(frame::AliasFrame, arguments::Vector{Any}, index::Int)::AliasParts
    (; types) = frame.search.source
    is_fused = types[1] <: Fused
    for (i, argument) in enumerate(is_fused ? Any[] : arguments)
        has_mutable_floats(type_of(frame.ir, argument)) && hold!(frame, argument, AliasPart[AliasPart((), (i,))])
    end
    push!(frame.sources, index)
    frame.search.follows_globals = true
    foreach(field -> start_at_field!(frame.search, field), frame.search.source_fields)
    return AliasPart[AliasPart((), is_fused ? (length(types) + 1, :, 1) : (length(types) + 1,))]
end

function note_dispatch!(frame::AliasFrame, arguments::Vector{Any}, index::Int)
    f = constant(frame.ir, arguments[1])
    f isa Core.Builtin && !is_among(f, DISPATCHING_BUILTINS) && return nothing
    (type_at(frame.ir, index) === Union{} || isempty(alias_parts(frame, arguments))) && return nothing
    push!(frame.dispatches, index)
    foreach(part -> push!(frame.search.dispatched, part.path), alias_parts(frame, arguments))
    return nothing
end

function search_callee!(frame::AliasFrame, instance::MethodInstance, arguments::Vector{Any}, index::Int)::AliasParts
    (; search), method = frame, instance.def::Method
    count = method.nargs - method.isva
    passed = AliasParts[copy(alias_parts(frame, argument)) for argument in arguments[1:count]]
    method.isva && push!(passed, held_in_order(frame, arguments[(count + 1):end]))
    is_wanted = any(!isempty, passed) || looks_everywhere(search) && may_run_user_code(instance)
    if length(search.seen) >= MAX_ALIAS_FUNCTIONS
        foreach(parts -> note_written!(frame, parts), passed)
        return AliasPart[]
    end
    code = is_wanted ? infer(search.inference, instance) : nothing
    (code === nothing || is_effect_free(code) && !may_reach_floats(code.rettype)) && return AliasPart[]
    (; returned, held, has_source) = summarise(search, code, passed)
    code in search.dispatching && push!(frame.dispatches, index)
    has_source && push!(frame.sources, index)
    for (i, parts) in enumerate(held)
        i <= count && (hold!(frame, arguments[i], parts); continue)
        foreach(k -> hold!(frame, arguments[k], read_at(parts, k - count)), i:length(arguments))
    end
    return returned
end

function may_run_user_code(instance::MethodInstance)::Bool
    types = (Base.unwrap_unionall(instance.specTypes)::DataType).parameters
    return !is_library((instance.def::Method).module) || !all(is_library_data, types)
end

function summarise(search::AliasSearch, code::CodeInstance, passed::Vector{AliasParts})::AliasSummary
    key = (code, passed, search.follows_globals, holder_count(search))
    haskey(search.seen, key) && return search.seen[key]
    search.seen[key] = AliasSummary(AliasPart[], AliasParts[], false)
    callee = AliasFrame(search, inferred_ir(search.inference, code))
    foreach(i -> add_alias_parts!(callee.parts, Argument(i), passed[i]), eachindex(passed))
    returned = search_writes!(callee, 1)
    isempty(callee.dispatches) || push!(search.dispatching, code)
    held = AliasParts[setdiff(get(AliasParts, callee.parts, Argument(i)), passed[i]) for i in eachindex(passed)]
    return search.seen[key] = AliasSummary(returned, held, !isempty(callee.sources))
end
