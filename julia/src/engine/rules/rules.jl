# Calls that a method of `EnzymeRules` replaces. This is the one way in which a rule written in
# Julia takes effect: the front end keeps the call, and the core hands it over with boxed operands.
# After one dispatch on their types, all that follows is compiled for the rule.

function add_inline_code(@nospecialize(T), x, y)
    has_inline_floats(T) || return x
    T <: Float && return :(float_sum($x, $y))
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

"""
The callable that runs another package's methods in place of this function of `EnzymeRules`, or
`nothing`. It has methods of `applies`, `reverse_of` and `rule_signature`.
"""
other_rule(_) = nothing

@inline applies(rule::R, args::Vararg{Any, N}) where {R, N} = applicable(rule, args...)
applies(::Nothing, _...) = false
reverse_of(::typeof(EnzymeRules.augmented_primal)) = EnzymeRules.reverse

function is_inactive(::Type{T}) where {T}
    other = other_rule(EnzymeRules.inactive_type)
    return EnzymeRules.inactive_type(T) === true || other !== nothing && other(T) === true
end

active_operands(::RuleShape{<:Any, <:Any, IsActive}) where {IsActive} = Bool[IsActive...]

"The annotation, without its parameters, that a rule sees for an active value of type `T`."
@inline function annotation_kind(::RuleShape{Mode, <:Config{W}}, ::Type{T}) where {Mode, W, T}
    holds_floats(T) && !is_inactive(T) || return Const
    Mode === :split && has_inline_floats(T) || return W == 1 ? Duplicated : BatchDuplicated
    has_mutable_floats(T) || return Active
    return W == 1 ? MixedDuplicated : BatchMixedDuplicated
end

@inline function annotate_operand(shape::RuleShape, x::T, shadows::NTuple{W, Any}) where {T, W}
    kind = annotation_kind(shape, T)
    (kind === Const || kind === Active) && return kind{T}(x)
    current = map(dx -> with_tables_of(x, dx), shadows)
    lanes = kind <: Mixed ? map(dx -> Base.RefValue(zero_inline(dx)), current) : current
    return W == 1 ? kind{T}(x, lanes[1]) : kind{T, W}(x, lanes)
end

"The annotation, without its parameters, for a result whose inferred type is `R`."
@inline function result_kind(shape::RuleShape, ::Type{R}) where {R}
    is_open = !isconcretetype(R) && has_mutable_floats(R)
    return annotation_kind(shape, is_open ? Vector{Float64} : R)
end

"The arguments of a rule. `R` is the inferred type of the result."
struct RuleCall{Shape <: RuleShape, R, Annotated <: Tuple, Keywords}
    # The function and its positional arguments.
    annotated::Annotated
    keywords::Keywords
end

"`all` has the operands, and then their shadows for each lane."
@inline @generated function RuleCall(
    shape::RuleShape{Mode, <:Config{W}, IsActive},
    all::Vararg{Any, N},
) where {Mode, W, IsActive, N}
    count, has_keywords = length(IsActive), all[1] === typeof(Core.kwcall)
    value(i::Int) = Base.isType(all[i]) ? QuoteNode(all[i].parameters[1]) : :(all[$i])
    primals, annotated = Expr(:tuple), Expr(:tuple)
    for i in 1:count
        push!(primals.args, :(wrap_type($(value(i)))))
        has_keywords && i <= 2 && continue
        shadows = Expr(:tuple, Any[value(lane * count + i) for lane in 1:W]...)
        is_active = IsActive[i] && holds_floats(all[i])
        push!(annotated.args, is_active ? :(annotate_operand(shape, $(value(i)), $shadows)) : :(Const($(value(i)))))
    end
    return quote
        annotated, keywords = $annotated, $(has_keywords ? value(2) : (;))
        R = result_type($primals)
        return RuleCall{typeof(shape), R, typeof(annotated), typeof(keywords)}(annotated, keywords)
    end
end

shape_of(::RuleCall{Shape}) where {Shape} = Shape()
inferred_result(::RuleCall{Shape, R}) where {Shape, R} = R
result_kind(call::RuleCall) = result_kind(shape_of(call), inferred_result(call))
batch_size(::RuleCall{<:RuleShape{Mode, <:Config{W}}}) where {Mode, W} = W
is_reversed(::RuleCall{<:RuleShape{Mode}}) where {Mode} = Mode === :split

@inline function rule_return_activity(call::RuleCall)
    kind, R = result_kind(call), inferred_result(call)
    return kind <: Batched ? kind{R, batch_size(call)} : kind{R}
end

@inline function rule_config(
    call::RuleCall{RuleShape{Mode, C, IsActive, Overwritten}},
) where {Mode, C, IsActive, Overwritten}
    kind, W, strong = result_kind(call), batch_size(call), strong_zero(C())
    wants_shadow = kind !== Const && kind !== Active
    Mode === :split || return FwdConfig{true, wants_shadow, W, false, strong}()
    flags = length(Overwritten) == length(call.annotated) ? Overwritten : Base.tail(Base.tail(Overwritten))
    return RevConfig{true, wants_shadow, W, flags, false, strong}()
end

first_sweep_rule(call::RuleCall) = is_reversed(call) ? EnzymeRules.augmented_primal : EnzymeRules.forward

"""
What runs the first sweep of this call as it is, or else a vector of `Adaptation`s. It is `nothing` if the
function has no rules for this mode.
"""
@inline function rule_for(call::RuleCall{<:RuleShape{Mode}}) where {Mode}
    Mode === :error && return nothing
    own = first_sweep_rule(call)
    config, RT, (f, args...) = rule_config(call), rule_return_activity(call), call.annotated
    applies(own, config, f, RT, args...) && may_reverse(own, call) && return own
    other = other_rule(own)
    return applies(other, config, f, RT, args...) && may_reverse(other, call) ? other : adaptations(call)
end

"""
Whether a `reverse` method may apply after the first sweep `rule`. A first sweep often takes any width, where its
reverse takes only a single seed. Inference answers, since neither the seed nor the tape exists yet.
"""
@inline function may_reverse(rule::R, call::RuleCall) where {R}
    is_reversed(call) || return true
    return Core.Compiler.return_type(reverse_applies, Tuple{R, typeof(call), Any, Any}) !== Val{false}
end

function reverse_applies(rule, call::RuleCall, y, saved)
    (f, args...), W = call.annotated, batch_size(call)
    seed = if result_kind(call) === Active && isconcretetype(inferred_result(call))
        single = Active(y::inferred_result(call))
        W == 1 ? single : ntuple(Returns(single), Val(W))
    else
        result_kind(call) === Active ? y : rule_return_activity(call)
    end
    return applies(reverse_of(rule), rule_config(call), f, seed, saved, args...) ? Val(true) : Val(false)
end

function rule_call(site::BoxedSite, tape::Tape, all::Core.SimpleVector)
    # Splatting boxes passes them on as they are.
    head = Core.svec(site, tape, all)
    return Core._apply_iterate(iterate, site.callee, head, all)::Core.SimpleVector
end

# Julia compiles a generated function for exactly the types that it is given, even of types.
@generated function (shape::RuleShape)(
    site::BoxedSite,
    tape::Tape,
    all::Core.SimpleVector,
    unboxed::Vararg{Any, N},
) where {N}
    values = Any[Base.isType(unboxed[i]) ? QuoteNode(unboxed[i].parameters[1]) : :(unboxed[$i]) for i in 1:N]
    return :(run_rule(site, tape, all, RuleCall(shape, $(values...))))
end

function run_rule(site::BoxedSite, tape::Tape, all::Core.SimpleVector, call::RuleCall)
    return with_rule(site, tape, all, call) do rule
        f, args... = call.annotated
        returned = rule(rule_config(call), f, rule_return_activity(call), args...; call.keywords...)
        is_reversed(call) || return forward_rule_result(site, tape, call, returned)
        result = augmented_rule_result(site, tape, call, returned)
        push!(tape.pullbacks, RulePullback(site, reverse_of(rule), call, returned, all, result))
        return result
    end
end

"Gives the boxes of a call's result, from `run(rule)` if the function has rules for this mode."
@inline function with_rule(run::F, site::BoxedSite, tape::Tape, all::Core.SimpleVector, call::RuleCall) where {F}
    rule = rule_for(call)
    rule === nothing && return body_call(site, tape, Operands(site, all))
    isempty(call.keywords) || check_keywords(site, tape, all, call)
    if !is_reversed(call) && may_lose_marks(tape, call)
        check_unmarked(tape, Any[box for operand in shadowed_operands(site, all, call) for box in operand.tangents])
    end
    rule isa Vector{Adaptation} || return run(rule)
    return run_adapted(run, site, tape, all, length(call.annotated), rule)
end

"Whether the rules of this function are known to pass a NaN in a derivative on, with its payload."
propagates_nans(_) = false

may_lose_marks(tape::Tape, call::RuleCall) = !propagates_nans(call.annotated[1].val) && !isempty(tape.shared.unknown)

function shadowed_operands(site::BoxedSite, all::Core.SimpleVector, @nospecialize(call::RuleCall))
    skipped = length(all) ÷ (1 + site.width) - length(call.annotated)
    return Shadowed[Shadowed(site, all, skipped + i) for (i, x) in enumerate(call.annotated) if !(x isa Const)]
end

function check_keywords(
    site::BoxedSite,
    tape::Tape,
    all::Core.SimpleVector,
    call::RuleCall{<:RuleShape{Mode, C, IsActive}},
) where {Mode, C, IsActive}
    IsActive[2] && holds_floats(typeof(call.keywords)) || return nothing
    values = map(annotated -> annotated.val, call.annotated)
    applies(EnzymeRules.inactive_kwarg, values...) && return nothing
    applies(other_rule(EnzymeRules.inactive_kwarg), values...) && return nothing
    refusal = Refusal(
        "A keyword argument of `$(values[1])`, which has a rule, is active.",
        "Pass it as a positional argument, or add a method of `EnzymeRules.inactive_kwarg`.",
    )
    return assume_constant!(site, tape, refusal, Shadowed(site, all, 2))
end

"Differentiates the function itself, whose rules are for another mode."
function body_call(site::BoxedSite, tape::Tape, operands::Operands)
    for (lane, boxes) in enumerate(operands.lanes), i in findall(!, active_operands(site.callee))
        boxes[i] = temporary_shadow(tape, operands[i], lane)
    end
    return generic_call(site, tape, tail_call(operands, 1, original))
end

mutable struct RulePullback{Rule, Call <: RuleCall, Returned <: AugmentedReturn}
    const site::BoxedSite
    const rule::Rule
    const call::Call
    const returned::Returned
    # The boxes of the operands and of the result, each followed by those of their shadows.
    const operands::Core.SimpleVector
    const result::Core.SimpleVector
end

"What a box of a `T` holds now, although it may be immutable."
@inline function box_contents(::Type{T}, boxes::Core.SimpleVector, i::Int) where {T}
    box = boxes[i]
    isbitstype(T) && return GC.@preserve box unsafe_load(Ptr{T}(address(box)))
    return ismutable(box) ? box : shallow_copy(box)
end

@inline function add_to_box!(boxes::Core.SimpleVector, i::Int, derivative::T) where {T}
    box, total = boxes[i], add_inline(box_contents(T, boxes, i)::T, derivative)
    isbitstype(T) || return transfer_floats!(box, total)
    GC.@preserve box unsafe_store!(Ptr{T}(address(box)), total)
    return nothing
end

"What a reverse rule gets in place of the return activity."
@inline function rule_seed((; call, returned, result)::RulePullback)
    kind, Y, W = result_kind(call), typeof(returned.primal), batch_size(call)
    kind <: Union{Active, Mixed} || return rule_return_activity(call)
    # The result's type is a union, and this member has no derivative.
    kind === Active && !holds_floats(Y) && return Const{inferred_result(call)}
    adjoints = ntuple(lane -> box_contents(typeof(returned.primal), result, 1 + lane), Val(W))
    kind === Active && return W == 1 ? Active(adjoints[1]) : map(Active, adjoints)
    foreach(setindex!, W == 1 ? (returned.shadow,) : returned.shadow, adjoints)
    return rule_return_activity(call)
end

"The seed, if a reverse rule applies to it."
@inline function checked_seed(pullback::RulePullback)
    (; rule, call) = pullback
    config, seed, saved = rule_config(call), rule_seed(pullback), pullback.returned.tape
    f, args... = call.annotated
    applies(rule, config, f, seed, saved, args...) || refuse_missing_reverse(config, f, seed, saved, args...)
    return seed
end

@noinline function refuse_missing_reverse(@nospecialize(arguments...))
    return refuse(
        "Define a method for $(Tuple(map(Core.Typeof, Any[arguments...]))).",
        "`",
        arguments[2].val,
        "` has an `augmented_primal` rule, but no `reverse` rule that applies.",
    )
end

function (pullback::RulePullback)(tape::Tape)
    (; site, call, operands, result) = pullback
    return reversing(() -> run_reverse_rule(pullback), site, tape, call, operands, result)
end

"Runs `body`, which reverses a call with a rule whose operands and result are in these boxes."
@inline function reversing(
    body::F,
    site::BoxedSite,
    tape::Tape,
    call::RuleCall,
    operands::Core.SimpleVector,
    result::Core.SimpleVector,
) where {F}
    try
        may_lose_marks(tape, call) || return body()
        return keeping_marks(body, tape, Shadowed(site, result, 1), shadowed_operands(site, operands, call))
    catch failure
        rethrow(with_caller(site, failure))
    end
end

"Whether a reverse rule gets its function as `Const`, whatever the call's annotation is."
takes_constant_function(_) = false

function run_reverse_rule(pullback::RulePullback)
    (; rule, call), seed = pullback, checked_seed(pullback)
    f, args... = call.annotated
    derivatives = rule(rule_config(call), f, seed, pullback.returned.tape, args...; call.keywords...)
    return deliver_derivatives!(pullback, derivatives)
end

@inline function deliver_derivatives!(pullback::RulePullback, derivatives)
    (; site, call) = pullback
    own, args... = call.annotated
    f = takes_constant_function(pullback.rule) ? Const(own.val) : own
    derivatives isa NTuple{length(args), Any} ||
        refuse_returned(f.val, "a tuple with one entry for each argument", derivatives)
    f isa Active &&
        refuse(
            site,
            "Pass what it holds as arguments.",
            "The function `",
            f.val,
            "` has a rule, and holds active floats itself.",
        )
    positions = ntuple(i -> i - 1, Val(length(call.annotated)))
    map((f, args...), (nothing, derivatives...), positions) do annotated, derivative, position
        return deliver_derivative!(pullback, annotated, derivative, position)
    end
    return nothing
end

deliver_derivative!(::RulePullback, ::Annotation, _, ::Int) = nothing

@inline function deliver_derivative!(
    (; call, operands)::RulePullback,
    annotated::Union{Active, Mixed},
    returned,
    position::Int,
)
    W, f, T = batch_size(call), call.annotated[1].val, typeof(annotated.val)
    given = annotated isa Active ? returned : annotated.dval
    lanes = W == 1 ? (given,) : given
    lanes isa NTuple{W, Any} || refuse_returned(f, "one derivative for each lane", lanes)
    count = length(operands) ÷ (1 + W)
    for lane in 1:W
        derivative = annotated isa Active ? lanes[lane] : lanes[lane][]
        typeof(derivative) === T || refuse_returned(f, "a $T for argument $position", derivative)
        add_to_box!(operands, (lane + 1) * count - length(call.annotated) + 1 + position, derivative)
    end
    return nothing
end
