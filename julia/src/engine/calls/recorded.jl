# Boxed calls in split forward mode.
#
# The record sweep has no shadows. A call at a `RecordedSite` gives its result
# and a `replay(tape, operands)`, which in a push sweep computes the result's shadows from those of
# the operands. It gives them as a boxed call does, after a first item that is ignored.
# `tape.pullbacks` holds the replays in the order in which their calls began.

"A call in a record sweep. The `site` is in forward mode."
struct RecordedSite <: CallSite
    site::BoxedSite
end

struct RecordedCall
    values::BoxList
    replay::Any
end

box_list(items) = copyto!(BoxList(undef, length(items)), items)

function ((; site)::RecordedSite)(tape::Tape, all::Core.SimpleVector)
    check_stack()
    operands, callee = Operands(box_list(all), BoxList[]), site.callee
    position = length(push!(tape.pullbacks, RecordedCall(operands.values, replay_nothing)))
    before = tape_extent(tape)
    y, replay = try
        if callee === nothing
            record_generic(site, tape, operands)
        elseif callee isa String
            runtime_call(RecordedSite(site), tape, callee, operands)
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
    lanes = BoxList[box_list(all[start:(start + count - 1)]) for start in 1:count:length(all)]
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

constant_result((; site)::RecordedSite, tape::Tape, @nospecialize(y)) = record_constant(site, tape, y)

function selected(select::F, ::RecordedSite, operands::Operands) where {F}
    return Recorded(select(operands.values), (_, pushed) -> each_operand(select, pushed))
end

function rearranged(call, rearrange, site::RecordedSite, tape::Tape, operands::Operands)
    y, replay = call(site, tape, rearrange(operands))::Recorded
    return Recorded(y, (reader, pushed) -> replay(reader, rearrange(pushed)))
end

function compiled_call((; site)::RecordedSite, tape::Tape, @nospecialize(apply), operands::Operands)
    job = (Job{:split_forward, typeof(site.config), Any, true, :derivative}::DataType).instance
    primals = (site.is_guarded ? Catching{typeof(apply)}() : apply, operands.values)
    unused, world = (nothing, ntuple(Returns(operands.values), site.width)), Base.tls_world_age()
    y = try
        Box(run_sweeps(job, tape, primals, unused, nothing, false).value)
    catch
        tape.is_broken = true
        rethrow()
    end
    function replay(reader::Tape, pushed::Operands)
        shadows = (nothing, Tuple(pushed.lanes))
        dys = Base.invoke_in_world(world, run_sweeps, job, reader, primals, shadows, nothing, true)
        result = Core.svec(y.value, Any[dy.value for dy in dys]...)
        y.value isa Thrown && remember_exception!(reader, Core.svec(Any[thrown.exception for thrown in result]...))
        return result
    end
    return Recorded(y.value, replay)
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

record_primitive(::Primitive{name}, site, _, _) where {name} = refuse_recording(site, "`$name`")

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

function record_primitive(::Primitive{:will_throw}, site, _, operands)
    return holds_floats(typeof(operands[2])) && refuse_recording(site, "a `throw` by run-time dispatch")
end

record_generic(site::BoxedSite, tape::Tape, operands::Operands)::Recorded = generic_call(
    RecordedSite(site),
    tape,
    operands,
)

boxed((; site)::RecordedSite) = site
run_primitive(f::Primitive, (; site)::RecordedSite, tape::Tape, operands::Operands) = record_primitive(
    f,
    site,
    tape,
    operands,
)

function getfield_call(site::RecordedSite, tape::Tape, operands::Operands)
    y = run_primal(operands)
    holds_floats(typeof(y)) || return constant_result(site, tape, y)
    return selected(boxes -> getfield(boxes[2], operands[3]), site, operands)
end

function record_elements(site::RecordedSite, tape::Tape, operands::Operands, i::Int)
    operands[i] isa Union{Vector{Any}, Core.SimpleVector} && return selected(boxes -> boxes[i], site, operands)
    holds_floats(typeof(operands[i])) || return constant_result(site, tape, Any[operands[i]...])
    return rearranged(generic_call, o -> pick(o, Any[boxed_elements, i]), site, tape, operands)
end

"`Core._apply_iterate(iterate, f, collections...)`"
function splat_call(site::RecordedSite, tape::Tape, operands::Operands)
    values, replays = Any[operands[3]], Any[]
    for i in 4:length(operands)
        elements, replay_elements = record_elements(site, tape, operands, i)
        elements isa Thrown && throw(elements.exception)
        append!(values, elements)
        push!(replays, replay_elements)
    end
    y, replay_call = generic_call(site, tape, Operands(box_list(values), BoxList[]))
    function replay(reader::Tape, pushed::Operands)
        lists = Vector{Any}[Any[lane[3]] for lane in pushed.lanes]
        for replay_elements in replays
            foreach(append!, lists, replay_elements(reader, pushed)[2:end])
        end
        return replay_call(reader, Operands(box_list(values), BoxList[box_list(list) for list in lists]))
    end
    return Recorded(y, replay)
end

function read_global_call((; site)::RecordedSite, tape::Tape, operands::Operands)
    variable = GlobalRef(operands[2]::Module, operands[3]::Symbol)
    y, assigned = getglobal(variable.mod, variable.name), recall(tape.shared, variable)
    assigned !== nothing && assigned[1] === y || return record_constant(site, tape, y)
    return Recorded(y, (reader, _) -> recall(reader.shared, variable))
end

function write_global_call(::RecordedSite, tape::Tape, operands::Operands)
    variable = GlobalRef(operands[2]::Module, operands[3]::Symbol)
    setglobal!(variable.mod, variable.name, operands[4])
    remember!(tape.shared, variable, Core.svec(operands[4]))
    replay(reader, pushed) = remember!(reader.shared, variable, each_operand(boxes -> boxes[4], pushed))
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
    templates = Pair{Int, Any}[i => temporary_shadow(tape, operands[i], 1) for i in findall(!, active)]
    y, replay_body = record_generic(site, tape, tail_call(operands, 1, original))
    function replay(reader::Tape, pushed::Operands)
        for (lane, boxes) in enumerate(pushed.lanes), (i, template) in templates
            boxes[i] = temporary_shadow(reader, template, lane)
        end
        return replay_body(reader, tail_call(pushed, 1, original))
    end
    return Recorded(y, replay)
end
