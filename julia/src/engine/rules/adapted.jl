# Wraps a rule so that it takes a call that it was not written for: one with another width, with other activities, or
# that needs a value which the rule does not compute. An `Adapted` is called just as a rule is, so a nested derivative
# differentiates it like any other.

"""
Runs `rule` with the configuration `C`, the return activity `RT` and annotations of the types in `Types`.
`Written` has a `Val` for the keywords, the function and each argument: whether the call may change it.
"""
struct Adapted{C, RT, Types <: Tuple, Written, Rule}
    rule::Rule
end

function Adapted(rule::Rule, config, RT::Type, types::Vector{Any}, written::Vector{Bool}) where {Rule}
    return Adapted{typeof(config), RT, Tuple{types...}, Tuple(Val.(written)), Rule}(rule)
end

"The shadow in one lane for converting `x` to an annotation of type `A`. A constant gets zeros."
@inline function shadow_for(::Type{A}, x::Annotation, lane::Int) where {A}
    x isa Const && return A <: Mixed ? Ref(make_zero(x.val)) : make_zero(x.val)
    shadow = x isa Batched ? x.dval[lane] : x.dval
    return x isa Mixed && !(A <: Mixed) ? shadow[] : shadow
end

@inline function reannotated(::Type{A}, x::Annotation, value, lane::Int) where {A}
    A <: Union{Const, Active} && return A(value)
    A <: Single && return A(value, shadow_for(A, x, lane))
    return A(value, ntuple(each -> shadow_for(A, x, each), Val(batch_size(A))))
end

@generated function reannotated(
    ::Adapted{C, RT, Types},
    annotated::Tuple,
    values::Tuple,
    lane::Int,
) where {C, RT, Types}
    each = (:(reannotated($A, annotated[$i], values[$i], lane)) for (i, A) in enumerate(Types.parameters))
    return Expr(:tuple, each...)
end

chosen(::Val{true}, then, _) = then
chosen(::Val{false}, _, otherwise) = otherwise

"`values`, with deep copies of those that are `written`. One `deepcopy` keeps the aliasing between them."
function with_copies(values::Tuple, written::Tuple)
    copies = deepcopy(map((is_written, x) -> chosen(is_written, x, nothing), written, values))
    return map(chosen, written, copies, values)
end

"One run of an adapted rule's first sweep."
struct RuleRun{Keywords, Annotated <: Tuple, Returned}
    keywords::Keywords
    annotated::Annotated
    returned::Returned
end

"""
Runs the rule once for each lane, or once for all if it has the call's width. Returns the function's value and the
`RuleRun`s. The function's side effects must happen only once. So only the run that supplies the value gets the operands
themselves, and earlier runs get copies and the same random numbers. If the rule computes no value, the function itself
is called last.
"""
@inline function run_lanes(
    adapted::Adapted{C, RT, Types, Written},
    config,
    annotated::Tuple,
    keywords::NamedTuple,
) where {C, RT, Types, Written}
    count, R = EnzymeRules.width(config) ÷ EnzymeRules.width(C), eltype(RT)
    is_complete = needs_primal(C) || Base.issingletontype(R)
    operands, generator = (keywords, map(x -> x.val, annotated)...), copy(default_rng())
    runs = ntuple(Val(count)) do lane
        is_last = is_complete && lane == count
        own = is_last ? operands : with_copies(operands, Written)
        given = reannotated(adapted, annotated, Base.tail(own), lane)
        returned = adapted.rule(C(), given[1], RT, Base.tail(given)...; own[1]...)
        is_last || copy!(default_rng(), generator)
        check_run(C(), annotated[1].val, returned)
        return RuleRun(own[1], given, returned)
    end
    needs_primal(C) && return value_of(C(), runs[end].returned), runs
    Base.issingletontype(R) && return R.instance, runs
    return operands[2](Base.tail(Base.tail(operands))...; keywords...), runs
end

@inline function check_run(config::FwdConfig, f, returned)
    kind = EnzymeRules.width(config) == 1 ? Duplicated : BatchDuplicated
    needs_primal(config) &&
        needs_shadow(config) &&
        !(returned isa kind) &&
        refuse_returned(f, "a `$(nameof(kind))`", returned)
    return nothing
end

@inline function check_run(::RevConfig, f, returned)
    return returned isa AugmentedReturn || refuse_returned(f, "an `AugmentedReturn`", returned)
end

value_of(config::FwdConfig, returned) = needs_shadow(config) ? returned.val : returned
value_of(::RevConfig, returned) = returned.primal
shadow_of(::FwdConfig, returned) = returned isa Union{Single, Batched} ? returned.dval : returned
shadow_of(::RevConfig, returned) = returned.shadow

"Joins the derivatives from the runs. A single run has already returned them in the form that the call needs."
joined_lanes(each::Tuple) = length(each) == 1 ? each[1] : each

function (adapted::Adapted{C})(config, f, ::Type{Wanted}, args::Vararg{Any, N}; keywords...) where {C, Wanted, N}
    y, runs = run_lanes(adapted, config, (f, args...), values(keywords))
    shadows = if needs_shadow(C)
        joined_lanes(map(run -> shadow_of(C(), run.returned), runs))
    elseif needs_shadow(config)
        by_lane(_ -> Wanted <: Mixed ? Ref(make_zero(y)) : make_zero(y), config)
    end
    config isa RevConfig && return AugmentedReturn(y, shadows, runs)
    needs_shadow(config) || return y
    return Wanted <: Single ? Duplicated(y, shadows) : BatchDuplicated(y, shadows)
end

"The second sweep of an `Adapted`. Its tape is the tuple of `RuleRun`s."
struct AdaptedReverse{C, RT, Types <: Tuple, Rule}
    rule::Rule
end

function reverse_of(adapted::Adapted{C, RT, Types}) where {C, RT, Types}
    rule = reverse_of(adapted.rule)
    return AdaptedReverse{C, RT, Types, typeof(rule)}(rule)
end

# The wrapper takes any call, and then checks for a `reverse` method in each run.
applies(::AdaptedReverse, ::Vararg{Any, N}) where {N} = true
takes_constant_function(::AdaptedReverse{C, RT, Types}) where {C, RT, Types} = fieldtype(Types, 1) <: Const

@inline function seed_for(::AdaptedReverse{C, RT}, seed::Seed, lane::Int) where {C, RT, Seed}
    RT <: Const && return RT
    seed isa Type && return seed <: Const ? seed : RT
    return seed isa Tuple && EnzymeRules.width(C) == 1 ? seed[lane] : seed
end

function (adapted::AdaptedReverse{C})(
    config,
    ::Annotation,
    seed::Seed,
    runs::NTuple{Count, RuleRun},
    args::Vararg{Any, N};
    keywords...,
) where {C, Seed, Count, N}
    lanes = ntuple(Val(Count)) do lane
        run, own = runs[lane], seed_for(adapted, seed, lane)
        f, given, saved = run.annotated[1], Base.tail(run.annotated), run.returned.tape
        applies(adapted.rule, C(), f, own, saved, given...) || refuse_missing_reverse(C(), f, own, saved, given...)
        derivatives = adapted.rule(C(), f, own, saved, given...; run.keywords...)
        derivatives isa NTuple{N, Any} ||
            refuse_returned(f.val, "a tuple with one entry for each argument", derivatives)
        return derivatives
    end
    return map(args, Base.tail(runs[1].annotated), map(tuple, lanes...)) do x, given, each
        x isa Active || return nothing
        return given isa Const ? by_lane(_ -> make_zero(x.val), config) : joined_lanes(each)
    end
end
