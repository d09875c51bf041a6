# The root: the wrapper around the user's function that is handed to the core. It takes and returns nothing but structs,
# so that the core has one calling convention to translate, whatever the user's function looks like.

"Wraps one argument of the root."
struct Cell{T}
    value::T
end

"Wraps the root's result. The padding makes Julia return even an empty result through memory."
struct Outcome{R}
    value::R
    padding::NTuple{2, Int}
    @inline Outcome{R}(value) where {R} = new{R}(value, (0, 0))
    Outcome(box::Box) = new{Any}(box.value, (0, 0))
end

"What a guarded derivative returns if its function has thrown, so that the part which ran can be reversed."
struct Thrown
    exception::Any
end

function call_catching(call::Vararg{Any, N}) where {N}
    try
        return call_first(call)
    catch exception
        return Thrown(exception)
    end
end

"Code for a call as it is differentiated, from the code of its function and arguments. Inference folds the test."
function entry_call(call::Vector{Any})::Expr
    is_overlaid = Expr(:call, meets_early_overlay, call...)
    return Expr(:if, is_overlaid, Expr(:call, with_early_overlays, call...), Expr(:call, call...))
end

"Calls its first `Cell` on the others and returns an `Outcome{R}`. If `IsGuarded`, an exception becomes a `Thrown`."
struct Root{R, IsGuarded} end

@generated function (::Root{R, IsGuarded})(cells::Vararg{Cell, N}) where {R, IsGuarded, N}
    values = Any[:(getfield(getfield(cells, $i), 1)) for i in 1:N]
    call = IsGuarded ? Any[call_catching; values] : Any[argument_code(cells[i].parameters[1], values[i]) for i in 1:N]
    # The core inlines the call itself, once it has given the arguments' memory its types.
    return Expr(:new, Outcome{R}, :((@noinline $(entry_call(call)))::R), (0, 0))
end

"The inferred type of `primals[1](primals[2:end]...)`."
result_type(primals::Tuple) = inferred_return_type(call_first, Tuple{typeof(primals)})

# Outside the generator, which is compiled for arguments of any type: a loop there would have its callees compiled in
# each new process.
function call_first_code(primals::DataType)
    values = Any[argument_code(T, :(getfield(primals, $i))) for (i, T) in enumerate(primals.parameters)]
    return entry_call(values)
end

@generated call_first(primals::Tuple) = call_first_code(primals)

"""
Says in its type which derivative `run_sweeps` generates.

- `Mode` is `:forward`, `:error`, `:reverse`, `:split` (split reverse mode) or `:split_forward`. `:gradient` is
  `:reverse` without the function's result, so that LLVM can delete the code which only that needs.
- The result is stored as an `R`, and has a derivative if `Want`.
- `Caller` is `:user`, `:derivative` for a boxed call, `:task` for a boxed call that may be reversed in parallel with
  others, or `:rule` for the derivative of a rule. Where a derivative starts inside another, it is a tuple that flags
  the arguments which are constant for the inner one.
- If `IsGuarded`, the derivative returns what the function throws as a `Thrown`.
"""
struct Job{Mode, C <: Config, R, Want, Caller, IsGuarded} end
