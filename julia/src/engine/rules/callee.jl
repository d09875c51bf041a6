# What is known of a call with a rule when its caller is compiled. It is all held in type parameters, so that after one
# dispatch on the operands the rest of the call is compiled for that rule.

"The outer levels of a nested derivative around a call, and whether the program catches what the call throws."
struct Nesting{Mode, C <: Config, IsGuarded} end

const NoLevels = Nesting{:forward, Config{0, false, false, (), false, false}, false}

"""
A call as its rule sees it. `IsActive` has a flag for each operand. In reverse mode `Overwritten` has one too, which
says that the operand may be overwritten before the reverse sweep. `Use` says what the caller needs of the result:
`:all`, only its `:derivative`, or `:nothing`. `Written` is `nothing`, unless the call's outputs must be searched for
the infinity of a pole. It then flags the operands that are among them.
"""
struct RuleShape{Mode, C <: Config, IsActive, Overwritten, Use, Written} end

result_use(::RuleShape{M, C, A, O, Use}) where {M, C, A, O, Use} = Use
is_discarded(shape::RuleShape) = result_use(shape) === :nothing

"""
The callee of a `BoxedSite` that has a rule. In a nested derivative the call gets the rule of the innermost level, which
`Shape` describes, and the `Outer` levels differentiate that rule's body. `IsActive` flags the operands that have
shadows at any level.
"""
struct RuleCallee{Shape <: RuleShape, Outer <: Nesting, IsActive} end

"""
In a nested derivative `operands.active` has a second set of flags, for the innermost level. `drops_result` says that the
derivative does not return the function's result.
"""
function RuleCallee(
    @nospecialize(config::Config),
    mode::Symbol,
    is_guarded::Bool,
    operands::Native.RuleOperands,
    drops_result::Bool,
)
    (; active, overwritten) = operands
    use = operands.is_discarded ? :nothing : operands.is_only_returned && drops_result ? :derivative : :all
    is_nested(config) && (use = :all)
    count, Outer = length(overwritten), NoLevels
    if is_nested(config)
        levels, strong = levels_of(config, mode === :split), strong_zero(config)
        innermost = pop!(levels)
        Outer = typeof(Nesting(levels, strong, check_nan(config), is_guarded))
        config, mode = Config(Level[innermost], strong, false), innermost.is_reverse ? :split : :forward
    end
    flags = mode === :split ? Tuple(overwritten) : ()
    written = operands.may_lose_pole ? Tuple(operands.written) : nothing
    Shape = RuleShape{mode, typeof(config), Tuple(last(active, count)), flags, use, written}
    return (RuleCallee{Shape, Outer, Tuple(first(active, count))}::DataType).instance
end

is_discarded(::RuleCallee{Shape}) where {Shape} = is_discarded(Shape())
active_operands(::RuleCallee{Shape, Outer, IsActive}) where {Shape, Outer, IsActive} = Bool[IsActive...]

"The callee for a reverse sweep, where the program catches nothing."
unguarded(
    ::RuleCallee{Shape, Nesting{Mode, C, IsGuarded}, IsActive},
) where {Shape, Mode, C, IsGuarded, IsActive} = RuleCallee{Shape, Nesting{Mode, C, false}, IsActive}()
