# Calls that a method of `EnzymeRules` replaces. This is the one way in which a rule written in
# Julia takes effect: the front end keeps the call, and the core hands it over with boxed operands.

using .EnzymeRules: AugmentedReturn, FwdConfig, RevConfig

function add_inline_code(@nospecialize(T), x, y)
    has_inline_floats(T) || return x
    T <: Float && return :($x + $y)
    T isa Union && return :(add_inline($x, $y))
    fields = Any[]
    for (i, (F, is_pointer)) in enumerate(slots(T))
        left, right = :(getfield($x, $i)), :(getfield($y, $i))
        push!(fields, is_pointer ? left : add_inline_code(F, left, right))
    end
    return Expr(:new, T, fields...)
end

"A copy of the immutable `x` with the inline floats of `y` added."
@generated add_inline(x::T, y::T) where {T} = add_inline_code(T, :x, :y)

"The annotation, without its parameters, that a rule sees for an active value of type `T`."
function annotation_kind(site::BoxedSite, @nospecialize(T))
    holds_floats(T) || return Const
    site.mode === :split && has_inline_floats(T) ||
        return site.width == 1 ? Duplicated : BatchDuplicated
    has_mutable_floats(T) || return Active
    return site.width == 1 ? MixedDuplicated : BatchMixedDuplicated
end

function annotate_operand(site::BoxedSite, operands::Operands, i::Int, is_active::Bool)
    x = operands[i]
    kind = is_active ? annotation_kind(site, typeof(x)) : Const
    (kind === Const || kind === Active) && return kind(x)
    shadows = Tuple(Any[lane[i] for lane in operands.lanes])
    kind <: Mixed && (shadows = map(dx -> Base.RefValue(zero_inline(dx)), shadows))
    return kind(x, site.width == 1 ? shadows[1] : shadows)
end

function rule_call(
    site::BoxedSite,
    tape::Tape,
    active::Vector{Bool},
    operands::Operands,
)::Core.SimpleVector
    has_keywords = operands[1] === Core.kwcall
    first = has_keywords ? 3 : 1
    has_keywords &&
        active[2] &&
        holds_floats(typeof(operands[2])) &&
        has_derivative(site, operands, 2) &&
        refuse(
            site,
            "Pass it as a positional argument.",
            "A keyword argument of `",
            operands[3],
            "`, which has a rule, is active.",
        )
    call = Any[
        annotate_operand(site, operands, i, active[i])
        for i in first:length(operands)
    ]
    keywords = has_keywords ? operands[2] : (;)
    R = Base.infer_return_type(Core.apply_type(
        Tuple,
        Any[Core.Typeof(x) for x in operands.values]...
    ))
    kind = annotation_kind(site, isconcretetype(R) || !holds_floats(R) ? R : Vector{R})
    RT = kind <: Union{BatchDuplicated, BatchMixedDuplicated} ?
        kind{R, site.width} :
        kind{R}
    wants_shadow, strong = kind !== Const && kind !== Active, strong_zero(site.config)
    rule, config = if site.mode === :split
        EnzymeRules.augmented_primal,
            RevConfig{
                true,
                wants_shadow,
                site.width,
                Tuple(trues(length(call))),
                false,
                strong,
            }()
    else
        EnzymeRules.forward, FwdConfig{true, wants_shadow, site.width, false, strong}()
    end
    if site.mode === :error || !applicable(rule, config, call[1], RT, call[2:end]...)
        return body_call(site, tape, active, operands)
    end
    result = rule(config, call[1], RT, call[2:end]...; keywords...)
    site.mode === :forward &&
        return forward_rule_result(site, tape, call[1].val, kind, result)
    result isa AugmentedReturn ||
        refuse_rule(site, call[1].val, "an `AugmentedReturn`", result)
    y = result.primal
    shadows = wants_shadow ?
        rule_shadows(site, call[1].val, y, result.shadow, kind <: Mixed) :
        constant_result(site, tape, y)[2:end]
    push!(
        tape.pullbacks,
        RulePullback(
            site,
            config,
            RT,
            call,
            keywords,
            result.tape,
            operands,
            Any[y, shadows...],
            result.shadow,
        ),
    )
    return Core.svec(y, shadows...)
end

# Whether a constant shares the call's fate cannot be seen from a reverse shadow, which is still zero.
has_derivative(site::BoxedSite, operands::Operands, i::Int) = site.mode === :split ||
    any(lane -> lane[i] != make_zero(lane[i]), operands.lanes)

"Differentiates the function itself, whose rules are for another mode or other activities."
function body_call(site::BoxedSite, tape::Tape, active::Vector{Bool}, operands::Operands)
    for (lane, boxes) in enumerate(operands.lanes), i in findall(!, active)
        boxes[i] = temporary_shadow(tape, operands[i], lane)
    end
    return generic_call(site, tape, tail_call(operands, 1, original))
end

function refuse_rule(
    site::BoxedSite,
    @nospecialize(f),
    expected::String,
    @nospecialize(result),
)
    return refuse(
        site,
        "Return $expected from the rule.",
        "The rule for `",
        f,
        "` returned a ",
        typeof(result),
        ".",
    )
end

function forward_rule_result(
    site::BoxedSite,
    tape::Tape,
    @nospecialize(f),
    @nospecialize(kind),
    @nospecialize(result),
)
    kind === Const && return constant_result(site, tape, result)
    result isa kind || refuse_rule(site, f, "a `$(nameof(kind))`", result)
    return Core.svec(result.val, rule_shadows(site, f, result.val, result.dval, false)...)
end

"Checks the shadows that a rule returned, and gives each a box of its own."
function rule_shadows(
    site::BoxedSite,
    @nospecialize(f),
    @nospecialize(y),
    @nospecialize(returned),
    in_refs::Bool,
)
    shadows = site.width == 1 ? (returned,) : returned
    shadows isa NTuple{site.width, Any} ||
        refuse_rule(site, f, "one shadow for each lane", returned)
    return map(collect(Any, shadows)) do shadow
        dy = in_refs && shadow isa Base.RefValue ? shadow[] : shadow
        typeof(dy) === typeof(y) ||
            refuse_rule(site, f, "a shadow of type $(typeof(y))", dy)
        walk(CheckShadow(), y, dy)
        return ismutable(dy) || !has_inline_floats(typeof(dy)) ? dy : shallow_copy(dy)
    end
end

struct RulePullback
    site::BoxedSite
    config::Any
    return_activity::Any
    call::Vector{Any}
    keywords::Any
    saved::Any
    operands::Operands
    # The result, and then its shadows.
    result::Vector{Any}
    returned_shadow::Any
end

function (pullback::RulePullback)(::Tape)
    (; site, call, operands, result) = pullback
    f, RT, single = call[1].val, pullback.return_activity, site.width == 1
    adjoints = Any[ismutable(box) ? box : shallow_copy(box) for box in result[2:end]]
    seed = RT <: Active ? (single ? Active(adjoints[1]) : Tuple(map(Active, adjoints))) : RT
    RT <: Mixed &&
        foreach(
            setindex!,
            single ? (pullback.returned_shadow,) : pullback.returned_shadow,
            adjoints,
        )
    derivatives = EnzymeRules.reverse(
        pullback.config,
        call[1],
        seed,
        pullback.saved,
        call[2:end]...;
        pullback.keywords...,
    )
    derivatives isa NTuple{length(call) - 1, Any} ||
        refuse_rule(site, f, "a tuple with one entry for each argument", derivatives)
    skipped = length(operands) - length(call)
    for (i, annotated) in enumerate(call)
        annotated isa Union{Active, Mixed} || continue
        i == 1 &&
            annotated isa Active &&
            refuse(
                site,
                "Pass what it holds as arguments.",
                "The function `",
                f,
                "` has a rule, and holds active floats itself.",
            )
        lanes = annotated isa Active ? derivatives[i - 1] : annotated.dval
        single ||
            lanes isa NTuple{site.width, Any} ||
            refuse_rule(site, f, "one derivative for each lane", lanes)
        for (boxes, lane) in zip(operands.lanes, single ? (lanes,) : lanes)
            box, derivative = boxes[skipped + i], annotated isa Active ? lane : lane[]
            typeof(derivative) === typeof(box) ||
                refuse_rule(site, f, "a $(typeof(box)) for argument $(i - 1)", derivative)
            transfer_floats!(box, add_inline(box, derivative))
        end
    end
    return nothing
end
