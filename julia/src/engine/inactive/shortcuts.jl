# Serves the core's `derive/shortcuts`: compares the objects that the two sides of a shortcut give, and takes its reports.

mutable struct Agreement <: Visitor
    holds::Bool
end

scope(::Agreement) = Scope(; everything = true, lenient = true)

substitute(agreement::Agreement, @nospecialize(x), @nospecialize(y)) = (agreement.holds = false; y)

floats_agree(x::T, y::T) where {T <: Float} = abs(x - y) - 32eps(T) * abs(x) <= 0

visit(agreement::Agreement, x, y) = agreement.holds && holds_floats(typeof(x))
visit(agreement::Agreement, x::T, y::T) where {T <: Float} = agreement.holds &= floats_agree(x, y)

function visit(agreement::Agreement, x::T, y::T) where {T <: Union{Array, Memory}}
    is_plain = isconcretetype(eltype(T)) && eltype(T) <: Float
    agreement.holds &= size(x) == size(y) && (!is_plain || all(splat(floats_agree), zip(x, y)))
    return agreement.holds && !is_plain && holds_floats(T)
end

"Whether two objects have the same structure, and the same finite floats but for rounding."
Base.@nospecializeinfer function sides_agree(@nospecialize(x), @nospecialize(y))::Bool
    agreement = Agreement(true)
    walk_object(agreement, x, y)
    return agreement.holds
end

"The tip of a cone is harmless to a nested derivative, unless the forward lanes move away from it."
function check_tip(site::BoxedSite, tape::Tape, refusal::Refusal, operands::Operands)
    return are_zero(nothing, sorted_lanes(site, shadows_at(operands, 1)).tangents) || refuse(site, refusal)
end

"The only operand is a `Float64`: a witness, or a number of matches."
function report_call(site::BoxedSite, tape::Tape, report::Native.Report, operands::Operands)::Core.SimpleVector
    refusal = Refusal(report.refusal.message, report.refusal.hint)
    if report.name == "matched"
        note_match!(site, tape, refusal, operands)
    elseif report.name == "boxed"
        tape.shared.matches.boxed = Int(operands[1]::Float64)
    elseif report.name == "relies"
        rely_on_matches!(site, tape, refusal, Int(operands[1]::Float64))
    else
        check_tip(site, tape, refusal, operands)
    end
    return constant_result(site, tape, nothing)
end
