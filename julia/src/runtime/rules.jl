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

"The annotation, without its parameters, for a result whose inferred type is `R`."
function result_kind(site::BoxedSite, @nospecialize(R))
    is_open = !isconcretetype(R) && has_mutable_floats(R)
    return annotation_kind(site, is_open ? Vector{Float64} : R)
end

"The arguments of a rule."
struct RuleCall
    rule::Any
    config::Any
    kind::Any
    return_activity::Any
    # The function and its positional arguments, annotated.
    annotated::Vector{Any}
    keywords::Any
end

function RuleCall(site::BoxedSite, active::Vector{Bool}, operands::Operands)
    has_keywords, width = operands[1] === Core.kwcall, site.width
    annotated = Any[
        annotate_operand(site, operands, i, active[i])
        for i in (has_keywords ? 3 : 1):length(operands)
    ]
    R = result_type(Tuple(Any[wrap_type(x) for x in operands.values]))
    kind = result_kind(site, R)
    RT = kind <: Batched ? kind{R, width} : kind{R}
    wants_shadow, strong = kind !== Const && kind !== Active, strong_zero(site.config)
    rule, config = if site.mode === :split
        overwritten = Tuple(trues(length(annotated)))
        EnzymeRules.augmented_primal,
            RevConfig{true, wants_shadow, width, overwritten, false, strong}()
    else
        EnzymeRules.forward, FwdConfig{true, wants_shadow, width, false, strong}()
    end
    return RuleCall(rule, config, kind, RT, annotated, has_keywords ? operands[2] : (;))
end

function rule_arguments(call::RuleCall)
    return Any[
        call.config,
        call.annotated[1],
        call.return_activity,
        call.annotated[2:end]...,
    ]
end

is_applicable(call::RuleCall) = applicable(call.rule, rule_arguments(call)...)

function rule_call(
    site::BoxedSite,
    tape::Tape,
    active::Vector{Bool},
    operands::Operands,
)::Core.SimpleVector
    call = RuleCall(site, active, operands)
    (site.mode === :error || !is_applicable(call)) &&
        return body_call(site, tape, active, operands)
    f, kind = call.annotated[1].val, call.kind
    operands[1] === Core.kwcall &&
        active[2] &&
        holds_floats(typeof(operands[2])) &&
        has_derivative(site, operands, 2) &&
        refuse(
            site,
            "Pass it as a positional argument.",
            "A keyword argument of `",
            f,
            "`, which has a rule, is active.",
        )
    returned = call.rule(rule_arguments(call)...; call.keywords...)
    result = site.mode === :forward ?
        forward_rule_result(site, tape, f, kind, returned) :
        augmented_rule_result(site, tape, f, kind, returned)
    check_rule_result(site, call, result[1])
    site.mode === :split &&
        push!(tape.pullbacks, RulePullback(site, call, returned, operands, result))
    return result
end

function check_rule_result(site::BoxedSite, call::RuleCall, @nospecialize(y))
    f, R = call.annotated[1].val, eltype(call.return_activity)
    y isa R || refuse_rule(site, f, "a value of type $R", y)
    has_mutable_floats(typeof(y)) || return nothing
    for argument in call.annotated
        argument isa Const && has_mutable_floats(typeof(argument.val)) || continue
        # What is later written to the result would reach the constant without its derivative.
        each_overlap(y, y, argument.val, argument.val) do _, _
            refuse(
                site,
                "Return a copy, or remove the rule.",
                "The result of `",
                f,
                "`, which has a rule, shares memory with a constant argument.",
            )
        end
    end
    return nothing
end

function augmented_rule_result(
    site::BoxedSite,
    tape::Tape,
    @nospecialize(f),
    @nospecialize(kind),
    @nospecialize(result),
)
    result isa AugmentedReturn || refuse_rule(site, f, "an `AugmentedReturn`", result)
    y = result.primal
    (kind === Const || kind === Active) && return constant_result(site, tape, y)
    !(kind <: Mixed) &&
        has_inline_floats(typeof(y)) &&
        refuse(
            site,
            "Make its result type inferable, for example with a return type declaration.",
            "The rule for `",
            f,
            "` cannot be given the adjoint of its ",
            typeof(y),
            ", because that type was not inferred.",
        )
    return Core.svec(y, rule_shadows(site, f, y, result.shadow, kind <: Mixed)...)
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
    boxes = Any[]
    for shadow in collect(Any, shadows)
        !in_refs ||
            shadow isa Base.RefValue ||
            refuse_rule(site, f, "the shadow in a `Ref`", shadow)
        dy = in_refs ? shadow[] : shadow
        typeof(dy) === typeof(y) ||
            refuse_rule(site, f, "a shadow of type $(typeof(y))", dy)
        try
            walk(CheckShadow(), y, dy)
        catch failure
            failure isa EnzymeRSError || rethrow()
            refuse(
                site,
                failure.hint,
                "The rule for `",
                f,
                "` returned a wrong shadow. ",
                failure.message,
            )
        end
        push!(boxes, site.mode === :split ? own_boxes(dy) : dy)
    end
    return boxes
end

"Adjoints are added inside boxes, which the rule may have shared with constants."
Base.@nospecializeinfer function own_boxes(@nospecialize(shadow))
    return rewrite(shadow, IdDict{Any, Any}(); copies = false, zeroes = false)
end

struct RulePullback
    site::BoxedSite
    call::RuleCall
    returned::AugmentedReturn
    operands::Operands
    # The result, and then its shadows.
    result::Core.SimpleVector
end

"What a reverse rule gets in place of the return activity."
function rule_seed((; site, call, returned, result)::RulePullback)
    is_float = holds_floats(typeof(result[1]))
    adjoints = Any[ismutable(box) ? box : shallow_copy(box) for box in result[2:end]]
    if call.kind === Active
        # The result's type is a union, and this member has no derivative.
        is_float || return Const{eltype(call.return_activity)}
        return site.width == 1 ? Active(adjoints[1]) : Tuple(map(Active, adjoints))
    end
    call.kind <: Mixed &&
        foreach(setindex!, site.width == 1 ? (returned.shadow,) : returned.shadow, adjoints)
    return call.return_activity
end

function (pullback::RulePullback)(::Tape)
    (; site, operands) = pullback
    call = pullback.call.annotated
    f, single = call[1].val, site.width == 1
    arguments = Any[
        pullback.call.config,
        call[1],
        rule_seed(pullback),
        pullback.returned.tape,
        call[2:end]...,
    ]
    applicable(EnzymeRules.reverse, arguments...) ||
        refuse(
            site,
            "Define a method for $(Tuple(map(Core.Typeof, arguments))).",
            "`",
            f,
            "` has an `augmented_primal` rule, but no `reverse` rule that applies.",
        )
    derivatives = EnzymeRules.reverse(arguments...; pullback.call.keywords...)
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
