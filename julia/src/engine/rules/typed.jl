# Typed calls: the entry to a rule where the front end knows the types of the operands and of the result.
#
# The operands and their shadows come as leaves in a `Frame`, and the result goes back the same way. What the reverse
# sweep needs is pushed on the tape as leaves too, so nothing is allocated. Choosing the method, annotating the arguments
# and checking what the rule returns are shared with boxed calls.
#
# Whatever has to look at shadows as objects is rare, and is left to the boxed call of `run.jl`: a rule that drops a
# derivative, a function without rules for this mode, one that may write and then throw, and the marks of `inactive/unknown_derivatives.jl`.

"One sweep of a typed call. Generated code reads the first two fields, and runs `entry(site, tape)` by its `instance`."
mutable struct TypedSite
    const entry::Any
    const instance::Core.MethodInstance
    const boxed::BoxedSite
    # The last answer of `adapted_rule`, and the world age that it is for.
    @atomic adapted::Union{Nothing, Base.RefValue{Pair{UInt, Any}}}
end

"Runs the function itself, since no operand is active."
struct PlainEntry{Types <: Tuple} end

"Runs the forward rule, or the first half of the reverse rule."
struct FirstEntry{Types <: Tuple, Callee <: RuleCallee} end

struct ReverseEntry{Types <: Tuple, Callee <: RuleCallee} end

function TypedSite(boxed::BoxedSite, Types::DataType, in_reverse::Bool)
    Callee = typeof(boxed.callee)
    Entry::DataType = boxed.has_rule ? (in_reverse ? ReverseEntry : FirstEntry){Types, Callee} : PlainEntry{Types}
    instance = Compat.instance_for(Tuple{Entry, TypedSite, Tape})
    note_function!(boxed, Types)
    Compat.generating_output() && Compat.save_code_of(instance)
    return TypedSite(Entry.instance, instance, boxed, nothing)
end

@generated function (::PlainEntry{Types})(::TypedSite, tape::Tape) where {Types}
    return quote
        frame = Frame{Types}(tape)
        return write_result!(frame, 0, $(Expr(:call, operands_code(Types, 0, ())...)))
    end
end

"Code that reads the operands of `frame`, and then their shadows for each lane."
function lanes_code(Types::DataType, Callee::DataType)
    code, (Shape, _, is_active) = Any[], Callee.parameters
    for lane in 0:(Shape.parameters[2].parameters[1]::Int)
        append!(code, operands_code(Types, lane, is_active))
    end
    return code
end

@inline @generated function RuleCall(::FirstEntry{Types, Callee}, frame::Frame) where {Types, Callee}
    return Expr(:call, RuleCall, Callee.parameters[1].instance, lanes_code(Types, Callee)...)
end

function (entry::FirstEntry{Types})(site::TypedSite, tape::Tape) where {Types}
    tape.in_task && (tape.shared.has_rules_in_tasks = true)
    any_may_reach_deferred(Types) && tape.shared.deferred.is_used && complete_shadows!(tape)
    call = RuleCall(entry, Frame{Types}(tape))
    rule = exact_rule(call)
    rule === nothing && (rule = adapted_rule(site, tape, call))
    needs_boxes = rule === nothing || has_active_keywords(call) || !is_reversed(call) && may_lose_marks(tape, call)
    needs_boxes |= has_mutable_floats(Types) && !isempty(site.boxed.watched)
    needs_boxes |= is_reversed(call) && may_absorb(tape, call.annotated)
    needs_boxes ?
        Base.inferencebarrier(call_on_boxes)(entry, site.boxed, tape) :
        run_typed(entry, site.boxed, tape, rule)
    return nothing
end

"The `Adapted` rule for a call, if it drops no derivative and so needs no tests. Otherwise `nothing`."
@inline function adapted_rule(site::TypedSite, tape::Tape, call::RuleCall)
    known = @atomic :acquire site.adapted
    known !== nothing && known[].first == Compat.tls_world_age() && return known[].second
    tape.running_rule = site.boxed
    rule = find_adapted_rule(site, call)
    tape.running_rule = nothing
    return rule
end

Base.@nospecializeinfer @noinline function find_adapted_rule(site::TypedSite, @nospecialize(call::RuleCall))
    options = adaptations(call)
    rule = options !== nothing && drops_nothing(options[1]) ? options[1].rule : nothing
    # A world age means nothing to the process that loads a package image.
    Compat.generating_output() || @atomic :release site.adapted = Ref(Pair{UInt, Any}(Compat.tls_world_age(), rule))
    return rule
end

"What the reverse sweep needs of a typed call whose `augmented_primal` has run. `rule` is its `reverse`."
struct TypedPullback{Rule, Call <: RuleCall, Returned}
    rule::Rule
    call::Call
    returned::Returned
end

@inline function run_typed(entry::FirstEntry{Types}, site::BoxedSite, tape::Tape, rule::R) where {Types, R}
    tape.running_rule = site
    saved = typed_first_sweep(entry, site, tape, rule)
    tape.running_rule = nothing
    saved === nothing || save_for_reverse!(site, tape, saved)
    return nothing
end

@inline function save_for_reverse!(site::BoxedSite, tape::Tape, saved)
    site.is_measured && Base.inferencebarrier(count_saved!)(site, saved)
    return push_value!(tape, saved)
end

"Runs the rule and writes the result to the frame. Gives a `TypedPullback`, or `nothing` in forward mode."
@inline function typed_first_sweep(entry::FirstEntry{Types}, site::BoxedSite, tape::Tape, rule::R) where {Types, R}
    frame = Frame{Types}(tape)
    call = RuleCall(entry, frame)
    middle = (wrap_type(rule_return_activity(call)),)
    returned = apply_rule(rule, rule_config(call), middle, call.keywords, call.annotated...)
    y, shadows = (is_reversed(call) ? augmented_parts : forward_parts)(site, tape, call, returned)
    # The core watches the floats that it gets as values.
    searches_outputs(call) && watch_rule_poles(site, tape, call, isbits(y) ? nothing : y, shadows)
    wants_result(call) && write_result!(frame, 0, y)
    for lane in 1:(wants_result(call) ? batch_size(call) : 0)
        shadow = if shadows === nothing
            isbits(y) ? zero_inline(y) : temporary_shadow(tape, y, lane)
        else
            is_reversed(call) ? shadows[lane].value : shadows[lane]
        end
        write_result!(frame, lane, shadow)
    end
    return is_reversed(call) ? TypedPullback(reverse_of(rule), call, returned) : nothing
end

"Never run. Its inferred result is what the tape usually has for a reverse sweep."
function usual_pullback(entry::FirstEntry{Types}, site::BoxedSite, tape::Tape) where {Types}
    rule = exact_rule(RuleCall(entry, Frame{Types}(tape)))
    return rule === nothing ? nothing : typed_first_sweep(entry, site, tape, rule)
end

function (entry::ReverseEntry{Types, Callee})(site::TypedSite, tape::Tape) where {Types, Callee}
    Usual = inferred_return_type(usual_pullback, Tuple{FirstEntry{Types, Callee}, BoxedSite, Tape})
    if isconcretetype(Usual) && address(last_pushed(tape)) == address(Pushed{Usual}())
        reverse_pushed(entry, site.boxed, tape, Pushed{Usual}())
    else
        Base.inferencebarrier(reverse_pushed)(entry, site.boxed, tape, last_pushed(tape))
    end
    return nothing
end

@inline function reverse_pushed(::ReverseEntry{Types}, site::BoxedSite, tape::Tape, pushed::Pushed) where {Types}
    return reverse_typed(site, tape, Frame{Types}(tape), pop_value!(tape, pushed))
end

# The first sweep has thrown, and the program has caught that.
reverse_typed(::BoxedSite, ::Tape, ::Frame, ::Nothing) = nothing

@inline function reverse_typed(site::BoxedSite, tape::Tape, frame::Frame{Types}, saved::TypedPullback) where {Types}
    (; rule, call, returned) = saved
    may_lose_marks(tape, call) && return Base.inferencebarrier(reverse_with_marks)(site, tape, frame, saved)
    tape.running_rule = site
    seed = checked_seed(lane -> with_adjoints(result_slot(frame, lane), returned.primal), rule, call, returned)
    middle = (wrap_type(seed), returned.tape)
    derivatives = keeping_boxes(
        () -> @inline(apply_rule(rule, rule_config(call), middle, call.keywords, call.annotated...)),
        (call,),
    )
    skipped = fieldcount(Types) - 1 - length(call.annotated)
    deliver_derivatives!(site, rule, call, derivatives) do position, lane, derivative
        return add_adjoints!(slot_at(frame, skipped + position, lane), derivative)
    end
    tape.running_rule = nothing
    return nothing
end

# A `try` block in each call would cost more than most rules. So a call only notes its site in `tape.running_rule`, and
# the handlers that its exception reaches anyway look there.

"The program has caught an exception. If that came from a typed call, the reverse sweep must find an entry for it."
function abandon_typed_call!(tape::Tape)
    site, tape.running_rule = tape.running_rule, nothing
    site !== nothing && (site::BoxedSite).mode === :split && push_value!(tape, nothing)
    return nothing
end

"Adds the frames of the typed call that `failure` came from, if it did."
Base.@nospecializeinfer @noinline function with_typed_caller(tape::Tape, @nospecialize(failure))
    site, tape.running_rule = tape.running_rule, nothing
    return site === nothing ? failure : with_caller(site::BoxedSite, failure)
end

"The boxes of a typed call that was made as a boxed call. There is no `result` if it has thrown."
struct SavedBoxes
    operands::Core.SimpleVector
    result::Union{Nothing, Core.SimpleVector}
end

"A box of `x` to which adjoints may be added."
own_box(@nospecialize(x)) = has_inline_floats(typeof(x)) ? shallow_copy(x) : x

@generated function boxed_operands(::FirstEntry{Types, Callee}, frame::Frame) where {Types, Callee}
    return Expr(:call, Core.svec, Any[:(own_box($code)) for code in lanes_code(Types, Callee)]...)
end

function call_on_boxes(entry::FirstEntry{Types}, site::BoxedSite, tape::Tape) where {Types}
    frame = Frame{Types}(tape)
    all, result = boxed_operands(entry, frame), nothing
    try
        result = site(tape, all)::Core.SimpleVector
    finally
        site.mode === :split && push_value!(tape, SavedBoxes(all, result))
    end
    for lane in 0:(is_discarded(site.callee) ? -1 : site.width)
        write_result!(frame, lane, result[1 + lane])
    end
    return nothing
end

function reverse_typed(site::BoxedSite, tape::Tape, frame::Frame, boxes::SavedBoxes)
    return reverse_on_boxes(() -> reverse_boxed_call(tape), site, frame, boxes)
end

"Moves the seeds from `frame` to the boxes, runs `reverse()`, and adds the operands' adjoints to `frame`."
function reverse_on_boxes(reverse::F, site::BoxedSite, frame::Frame{Types}, boxes::SavedBoxes) where {F, Types}
    (; operands, result), count = boxes, fieldcount(Types) - 1
    for lane in 1:(result === nothing || is_discarded(site.callee) ? 0 : site.width)
        y = result[1]::fieldtype(Types, count + 1)
        has_inline_floats(typeof(y)) && add_to_box!(result, 1 + lane, with_adjoints(result_slot(frame, lane), y))
    end
    reverse()
    for lane in 1:(site.width), i in findall(active_operands(site.callee))
        box = operands[lane * count + i]
        has_inline_floats(typeof(box)) && add_adjoints!(slot_at(frame, i, lane), box)
    end
    return nothing
end

"Makes a `RulePullback` of `saved` and runs that, since it keeps marks."
function reverse_with_marks(site::BoxedSite, tape::Tape, frame::Frame{Types}, saved::TypedPullback) where {Types}
    (; rule, call, returned), boxes = saved, Any[]
    skipped, y = fieldcount(Types) - 1 - length(call.annotated), returned.primal
    for lane in 0:(site.width)
        append!(boxes, fill(nothing, skipped))
        for x in call.annotated
            shadow = lane == 0 || x isa Union{Const, Active} ? x.val : shadow_for(Duplicated, x, lane)
            push!(boxes, lane == 0 ? x.val : own_box(has_inline_floats(typeof(shadow)) ? zero_inline(shadow) : shadow))
        end
    end
    shadows = site.width == 1 ? (returned.shadow,) : returned.shadow
    result = needs_shadow(rule_config(call)) ? Core.svec(y, shadows...) : zeroed_result(tape, call, y)
    all = Core.svec(boxes...)
    pullback = RulePullback(site.callee, site, rule, (AugmentedCall(call, returned, all, result),), all, result)
    return reverse_on_boxes(() -> pullback(tape), site, frame, SavedBoxes(all, result))
end
