# Reverse mode over reverse mode, as for a loss that holds a gradient.
#
# The inner call adds `∇f(x)` to its shadow `dx`. If `v` is the outer adjoint of that shadow, the pullback is the
# gradient of `v ⋅ ∇f(x)`, which is the derivative of `f` along `v`. So it is reverse mode over forward mode. But `v` is
# known only in the outer reverse sweep. The inner call therefore runs as it is, after a snapshot of its operands, and its
# pullback replays `f` from there as a nested derivative with these components:
#
#                       inner primals    inner tangent
#     value             x                v
#     outer adjoint     x̄                dx, as it was before the call
#
# The last entry is for a function that overwrites its arguments, whose shadows are then seeds too.

# The operands are `primitive, run, config, primals, shadows, is_seeded, has_value`. `run(primals, shadows)` makes the
# inner call, and gives the function's result and the updated shadows. The primitive gives a list of those two, or
# `nothing` if the outer derivative is not of the kind that this file serves.
(::Primitive{:inner_gradient})(_...) = nothing

const RUN, CONFIG, PRIMALS, SHADOWS, IS_SEEDED, HAS_VALUE = 2:7

function primitive_call(::Primitive{:inner_gradient}, site, tape, operands)
    is_outermost_reverse = site.mode === :split && !is_nested(site.config) && tape.shared.outer === nothing
    is_outermost_reverse || return constant_result(site, tape, nothing)
    has_plain_structure(operands[SHADOWS]) ||
        refuse_inner(site, "has an active argument with abstract types, recursive types or pointers")
    call = pick(operands, Any[PRIMALS, SHADOWS])
    roots = Objects(collect(Any, call.values), Any[box for lane in call.lanes for box in lane])
    snapshot, generator = Snapshot(reachable(roots)), copy(default_rng())
    y, updated = try
        operands[RUN](operands[PRIMALS], operands[SHADOWS])
    catch
        # What the function has written so far cannot be reversed, so the program may not catch this and go on.
        tape.is_broken |= site.is_guarded
        rethrow()
    end
    # The call has run without the outer shadows, which could follow neither of these.
    all(((object, saved),) -> saved isa Vector || has_same_links(object, saved.contents), snapshot.values) ||
        refuse_inner(site, "resizes or relinks objects with floats")
    value = operands[HAS_VALUE] ? y : nothing
    has_mutable_floats(typeof(value)) && refuse_inner(site, "returns an object with floats")
    results, outcome = Any[box_list(Any[value, updated])], outcome_floats(y, operands[SHADOWS])
    prepare_nesting!(tape)
    for (index, lane) in enumerate(operands.lanes)
        adjoints = box_list(Any[zero_box(value), zero_box(lane[SHADOWS])])
        push!(results, adjoints)
        shared = Shared(one_lane(tape.shared, index), 1, 3, tape.shared.order)
        push!(
            tape.pullbacks,
            InnerGradient(site, shared, operands, lane, adjoints, snapshot, generator, outcome, Compat.tls_world_age()),
        )
    end
    return Core.svec(results...)
end

has_plain_structure(::T) where {T} = is_tree(T) && !may_reach_pointers(T)

"The state of a derivative that has only one `lane` of those of `shared`, with its places as they are now."
function one_lane(shared::Shared, lane::Int)
    @lock shared.lock begin
        places = empty(shared.places)
        for (place, boxes) in shared.places
            places[place] = isempty(boxes) ? boxes : Core.svec(boxes[1], boxes[1 + lane])
        end
        return derived(shared; shadows = IdDict{Any, Any}[shadow_table(shared, lane)], places)
    end
end

"A new box for the adjoints of the floats that `x` holds by value."
zero_box(@nospecialize(x)) = has_inline_floats(typeof(x)) ? shallow_copy(zero_inline(x)) : x

"Whether `object` has the sizes and the pointers to floats that its copy `saved` has."
function has_same_links(@nospecialize(object), @nospecialize(saved))
    object isa Array && return !holds_floats(typeof(object)) || (object.ref, size(object)) === (saved.ref, size(saved))
    shape = outline(object)
    shape.holds_floats && shape.kind !== FOREIGN || return true
    for slot in shape.slots
        slot.varies_floats || continue
        for i in (object isa GenericMemory ? (1:length(object)) : (slot.index:slot.index))
            part(object, shape.kind, slot, i) === part(saved, shape.kind, slot, i) || return false
        end
    end
    return true
end

"The floats of the result and of the shadows, by which a replay is checked, and the precision of the narrowest."
function outcome_floats(@nospecialize(y), @nospecialize(shadows))
    floats, precision = y isa AbstractFloat ? Float64[y] : Float64[],
        Ref(y isa AbstractFloat ? Float64(eps(typeof(y))) : eps())
    for holder in float_parts(nothing, Any[shadows]).found
        each_float_address(holder) do float
            precision[] = max(precision[], eps(eltype(float)))
            return push!(floats, unsafe_load(float))
        end
    end
    return floats, precision[]
end

"The pullback of an inner gradient for one `lane` of the outer derivative. `adjoints` are those of its two results."
struct InnerGradient
    site::BoxedSite
    shared::Shared
    operands::Operands
    lane::BoxList
    adjoints::BoxList
    snapshot::Snapshot
    generator::Random.Xoshiro
    outcome::Tuple{Vector{Float64}, Float64}
    world::UInt
end

function (pullback::InnerGradient)(::Tape)
    present = Snapshot(Objects(pullback.snapshot))
    try
        restore!(pullback.snapshot)
        (; site, operands) = pullback
        call = (pullback, site.config, operands[CONFIG], operands[PRIMALS], shallow_copy(pullback.adjoints[2]))
        with_generator(
            () -> unmeasured(() -> Base.invoke_in_world(pullback.world, replay, call...)),
            pullback.generator,
        )
    finally
        restore!(present)
    end
    return nothing
end

Base.@assume_effects :foldable function reverse_over_forward(@nospecialize(outer::Config), @nospecialize(inner::Config))
    strong, checked = strong_zero(outer) || strong_zero(inner), check_nan(outer) || check_nan(inner)
    return Nesting([Level(1, true), Level(1, false)], strong, checked, false)
end

function replay(pullback::InnerGradient, outer::Config, inner::Config, primals::Tuple, tangents::Tuple)
    (; site, shared, operands, lane, adjoints, outcome) = pullback
    values = box_list(Any[nothing, nothing, primals, tangents])
    components = Operands(values, [box_list(Any[nothing, nothing, lane[PRIMALS], operands[SHADOWS]])])
    tape = acquire_tape()
    tape.shared = derived(shared; tape.own_shared.tasks, tape.own_shared.order)
    started = start_nested(reverse_over_forward(outer, inner), tape, components, primals, tangents)
    y = started.result[1]
    # The outer derivative has taken the value from the first run as a constant.
    any(place -> place isa GlobalRef, keys(tape.shared.places)) &&
        refuse_inner(site, "assigns floats to a global variable")
    operands[HAS_VALUE] && add_adjoint!(started.result, 2, adjoints[1])
    operands[IS_SEEDED] && y isa Float && add_adjoint!(started.result, 4, converted(typeof(y), 1))
    by_lane = finish_components(tape, started)
    release_tape(tape)
    add_adjoint!(Core.svec(lane[PRIMALS]), 1, by_lane[1])
    add_adjoint!(Core.svec(lane[SHADOWS]), 1, adjoints[2])
    # The two runs are compiled apart, so they may round differently.
    (expected, precision), (found, _) = outcome, outcome_floats(y, operands[SHADOWS])
    length(found) == length(expected) &&
        isapprox(found, expected; rtol = sqrt(precision), atol = 1000precision, nans = true) ||
        refuse_inner(site, "gave another result when it ran again")
    return nothing
end

function refuse_inner(site::BoxedSite, fault::String)
    return refuse(
        site,
        "Use `Forward` for the inner or the outer derivative, or make the inner function depend on its arguments alone and write only floats.",
        "A gradient inside another in reverse mode ",
        fault,
        ".",
    )
end
