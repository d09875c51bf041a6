# Speculative devirtualisation of arithmetic on values whose types are not inferred. `frontend/guesses.jl` chooses the
# calls.

"Calls `f(args...)` directly if the arguments have the types in `Types`, and otherwise by run-time dispatch."
struct Guess{Types <: Tuple} end

const MOST_GUESSED_ARGUMENTS = 4

# With `args...` Julia would put the arguments in a tuple, whose type it knows only at run time.
for count in 1:MOST_GUESSED_ARGUMENTS
    args, types = [Symbol(:x, i) for i in 1:count], [Symbol(:T, i) for i in 1:count]
    is_right = Expr(:&&, (:($x isa $T) for (x, T) in zip(args, types))..., true)
    @eval @noinline function (::Guess{Tuple{$(types...)}})(f::F, $(args...)) where {F, $(types...)}
        return $is_right ? f($(args...)) : Base.inferencebarrier(f)($(args...))
    end
end

"Compares its argument with the integer `K`. A kink at that value, as of `abs` at zero, follows only a comparison with a constant."
struct Threshold{F, K} end

@inline (::Threshold{F, K})(x) where {F, K} = F.instance(x, K)

"`getfield(step, i)`, which is inline code if `step` is what `iterate` gives for a range of `Int`s."
@noinline step_part(step, i::Int) = step isa Tuple{Int, Int} ? step[i] : getfield(step, i)
