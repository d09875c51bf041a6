# Functions that do little when Julia runs them, and mean something to the front end or the core.

"""
    overlay(f, args...)

A method is differentiated in place of the calls `f(args...)` that it applies to. It must have
the same effects, and return a value of a type that `f` could return.
"""
function overlay end

"""
    early_overlay(f, args...)

An overlay that is applied before inference, and so may return a value of another type than `f` does. It is for a
function by which a package asks whether it is being differentiated. All callers of `f` are inferred again.
"""
function early_overlay end

"What takes the place of `overlay` for a function of this type, where `caller` calls it."
overlay_within(caller::Method, @nospecialize(F::Type)) = overlay

"Calls `f(args...)` and ignores the overlay of that one call."
@noinline original(f::F, args::Vararg{Any, N}) where {F, N} = f(args...)

"Calls `f(args...)`, which has no derivative."
@noinline call_inactive(f::F, args::Vararg{Any, N}) where {F, N} = f(args...)

"Calls `f(args...)`, which is compiled only if the call is reached."
@noinline call_rarely(@nospecialize(f), @nospecialize(args...)) = Base.inferencebarrier(f)(args...)

"Holds `f` in its type. Julia would not specialise on a function among the other arguments, and would dispatch on it."
struct WithoutWrites{F}
    f::F
end

@noinline Base.@assume_effects :effect_free (call::WithoutWrites)(args::Vararg{Any, N}) where {N} = call.f(args...)

"""
`call_inactive` for a call that changes nothing, where Julia cannot infer that, as for a `ccall`. Otherwise all that
was read before the call would have to be taped.
"""
@inline call_reading(f::F, args::Vararg{Any, N}) where {F, N} = call_inactive(WithoutWrites{F}(f), args...)

"`call_inactive` for a user's function, which may change objects with shadows as if the user had declared it inactive."
@noinline call_declared_inactive(f::F, args::Vararg{Any, N}) where {F, N} = f(args...)

"The number of nested derivatives that are being taken of the caller, which must be a function with floats."
@noinline derivative_order() = Base.compilerbarrier(:const, 0)::Int

"""
Calls `f(args...)`, which has no derivative. If constants or tasks may hold active data, the derivative
hands the call to the engine's `observe`.
"""
@noinline call_observed(f::F, args::Vararg{Any, N}) where {F, N} = f(args...)

observed(f::F, args::Vararg{Any, N}) where {F, N} = Base.inferencebarrier(call_observed)(f, args...)

"""
Calls `f(args...)`, which has no derivative. If an operand has a shadow, or constants have them, the
derivative hands the call to `watched_call`, in `engine/inactive/watched.jl`.
"""
@noinline call_watched(f::F, args::Vararg{Any, N}) where {F, N} = f(args...)

"""
A call of `Watch{Globals}()(globals..., f, args...)` calls `f(args...)`, which may change its arguments and those
`Globals` constants. Unless `IsComplete`, it may reach further constants. If `IsDeclared`, the user has said that the
floats which it writes are constants. `Effects` is its `Reach` if it may also act outside those objects, and else `nothing`.
"""
struct Watch{Globals, IsComplete, IsDeclared, Effects} end

function (::Watch{Globals, C, D, Effects})(all::Vararg{Any, N}) where {Globals, C, D, Effects, N}
    run() = all[Globals + 1](all[(Globals + 2):end]...)
    journal = Effects === nothing ? nothing : current_journal()
    return journal === nothing ? run() : call_rarely(run_once, journal, Core.svec(all...), Effects, run)
end

"Differentiated code that calls this by run-time dispatch throws an error with its source line."
struct Refusal
    message::String
    hint::String
end

"""
`Solving()(solve, args...)` gives the result of `solve(args...)` and `false`. A watched call of it gives `true` for an array
that is then to be overwritten with the root.
"""
struct Solving end

(::Solving)(solve::S, args::Vararg{Any, N}) where {S, N} = (solve(args...), Base.compilerbarrier(:const, false)::Bool)

"`call_declared_inactive` for a solver. The floats that it writes are not constants, but have no known derivative."
@inline call_solver(solve::S, args::Vararg{Any, N}) where {S, N} = call_declared_inactive(Solving(), solve, args...)

"Does nothing. A derivative throws the `refusal` if the floats in `x` depend on its active arguments."
require_constant(::Refusal, @nospecialize(x)) = nothing

@inline function check_constant(refusal::Refusal, x)
    holds_floats(typeof(x)) && Base.inferencebarrier(call_watched)(require_constant, refusal, x)
    return nothing
end

"Does nothing. It tells a derivative that these `paths` of `result`, which may alias `arguments`, will be written."
will_write(@nospecialize(paths::Tuple), @nospecialize(result), @nospecialize(arguments...)) = nothing

"Calls `f(args...)`, which has a rule. `Effects` has the fields of the core's `RuleEffects`."
struct RuleMarker{Effects} <: Function end

@noinline (::RuleMarker)(f::F, args::Vararg{Any, N}) where {F, N} = f(args...)

"""
An overlay of `CFunction{:name}()` replaces each `ccall` of that name. It gets the arguments as C does, so a `Ref` is a
pointer, and it must return `nothing`, as the C function does.
"""
struct CFunction{Name} end

"Calls that overlay, and keeps alive the `roots` that its pointers point into."
call_rooted(roots::Tuple, f::CFunction, args::Vararg{Any, N}) where {N} = GC.@preserve roots overlay(f, args...)

"Stands for `@cfunction`, whose code holds addresses."
@generated function c_function(::Val{f}, ::Type{R}, ::Type{Arguments}) where {f, R, Arguments}
    types = Arguments.parameters
    return Expr(:cfunction, Ptr{Cvoid}, QuoteNode(f), R, types, QuoteNode(:ccall))
end

"Stands for a read of a global variable that may hold floats."
@noinline read_global(scope::Module, name::Symbol) = (notice(scope, name); getglobal(scope, name))

"Stands for an assignment to a global variable that may hold floats."
@noinline function write_global!(scope::Module, name::Symbol, @nospecialize(value))
    notice(scope, name)
    return setglobal!(scope, name, value)
end

"Stands for `swapglobal!` and its relatives, which then stay calls of Julia's runtime."
@noinline function update_global!(operation::F, scope::Module, name::Symbol, args::Vararg{Any, N}) where {F, N}
    notice(scope, name)
    return operation(scope, name, args...)
end

"`value`, without a derivative."
@noinline cut(value::Float) = value

"`value`, with the derivative of `surrogate`."
@noinline Base.@constprop :none graft(value::T, surrogate::T) where {T <: Float} = value

"A zero without a slope. It stands for a function that is finite at an infinite `value`, which may come from a pole."
@noinline absorb(value::Float) = Base.compilerbarrier(:const, zero(value))::typeof(value)

"`value`, which stands for a pole if it is infinite."
@noinline Base.@constprop :none pole(value::Float) = value

"Whether `value` may have a derivative on the path that has run. `derive/dependence.rs` in the core answers this."
@noinline has_derivative(value::Float) = Base.compilerbarrier(:const, false)::Bool

"Whether the program counts the first of equal elements as the largest, in the array of which this is an element."
@noinline ranks_first_higher(element::Float) = Base.compilerbarrier(:const, false)::Bool

"`graft` for a real or a complex number."
graft_parts(value::T, surrogate::T) where {T <: Float} = graft(value, surrogate)

function graft_parts(value::T, surrogate::T) where {T <: Complex}
    return T(graft(real(value), real(surrogate)), graft(imag(value), imag(surrogate)))
end

"""
    ignore_derivatives(x)

Returns `x`. Differentiated code treats the result as a constant, at every level of nesting.

```julia
gradient(Reverse, x -> x * ignore_derivatives(x), 3.0)  # -> (3.0,)
```
"""
@inline ignore_derivatives(x) = isbits(x) ? mark_inactive(x) : x

"Holds a value whose temporary shadow is shared with none of its aliases."
mutable struct Detached{T}
    const value::T
end

function overlay(::typeof(ignore_derivatives), x)
    has_mutable_floats(typeof(x)) && return call_inactive(Detached, x).value
    return isbits(x) ? cut_bits(x) : call_inactive(identity, x)
end

"Stands for a field of a type that is declared with `EnzymeRules.inactive_type`."
constant_field(x) = overlay(ignore_derivatives, x)

"""
The functions and the types of another package whose rules are written as those of `EnzymeRules`:
`Tuple{Annotation, Const, typeof.((forward, augmented_primal, inactive, inactive_noinl, inactive_type))...}`.
"""
struct RuleFamily{Parts} end

"A method for a [`RuleFamily`](@ref) adds its tables, which come after those of this package."
function rule_family end

function cut_expression(@nospecialize(T), @nospecialize(value))
    T <: Float && return Expr(:call, cut, value)
    (isprimitivetype(T) || !holds_floats(T)) && return value
    rebuilt = Expr(:new, T)
    for i in 1:fieldcount(T)
        push!(rebuilt.args, cut_expression(fieldtype(T, i), Expr(:call, getfield, value, i)))
    end
    return rebuilt
end

@generated cut_bits(x) = cut_expression(x, :x)

"False, with a mark by which a derivative on a device makes it true."
const WITHIN_AUTODIFF = """
declare i8 @llvm.expect.i8(i8, i8)
define i8 @within_autodiff() alwaysinline {
    %answer = call i8 @llvm.expect.i8(i8 0, i8 0), !enzymers.within_autodiff !0
    ret i8 %answer
}
!0 = !{}"""

"""
    within_autodiff()

`true` in code that is being differentiated, and `false` elsewhere.
"""
function within_autodiff()
    # Inference cannot see through `llvmcall`, so it folds neither this call nor its callers.
    return Base.llvmcall((WITHIN_AUTODIFF, "within_autodiff"), Bool, Tuple{})
end

overlay(::typeof(within_autodiff)) = true
