# The function that is handed to the core. It takes and returns nothing but structs, so that the
# core has one calling convention to translate, whatever the user's function looks like.

struct Cell{T}
    value::T
end

"Holds a value by its box, which passing it on by itself may replace."
struct Box
    value::Any
    Box(@nospecialize(value)) = new(value)
end

"The padding makes Julia return even an empty result through memory."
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

struct Root{R, IsGuarded} end

@generated function (::Root{R, IsGuarded})(cells::Vararg{Cell, N}) where {R, IsGuarded, N}
    values = Any[:(getfield(getfield(cells, $i), 1)) for i in 1:N]
    call = IsGuarded ? Any[call_catching; values] : Any[argument_code(cells[i].parameters[1], values[i]) for i in 1:N]
    # The core inlines the call itself, once it has given the arguments' memory its types.
    return Expr(:new, Outcome{R}, :((@noinline $(Expr(:call, call...)))::R), (0, 0))
end

"The inferred type of `primals[1](primals[2:end]...)`."
result_type(primals::Tuple) = inferred_return_type(call_first, Tuple{typeof(primals)})

# A generator is compiled for arguments of any type, so a loop in it would compile its callees in each new process.
function call_first_code(primals::DataType)
    values = Any[argument_code(T, :(getfield(primals, $i))) for (i, T) in enumerate(primals.parameters)]
    return Expr(:call, values...)
end

@generated call_first(primals::Tuple) = call_first_code(primals)

"""
What to generate. `Mode` is `:forward`, `:error`, `:reverse`, `:split` or `:split_forward`, and
`C` a `Config`. The result is stored as an `R`, and has a derivative if `Want`. `Caller` is `:user`,
`:derivative`, `:task` for a derivative that may be reversed beside others, or `:rule` for that of a
rule. Where a derivative starts inside another, it is a tuple that flags the inner one's constants.
If `IsGuarded`, the derivative returns what the function throws as a `Thrown`.
"""
struct Job{Mode, C <: Config, R, Want, Caller, IsGuarded} end
