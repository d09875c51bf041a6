# Functions of Julia's own library that have no derivative. An entry holds only for that library's methods, and only for
# arguments that cannot make them call other code. `frontend/inactive.jl` checks this at each call.

EnzymeRules.inactive(::typeof(call_inactive), args...) = nothing
EnzymeRules.inactive(::typeof(call_declared_inactive), args...) = nothing

# These read the bits of a float, and give integers or text.
EnzymeRules.inactive(::typeof(hash), ::Float, ::UInt) = nothing
EnzymeRules.inactive(::typeof(write), ::IO, ::Union{Float, Array{<:Float}}) = nothing
for f in (exponent, bitstring, Compat.decompose, Compat._exponent_finite_nonzero)
    @eval EnzymeRules.inactive(::typeof($f), ::Float) = nothing
end

# These keep their state in opaque objects.
EnzymeRules.inactive(::Type{Timer}, ::Real) = nothing
EnzymeRules.inactive(::Type{String}, ::LazyString) = nothing
EnzymeRules.inactive(::typeof(close), ::Timer) = nothing
for f in (Compat.mt_pop!, Compat.gen_rand, Compat.get_task_tls)
    @eval EnzymeRules.inactive(::typeof($f), _) = nothing
end

function_types(functions...) = Union{map(typeof, functions)...}

"These write to a stream, which may let other tasks run."
const Output = function_types(
    print,
    println,
    printstyled,
    show,
    display,
    showerror,
    flush,
    write,
    unsafe_write,
    Base.depwarn,
    Base.CoreLogging.handle_message,
    Compat.handle_message_nothrow,
    Compat.logging_error,
)

"These call `show` or a logger's methods, and give text or a flag."
const Formatting = function_types(
    string,
    repr,
    summary,
    Compat.print_to_string,
    Compat._assert_tostring,
    Base.CoreLogging.shouldlog,
    Compat._invoked_shouldlog,
    Base.CoreLogging.min_enabled_level,
)

const Ranking = function_types(sortperm, sortperm!, partialsortperm, partialsortperm!)

"These give integers, and call the methods of their arguments' types to do so."
const Query = Union{Ranking, typeof(hash)}

"These call no method that depends on their arguments' types."
const SelfContained = function_types(
    Compat.writeshortest,
    Compat.writefixed,
    Compat.writeexp,
    objectid,
    time,
    time_ns,
    GC.gc,
    backtrace,
    catch_backtrace,
    typejoin,
    Base.promote_typejoin,
    Compat.fixup_stdlib_path,
)

"The parser and reflection, which call no such method either, and are too large to differentiate."
const Reflection = function_types(
    Meta.parse,
    Meta.parseall,
    Meta.parseatom,
    methods,
    which,
    hasmethod,
    functionloc,
    names,
    stacktrace,
    Base.return_types,
    Base.code_lowered,
    Base.code_typed,
)

const LibraryFunction = Union{Output, Formatting, Query, SelfContained, Reflection}

# A clock is not inlined, so that the replay of a checkpointed loop can be given the recorded time.
EnzymeRules.inactive(::Union{Ranking, Reflection, typeof(time), typeof(time_ns)}, args...) = nothing

# These may be inlined, because what they call is listed too. Keeping `string` out of line would
# mean inferring again almost every function that can throw.
function EnzymeRules.inactive_noinl(::Union{Output, Formatting, SelfContained, typeof(hash)}, args...)
    return nothing
end

# A logger may hold active floats, so the function that finds it is differentiated. The inference barrier puts off
# compiling that until the program really logs.
function overlay(f::typeof(Compat.current_logger_for_env), level, group, scope)
    return Base.inferencebarrier(original)(f, level, group, scope)
end

"Stands for a call that evaluates code, which may read any global."
evaluate(f::F, args::Vararg{Any, N}) where {F, N} = f(args...)

overlay(f::typeof(Core.eval), scope::Module, code) = observed(evaluate, f, scope, code)

function overlay(f::typeof(include_string), change, scope::Module, code, name)
    return observed(evaluate, f, change, scope, code, name)
end

function overlay(f::typeof(Compat._include), change, scope::Module, path)
    return observed(evaluate, f, change, scope, path)
end

"Builtin functions whose results have no derivative, and that change nothing. The core is given their names."
const INSPECTING_BUILTINS = Any[
    isa,
    typeof,
    ===,
    <:,
    nfields,
    fieldtype,
    isdefined,
    applicable,
    throw,
    Compat.throw_methoderror,
    Core.sizeof,
    Core.apply_type,
    Core.get_binding_type,
    Core.memoryref_isassigned,
    Core.memoryrefoffset,
    Core.isdefinedglobal,
    Compat._typevar,
    Core.donotdelete,
]
