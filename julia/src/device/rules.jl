# Runs a call with a rule on a device. The method is chosen when the kernel is compiled, as the engine chooses it at run
# time, and each sweep is then a function of the call's frame. `crates/enzymers-core/src/device/rules.rs` describes that.

"""
How a call runs its `Rule`: with the configuration `C`, the return activity `RT`, and `Annotated` with the annotations of the function and
its positional arguments. `Types` has the types of the operands, and then that of the result. A rule of width one runs
once for each of the `Width` lanes.
"""
struct DeviceRule{Rule, C, RT, Annotated <: Tuple, Types <: Tuple, IsActive, Width} end

"Runs the function itself, since no operand is active."
struct PlainCall{Types <: Tuple} end

"Runs the forward rule, or the first half of the reverse rule, and stores in the frame what that has `Saved`."
struct FirstSweep{Rule <: DeviceRule, Saved} end

struct ReverseSweep{Rule <: DeviceRule, Saved} end

leaf_words(@nospecialize(T))::Int = length(value_leaves(T))

"The expression for the slot of the operand or the result at `position`. Lane 0 has the values."
function slot_code(@nospecialize(Types::DataType), position::Int, lane::Int)::Expr
    words = Int[leaf_words(T) for T in Types.parameters]
    return :(Engine.LeafSlot(frame + $(8 * (lane * sum(words) + sum(words[1:(position - 1)]))), nothing))
end

function frame_value_code(@nospecialize(Types::DataType), position::Int, lane::Int)
    T = Types.parameters[position]
    Base.isType(T) && return QuoteNode(T.parameters[1])
    return :(Engine.read_value($(slot_code(Types, position, lane)), $T))
end

function write_result_code(@nospecialize(Types::DataType), lane::Int, @nospecialize(value))::Expr
    R = last(Types.parameters)
    return :(Engine.write_value!($(slot_code(Types, fieldcount(Types), lane)), $R, $value::$R))
end

plain_call_code(@nospecialize(Types::DataType)) = Expr(
    :call,
    (frame_value_code(Types, i, 0) for i in 1:(fieldcount(Types) - 1))...
)

@generated (::PlainCall{Types})(frame::Ptr{UInt8}) where {Types} = write_result_code(Types, 0, plain_call_code(Types))

"The lanes of each run of a rule."
runs_of(@nospecialize(C), width::Int) = collect(Iterators.partition(1:width, EnzymeRules.width(C)))

"The expression for the derivative in one of a run's `lanes`, where `value` has those of all."
lane_code(@nospecialize(value), lanes::UnitRange{Int}, lane::Int) = length(lanes) == 1 ?
    value :
    :($value[$(lane - first(lanes) + 1)])

function annotated_code(@nospecialize(A), @nospecialize(Types), position::Int, is_active::Bool, lanes::UnitRange{Int})
    value = frame_value_code(Types, position, 0)
    A <: Union{Const, Active} && return :($A($value))
    shadows = Any[is_active ? frame_value_code(Types, position, lane) : :(zero_inline($value)) for lane in lanes]
    return Expr(:new, A, value, A <: Batched ? Expr(:tuple, shadows...) : shadows[1])
end

"Runs the rule and writes its results to the frame. Returns what the reverse sweep needs."
@generated function run_first(
    ::DeviceRule{Rule, C, RT, Annotated, Types, IsActive, Width},
    frame::Ptr{UInt8},
) where {Rule, C, RT, Annotated, Types, IsActive, Width}
    skipped, runs = length(IsActive) - fieldcount(Annotated), Expr(:tuple)
    code = Expr(:block, Expr(:meta, :inline), :(keywords = $(skipped == 0 ? (;) : frame_value_code(Types, 2, 0))))
    for lanes in runs_of(C, Width)
        given = (
            annotated_code(A, Types, skipped + i, IsActive[skipped + i], lanes)
            for (i, A) in enumerate(Annotated.parameters)
        )
        names, run = Symbol[gensym() for _ in given], gensym()
        append!(code.args, map((name, value) -> :($name = $value), names, given))
        push!(code.args, :(returned = $(Rule.instance)($(C()), $(names[1]), $RT, $(names[2:end]...); keywords...)))
        if C <: EnzymeRules.RevConfig
            push!(code.args, :($run = (($(names...),), returned.tape)))
            push!(runs.args, run)
        elseif EnzymeRules.needs_shadow(C)
            shadows = :(Engine.shadow_of($(C()), returned))
            append!(code.args, (write_result_code(Types, lane, lane_code(shadows, lanes, lane)) for lane in lanes))
        end
    end
    R = last(Types.parameters)
    y = needs_primal(C) ?
        :(Engine.value_of($(C()), returned)) :
        Base.issingletontype(R) ? QuoteNode(R.instance) : plain_call_code(Types)
    push!(code.args, :(y = $y), write_result_code(Types, 0, :y))
    C <: EnzymeRules.RevConfig && return Expr(:block, code.args..., :((y, keywords, $runs)))
    EnzymeRules.needs_shadow(C) ||
        append!(code.args, (write_result_code(Types, lane, :(zero_inline(y))) for lane in 1:Width))
    return Expr(:block, code.args..., nothing)
end

@generated function run_reverse(
    ::DeviceRule{Rule, C, RT, Annotated, Types, IsActive, Width},
    frame::Ptr{UInt8},
    saved::Tuple,
) where {Rule, C, RT, Annotated, Types, IsActive, Width}
    skipped, count = length(IsActive) - fieldcount(Annotated), fieldcount(Annotated)
    code = Expr(:block, Expr(:meta, :inline), :((y, keywords, runs) = saved))
    for (run, lanes) in enumerate(runs_of(C, Width))
        seeds = Any[:(Active(Engine.with_adjoints($(slot_code(Types, fieldcount(Types), lane)), y))) for lane in lanes]
        seed = !(RT <: Active) ? RT : length(seeds) == 1 ? seeds[1] : Expr(:tuple, seeds...)
        f, args... = Any[:(runs[$run][1][$i]) for i in 1:count]
        reverse = :(reverse_of($(Rule.instance))($(C()), $f, $seed, runs[$run][2], $(args...); keywords...))
        push!(code.args, :(derivatives = $reverse::NTuple{$(count - 1), Any}))
        for i in 2:count, lane in lanes
            IsActive[skipped + i] && Annotated.parameters[i] <: Active || continue
            derivative = :($(lane_code(:(derivatives[$(i - 1)]), lanes, lane))::$(Types.parameters[skipped + i]))
            push!(code.args, :(Engine.add_adjoints!($(slot_code(Types, skipped + i, lane)), $derivative)))
        end
    end
    return Expr(:block, code.args..., nothing)
end

"The expression for the slot of what is saved, which comes after the last lane."
saved_code(@nospecialize(Rule::DataType)) = slot_code(Rule.parameters[5], 1, Rule.parameters[7] + 1)

@generated function (::FirstSweep{Rule, Saved})(frame::Ptr{UInt8}) where {Rule, Saved}
    return :(Engine.write_value!($(saved_code(Rule)), $Saved, run_first($(Rule.instance), frame)))
end

@generated function (::ReverseSweep{Rule, Saved})(frame::Ptr{UInt8}) where {Rule, Saved}
    return :(run_reverse($(Rule.instance), frame, Engine.read_value($(saved_code(Rule)), $Saved)))
end

"The call as the engine would see it, on operands that are all zero bits."
function model_call(@nospecialize(Types::DataType), @nospecialize(Shape::DataType), width::Int)
    words = zeros(UInt64, (width + 1) * sum(leaf_words, Types.parameters))
    entry = Engine.FirstEntry{Types, Engine.RuleCallee{Shape, Engine.NoLevels, Shape.parameters[3]}}()
    start = Engine.LeafSlot(Ptr{UInt8}(pointer(words)), Ptr{Any}(0))
    (; annotated, keywords) = GC.@preserve words Engine.RuleCall(entry, Engine.Frame{Types}(start))
    # The host may infer another result, for a function that only a device can run.
    return Engine.RuleCall{Shape, last(Types.parameters), typeof(annotated), typeof(keywords)}(annotated, keywords)
end

"The rule's function, configuration, return activity and annotations that fit the call best."
function fitting_rule(@nospecialize(call::Engine.RuleCall))
    rule = Engine.exact_rule(call)
    rule === nothing ||
        return typeof(rule), typeof(Engine.rule_config(call)), Engine.rule_return_activity(call), typeof(call.annotated)
    best = first(Engine.adaptations(call))
    Engine.drops_nothing(best) || refuse(best.refusal.hint, best.refusal.message)
    return typeof(best.rule.rule), typeof(best.rule).parameters[1:3]...
end

"The `DeviceRule` type for a call in a derivative of this `plan`. `active` and `overwritten` have a flag for each operand."
function device_rule(plan::DevicePlan, @nospecialize(Types::DataType), active::Vector{Bool}, overwritten::Vector{Bool})
    is_forward, config = plan.sweep === :forward, Config{plan.width, strong_zero(plan.mode), false, (), false, false}
    IsActive = Tuple(active[i] && holds_floats(Types.parameters[i]) for i in eachindex(active))
    Shape = Engine.RuleShape{
        is_forward ? :forward : :split,
        config,
        IsActive,
        is_forward ? () : Tuple(overwritten),
        :all,
        nothing,
    }
    call = model_call(Types, Shape, plan.width)
    Rule, C, RT, Annotated = fitting_rule(call)
    fail(hint::String, what::String) = refuse(
        hint,
        "On a device the rule for `",
        call.annotated[1].val,
        "` cannot ",
        what,
        ".",
    )

    skipped = length(active) - fieldcount(Annotated)
    skipped > 0 && IsActive[2] && fail("Pass it as a positional argument.", "take an active keyword")
    Annotated.parameters[1] <: Active && fail("Pass what it holds as arguments.", "give the function a derivative")
    is_repeated = EnzymeRules.width(C) < plan.width || !needs_primal(C) && !Base.issingletontype(last(Types.parameters))
    for (i, A) in enumerate(Annotated.parameters)
        any(is_pointer, value_leaves(eltype(A))) || continue
        A <: Mixed && fail("Pass the floats and the arrays separately.", "take a struct with both floats and arrays")
        A <: Const ||
            IsActive[skipped + i] ||
            fail("Define a method that takes it as `Const`.", "take a constant array")
        is_repeated && fail("Define a method for this width that returns the value.", "run more than once on arrays")
    end
    return DeviceRule{Rule, C, RT, Annotated, Types, IsActive, plan.width}, is_repeated
end
