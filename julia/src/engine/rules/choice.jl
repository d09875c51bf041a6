# Chooses how to use a function's rules for a call that none of them takes as it is, such as a batch for a rule of width
# one. Each method is tried with the closest configuration and annotations that it accepts, and `adapted.jl` runs the
# best. Where that drops a derivative, `inactive/unknown_derivatives.jl` tests that it is not needed. The function's own
# code is never differentiated in place of its rules.

"A way to use one method of a rule for a call. Positions count the function as 1."
struct Adaptation
    rule::Adapted
    # The operands that have shadows, but that the rule takes as `Const`.
    constants::Vector{Int}
    # Those of the `constants` that the call may write. They are compared with a copy afterwards.
    watched::Vector{Int}
    # The mixed operands that the rule takes as `Duplicated`, which has no room for the adjoints of inline floats.
    inline_constants::Vector{Int}
    # Whether the result has shadows, but the rule returns none.
    drops_result::Bool
    # Lower is better.
    rank::NTuple{4, Int}
    # What is thrown if it turns out that a derivative is missing.
    refusal::Refusal
end

function drops_nothing((; constants, inline_constants, drops_result)::Adaptation)
    return isempty(constants) && isempty(inline_constants) && !drops_result
end

"The signature of a call of `rule`. `annotations` has the types of the function and of the arguments."
function rule_signature(rule::Function, config, RT::Type, annotations::Vector{Any})
    return Tuple{typeof(rule), typeof(config), annotations[1], Type{RT}, annotations[2:end]...}
end

"The signature of the `reverse` call that follows `rule`, with a tape of any type."
function reverse_signature(@nospecialize(rule), config, RT::Type, annotations::Vector{Any})
    F, C, f, seed, arguments... = rule_signature(reverse_of(rule), config, RT, annotations).parameters
    if RT <: Active
        single, width = Base.typename(seed.parameters[1]).wrapper, EnzymeRules.width(config)
        seed = width == 1 ? single : NTuple{width, single}
    end
    return Tuple{F, C, f, seed, Any, arguments...}
end

function annotation_type(@nospecialize(kind), @nospecialize(T), width::Int)
    (width == 1 || kind === Const || kind === Active) && return kind{T}
    kind === Duplicated && return BatchDuplicated{T, width}
    return kind === MixedDuplicated ? BatchMixedDuplicated{T, width} : BatchDuplicatedNoNeed{T, width}
end

"An annotation type without its parameters, for a single lane."
function single_kind(@nospecialize(A::Type))
    return A <: Const ? Const : A <: Active ? Active : A <: Mixed ? MixedDuplicated : Duplicated
end

"The annotation types to which one of type `A` can be converted, the closest first."
function annotation_options(@nospecialize(shape::RuleShape), @nospecialize(A::Type), width::Int)
    T = eltype(A)
    active = single_kind(A <: Const && holds_floats(T) ? annotation_kind(shape, T) : A)
    kinds = active === MixedDuplicated ? Any[active, Duplicated] : Any[active]
    A <: Const ? pushfirst!(kinds, Const) : push!(kinds, Const)
    return Any[annotation_type(kind, T, width) for kind in kinds]
end

"The pairs of a configuration and a return activity from which the call's result can be made, the closest first."
function result_options(@nospecialize(call::RuleCall))
    config, own = rule_config(call), single_kind(result_kind(call))
    kinds = Any[(own, true), (own, false)]
    own === Duplicated && push!(kinds, (DuplicatedNoNeed, false))
    own === MixedDuplicated && push!(kinds, (Duplicated, true))
    own === Const || push!(kinds, (Const, true), (Const, false))
    is_discarded(shape_of(call)) && pushfirst!(kinds, (Const, false))
    options = Pair{Any, Any}[]
    for (kind, with_primal) in kinds, width in unique((batch_size(call), 1))
        with_shadow, rest = kind !== Const && kind !== Active, typeof(config).parameters[4:end]
        C = (is_reversed(call) ? RevConfig : FwdConfig){with_primal, with_shadow, width, rest...}
        push!(options, C() => annotation_type(kind, inferred_result(call), width))
    end
    return options
end

"""
The configuration, the return activity and the annotations with which `method` of `rule` applies, or `nothing`.
With `needs_reverse`, a method of `reverse` must apply too.
"""
function fitting_types(
    @nospecialize(call::RuleCall),
    @nospecialize(rule),
    method::Method,
    needs_reverse::Bool,
    world::UInt,
)
    for (config, RT) in result_options(call)
        types = Any[Any for _ in call.annotated]
        function fits()
            typeintersect(rule_signature(rule, config, RT, types), method.sig) === Union{} && return false
            return !needs_reverse || !isempty(matches(reverse_signature(rule, config, RT, types), world))
        end
        is_complete = all(eachindex(types)) do i
            options = annotation_options(shape_of(call), typeof(call.annotated[i]), EnzymeRules.width(config))
            return any(option -> (types[i] = option; fits()), options)
        end
        is_complete &&
            only_match(rule_signature(rule, config, RT, types), world) !== nothing &&
            return config, RT, types
    end
    return nothing
end

"A refusal whose hint gives the signature of a method that would take the call, one lane at a time."
function missing_rule(@nospecialize(call::RuleCall), reason::String)
    types = String[string("::", nameof(single_kind(typeof(x))), "{", eltype(typeof(x)), "}") for x in call.annotated]
    insert!(types, 2, string("::Type{<:", nameof(single_kind(result_kind(call))), "}"))
    name, config = is_reversed(call) ? ("augmented_primal", "RevConfig") : ("forward", "FwdConfig")
    method = "`EnzymeRules.$name(::EnzymeRules.$(config)Width{1}, $(join(types, ", ")))`"
    return Refusal(
        "`$(call.annotated[1].val)` has rules, but none applies to this call$reason.",
        "Define $method$(is_reversed(call) ? " and its `reverse`" : ""). " *
            "For an argument that needs no derivative, pass `ignore_derivatives(x)`.",
    )
end

operand_name(position::Int) = position == 1 ? "the function itself" : "argument $(position - 1)"

function Adaptation(
    @nospecialize(call::RuleCall),
    @nospecialize(rule),
    (config, RT, types)::Tuple,
    written::Vector{Bool},
    always_constant::Vector{Bool},
)
    own = Any[typeof(x) for x in call.annotated]
    constants = findall(i -> types[i] <: Const && !(own[i] <: Const), eachindex(own))
    inline = findall(i -> own[i] <: Mixed && !(types[i] <: Union{Mixed, Const}), eachindex(own))
    watched = filter(i -> written[1 + i] && !always_constant[i], constants)
    drops_result = RT <: Const && result_kind(call) !== Const && !is_discarded(shape_of(call))
    rank = (drops_result, length(constants) + length(inline), !needs_primal(config), -EnzymeRules.width(config))
    lost = String[operand_name.(constants); "the floats within " .* operand_name.(inline)]
    drops_result && push!(lost, "the result")
    refusal = missing_rule(call, ", which needs a derivative for " * join(lost, ", ", " or "))
    return Adaptation(
        Adapted(rule, config, RT, types, written),
        constants,
        watched,
        inline,
        drops_result,
        rank,
        refusal,
    )
end

function find_adaptations(@nospecialize(call::RuleCall), world::UInt)
    types = Any[eltype(typeof(x)) for x in call.annotated]
    methods, always_constant = rule_methods(Tuple{types...}, is_reversed(call), world)
    isempty(methods) && return nothing
    keywords = isempty(call.keywords) ? nothing : typeof(call.keywords)
    written = written_operands(Tuple{types...}, keywords, world)
    written .&= Bool[
        !isbits(x) && !(x isa Union{Type, Module})
        for x in (call.keywords, (x.val for x in call.annotated)...)
    ]
    own, found = first_sweep_rule(call), Adaptation[]
    # A first sweep without a reverse is still used, so that the error names what is missing.
    for needs_reverse in unique((is_reversed(call), false))
        for method in methods
            rule = method.sig <: Tuple{typeof(own), Vararg{Any}} ? own : other_rule(own)
            fit = fitting_types(call, rule, method, needs_reverse, world)
            fit === nothing || push!(found, Adaptation(call, rule, fit, written, always_constant))
        end
        isempty(found) || return sort!(found; by = adaptation -> adaptation.rank)
    end
    (; hint, message) = missing_rule(call, "")
    return refuse(hint, message)
end

"""
The ways to use the function's rules, the closest first, or `nothing` if it has none for this mode. Throws if
there is no way. Each task remembers the answers for as long as no method changes.
"""
Base.@nospecializeinfer @noinline function adaptations(@nospecialize(call::RuleCall))::Union{
    Nothing,
    Vector{Adaptation},
}
    known = get!(IdDict{DataType, Pair{UInt, Any}}, own_storage(), Adaptation)::IdDict{DataType, Pair{UInt, Any}}
    world, entry = Compat.tls_world_age(), get(known, typeof(call), nothing)
    entry !== nothing && entry.first == world && return entry.second
    found = find_adaptations(call, world)
    known[typeof(call)] = Pair{UInt, Any}(world, found)
    return found
end

"Guesses whether an operand is constant: its tangents are zero, or its shadow is temporary. It only ranks methods."
function seems_constant(tape::Tape, (; value, tangents, adjoints)::Shadowed)
    isempty(adjoints) && return are_zero(value, tangents)
    return @lock tape.shared.lock any(table -> haskey(table, value), tape.shared.shadows)
end

"""
Calls `run(rule)` with the best of the adapted rules, and tests that no derivative which it drops is needed. The
function and its positional arguments are the last `positions` operands in `all`.
"""
Base.@nospecializeinfer function run_adapted(
    @nospecialize(run),
    site::BoxedSite,
    tape::Tape,
    all::Core.SimpleVector,
    positions::Int,
    options::Vector{Adaptation},
)::Core.SimpleVector
    count = length(all) ÷ (1 + site.width)
    operand(position::Int) = Shadowed(site, all, count - positions + position)
    doubts(option::Adaptation) = Base.count(i -> !seems_constant(tape, operand(i)), option.constants)
    best = length(options) == 1 ? options[1] : argmin(doubts, options)
    for position in best.constants
        assume_constant!(site, tape, best.refusal, operand(position))
    end
    for position in best.inline_constants
        assume_constant!(site, tape, best.refusal, operand(position); is_inline = true)
    end
    watched = Watched(Pair{Any, Any}[])
    for position in best.watched
        value = all[count - positions + position]
        walk(EachPart((part, _) -> watched(part)), value)
    end
    result = run(best.rule)::Core.SimpleVector
    Base.all(splat(is_unchanged), watched.parts) || refuse(site, best.refusal)
    return best.drops_result ? without_derivative(site, tape, all, result, best.refusal) : result
end

"""
The boxes of a result to which its rule gave no derivative. If the result is an operand, it gets that operand's shadows.
"""
function without_derivative(
    site::BoxedSite,
    tape::Tape,
    all::Core.SimpleVector,
    result::Core.SimpleVector,
    refusal::Refusal,
)
    y, count = result[1], length(all) ÷ (1 + site.width)
    for i in findall(active_operands(site.callee))
        has_mutable_floats(typeof(y)) || break
        y === all[i] && !has_inline_floats(typeof(y)) && return all[i:count:end]
        overlaps(y, all[i]) && refuse(site, refusal)
    end
    return assume_unused!(site, tape, refusal, result)
end
