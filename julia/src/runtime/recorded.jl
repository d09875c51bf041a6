# Boxed calls in split forward mode.
#
# The record sweep has no shadows. Each `record_` function here makes a call, and gives its result
# and a `replay(tape, operands)`, which in a push sweep computes the result's shadows from those of
# the operands. It gives them as a boxed call does, after a first item that is ignored.
# `tape.pullbacks` holds the replays in the order in which their calls began.

"A call in a record sweep. The `site` is in forward mode."
struct RecordedSite
    site::BoxedSite
end

struct RecordedCall
    values::BoxList
    replay::Any
end

box_list(items) = copyto!(BoxList(undef, length(items)), items)

function ((; site)::RecordedSite)(tape::Tape, all::Core.SimpleVector)
    operands, callee = Operands(box_list(all), BoxList[]), site.callee
    position = length(push!(tape.pullbacks, RecordedCall(operands.values, replay_nothing)))
    before = tape_extent(tape)
    y, replay = try
        if callee === nothing
            record_generic(site, tape, operands)
        elseif callee isa String
            record_runtime(site, tape, callee, operands)
        else
            record_rule(site, tape, operands)
        end
    catch failure
        # No replay would read what the call has written so far.
        tape.is_broken |= tape_extent(tape) != before
        rethrow(with_caller(site, failure))
    end
    tape.pullbacks[position] = RecordedCall(operands.values, replay)
    y isa Thrown || return Core.svec(y)
    remember_exception!(tape, Core.svec(fill(y.exception, 1 + site.width)...))
    throw(y.exception)
end

tape_extent(tape::Tape) = (used_bytes(tape), tape.object_count, length(tape.pullbacks))

"For a call that threw, whose result is not used."
replay_nothing(::Tape, pushed::Operands) = each_operand(first, pushed)

function push_boxed_call(tape::Tape, all::Core.SimpleVector)
    (; values, replay) = pop!(tape.pullbacks)::RecordedCall
    count = length(values)
    lanes = BoxList[
        box_list(all[start:(start + count - 1)])
        for start in 1:count:length(all)
    ]
    return (replay(tape, Operands(values, lanes))::Core.SimpleVector)[2:end]
end

"The temporary shadow of a constant argument, with the structure that it had in the record sweep."
function recorded_shadow(tape::Tape, x, lane::Int, in_push::Bool)
    has_mutable_floats(typeof(x)) || return zero_inline(x)
    in_push && return temporary_shadow(tape, pop!(tape.pullbacks), lane)
    return last(push!(tape.pullbacks, temporary_shadow(tape, x, 1)))
end

const Recorded = Pair{Any, Any}

function record_constant(site::BoxedSite, tape::Tape, @nospecialize(y))
    template = Box(temporary_shadow(tape, y, 1))
    return Recorded(y, (reader, _) -> constant_result(site, reader, template.value))
end

function record_selection(select::F, operands::Operands) where {F}
    return Recorded(select(operands.values), (_, pushed) -> each_operand(select, pushed))
end

"Records `record(site, tape, rearrange(operands))`."
function record_rearranged(
    rearrange,
    record,
    site::BoxedSite,
    tape::Tape,
    operands::Operands,
)
    y, replay = record(site, tape, rearrange(operands))::Recorded
    return Recorded(y, (reader, pushed) -> replay(reader, rearrange(pushed)))
end

function record_compiled(
    site::BoxedSite,
    tape::Tape,
    @nospecialize(apply),
    operands::Operands,
)
    job = (
        Job{:split_forward, typeof(site.config), Any, true, :derivative}::DataType
    ).instance
    primals = (site.is_guarded ? Catching{typeof(apply)}() : apply, operands.values)
    unused, world = (nothing, ntuple(Returns(operands.values), site.width)),
        Base.tls_world_age()
    y = try
        Box(run_sweeps(job, tape, primals, unused, nothing, false).value)
    catch
        tape.is_broken = true
        rethrow()
    end
    function replay(reader::Tape, pushed::Operands)
        shadows = (nothing, Tuple(pushed.lanes))
        dys = Base.invoke_in_world(
            world,
            run_sweeps,
            job,
            reader,
            primals,
            shadows,
            nothing,
            true,
        )
        result = Core.svec(y.value, Any[dy.value for dy in dys]...)
        y.value isa Thrown &&
            remember_exception!(
                reader,
                Core.svec(Any[thrown.exception for thrown in result]...),
            )
        return result
    end
    return Recorded(y.value, replay)
end

"Makes a `T` from the operands after the first."
function record_construction(site::BoxedSite, tape::Tape, T::DataType, operands::Operands)
    fields = tail_call(operands, 2, Construct{T}())
    y, replay = record_compiled(site, tape, specialised((_, _) -> false, fields), fields)
    return Recorded(
        y,
        (reader, pushed) -> replay(reader, tail_call(pushed, 2, Construct{T}())),
    )
end

function refuse_recording(site::BoxedSite, what::String)
    return refuse(
        site,
        "Use `Forward`, with `BatchDuplicated` for several tangents.",
        "Split forward mode cannot follow ",
        what,
        ".",
    )
end

record_primitive(::Primitive{name}, site, _, _) where {name} = refuse_recording(
    site,
    "`$name`",
)

# A push sweep finds no shadows for scoped values, so only a scope without floats can be entered.
function record_primitive(::Primitive{:enter_scope}, site, tape, operands)
    scope = operands[2]
    is_plain(value) = value isa Base.CoreLogging.LogState || !holds_floats(typeof(value))
    scope isa Base.ScopedValues.Scope &&
        !all(is_plain, values(scope.values)) &&
        refuse_recording(site, "scoped values with floats")
    return record_constant(site, tape, nothing)
end

"Runs `body` with `reader` set to the start of what a record sweep wrote."
function read_recording(
    body::F,
    reader::Tape,
    bytes::Memory{UInt8},
    objects::Memory{Any},
    replays::Vector{Any},
) where {F}
    own_objects = reader.objects
    reader.cursor, reader.objects = pointer(bytes), objects
    append!(reader.pullbacks, replays)
    result = GC.@preserve bytes body()
    reader.objects, reader.object_count = own_objects, 0
    return result
end

function record_generic(site::BoxedSite, tape::Tape, operands::Operands)::Recorded
    f, arguments = operands[1], operands.values[2:end]
    f isa Core.Builtin && return record_builtin(site, tape, operands)
    f isa Primitive && return record_primitive(f, site, tape, operands)
    f isa Refusal && refuse(site, f.hint, f.message)
    f === read_global && return record_global_read(site, tape, operands)
    f === write_global! && return record_global_write(tape, operands)
    f === call_in_turn && return record_in_turn(site, tape, operands)
    f === call_inactive && return record_constant(site, tape, f(arguments...))
    if f === update_global! || f isa RuleMarker
        return record_rearranged(o -> tail_call(o, 2), record_generic, site, tape, operands)
    end
    applicable(operands.values...) || f(arguments...)
    return record_compiled(site, tape, specialised((_, _) -> false, operands), operands)
end

function record_runtime(site::BoxedSite, tape::Tape, name::String, operands::Operands)
    name == "jl_new_structv" &&
        return record_construction(site, tape, operands[1], operands)
    stem = Symbol(chopprefix(name, "jl_f_"))
    stem = isdefined(Core, stem) ? stem : Symbol(stem, "!")
    isdefined(Core, stem) || refuse_builtin(site, name)
    builtin = o -> tail_call(o, 1, getglobal(Core, stem))
    return record_rearranged(builtin, record_builtin, site, tape, operands)
end

function record_builtin(site::BoxedSite, tape::Tape, operands::Operands)::Recorded
    f, arguments = operands[1], operands.values[2:end]
    f === Core._apply_iterate && return record_splat(site, tape, operands)
    (f === getglobal || f === getfield && operands[2] isa Module) &&
        return record_global_read(site, tape, operands)
    f === setglobal! && return record_global_write(tape, operands)
    if f === Core.invokelatest
        latest = (arguments...) -> invokelatest(record_generic, arguments...)
        return record_rearranged(o -> tail_call(o, 2), latest, site, tape, operands)
    end
    f === Core.compilerbarrier && return record_selection(boxes -> boxes[3], operands)
    f === Core._svec_ref &&
        return record_selection(boxes -> boxes[2][operands[3]], operands)
    f === Core.svec &&
        return record_selection(boxes -> Core.svec(boxes[2:end]...), operands)
    (f === getfield || f === setfield!) &&
        operands[2] isa Union{WeakRef, ValueError} &&
        return record_primitive(Primitive{:read_field}(), site, tape, operands)
    f === getfield &&
        operands[2] isa Task &&
        operands[3] === :result &&
        return record_primitive(Primitive{:task_result}(), site, tape, operands)
    f === throw &&
        holds_floats(typeof(operands[2])) &&
        refuse_recording(site, "a `throw` by run-time dispatch")
    is_inactive_builtin(operands) && return record_constant(site, tape, f(arguments...))
    if f === getfield
        y = f(arguments...)
        holds_floats(typeof(y)) || return record_constant(site, tape, y)
        return record_selection(boxes -> getfield(boxes[2], operands[3]), operands)
    end
    f === tuple &&
        return record_construction(site, tape, typeof(Tuple(arguments)), operands)
    return record_compiled(site, tape, specialised_builtin(site, operands), operands)
end

function record_elements(site::BoxedSite, tape::Tape, operands::Operands, i::Int)
    operands[i] isa Union{Vector{Any}, Core.SimpleVector} &&
        return record_selection(boxes -> boxes[i], operands)
    holds_floats(typeof(operands[i])) ||
        return record_constant(site, tape, Any[operands[i]...])
    return record_rearranged(
        o -> pick(o, Any[boxed_elements, i]),
        record_generic,
        site,
        tape,
        operands,
    )
end

"`Core._apply_iterate(iterate, f, collections...)`"
function record_splat(site::BoxedSite, tape::Tape, operands::Operands)
    values, replays = Any[operands[3]], Any[]
    for i in 4:length(operands)
        elements, replay_elements = record_elements(site, tape, operands, i)
        elements isa Thrown && throw(elements.exception)
        append!(values, elements)
        push!(replays, replay_elements)
    end
    y, replay_call = record_generic(site, tape, Operands(box_list(values), BoxList[]))
    function replay(reader::Tape, pushed::Operands)
        lists = Vector{Any}[Any[lane[3]] for lane in pushed.lanes]
        for replay_elements in replays
            foreach(append!, lists, replay_elements(reader, pushed)[2:end])
        end
        return replay_call(
            reader,
            Operands(box_list(values), BoxList[box_list(list) for list in lists]),
        )
    end
    return Recorded(y, replay)
end

function record_global_read(site::BoxedSite, tape::Tape, operands::Operands)
    variable = GlobalRef(operands[2]::Module, operands[3]::Symbol)
    y, assigned = getglobal(variable.mod, variable.name), recall(tape.shared, variable)
    assigned !== nothing && assigned[1] === y || return record_constant(site, tape, y)
    return Recorded(y, (reader, _) -> recall(reader.shared, variable))
end

function record_global_write(tape::Tape, operands::Operands)
    variable = GlobalRef(operands[2]::Module, operands[3]::Symbol)
    setglobal!(variable.mod, variable.name, operands[4])
    remember!(tape.shared, variable, Core.svec(operands[4]))
    replay(reader, pushed) = remember!(
        reader.shared,
        variable,
        each_operand(boxes -> boxes[4], pushed),
    )
    return Recorded(operands[4], replay)
end

function copy_values(values::BoxList)
    seen = IdDict{Any, Any}()
    return box_list(Any[x isa Module ? x : Base.deepcopy_internal(x, seen) for x in values])
end

# A forward rule computes the value along with its tangents, so each push runs it on copies.
function record_rule(site::BoxedSite, tape::Tape, operands::Operands)
    stand_ins = repeat(operands.values, 1 + site.width)
    rule_for(RuleCall(site.callee, stand_ins...)) === nothing &&
        return record_body(site, tape, active_operands(site.callee), operands)
    saved, world = copy_values(operands.values), Base.tls_world_age()
    function replay(reader::Tape, pushed::Operands)
        all = Core.svec(reduce(vcat, pushed.lanes; init = copy_values(saved))...)
        return Base.invoke_in_world(world, rule_call, site, reader, all)
    end
    return Recorded(operands[1](operands.values[2:end]...), replay)
end

function record_body(site::BoxedSite, tape::Tape, active::Vector{Bool}, operands::Operands)
    templates = Pair{Int, Any}[
        i => temporary_shadow(tape, operands[i], 1)
        for i in findall(!, active)
    ]
    y, replay_body = record_generic(site, tape, tail_call(operands, 1, original))
    function replay(reader::Tape, pushed::Operands)
        for (lane, boxes) in enumerate(pushed.lanes), (i, template) in templates
            boxes[i] = temporary_shadow(reader, template, lane)
        end
        return replay_body(reader, tail_call(pushed, 1, original))
    end
    return Recorded(y, replay)
end
