# The generated function that holds a derivative. Its generator runs the front end and the core, and returns Julia code
# around an `llvmcall` of the result. Julia caches that code, stores it in package images, and generates it again when a
# method that it depends on changes.
#
# A generator may fail for a passing reason, such as an interrupt. Julia then discards the exception, runs the
# function's ordinary body, and never calls the generator again for those argument types. So the generator saves its
# exception, and the ordinary body throws it once. On later calls the body wraps the job in an `Attempt`, which is a new
# type and so gets a new call of the generator.

const MAX_ATTEMPTS = 1000

"The derivatives that a task is generating, and those that it has failed to, by the types of their arguments."
struct Generation
    in_progress::Vector{Any}
    failures::IdDict{Any, Any}
end

generation() = get!(() -> Generation(Any[], IdDict{Any, Any}()), own_storage(), Generation)::Generation

"Stands for the job `J` in the `N`th attempt to generate its derivative."
struct Attempt{J <: Job, N} end

attempted(job::Job) = job
attempted(::Attempt{J}) where {J} = J()

next_attempt(::J) where {J <: Job} = Attempt{J, 2}()

function next_attempt(::Attempt{J, N}) where {J, N}
    N < MAX_ATTEMPTS ||
        refuse("Start Julia without `--compile=min` or `--compile=no`.", "Julia does not compile this derivative.")
    return Attempt{J, N + 1}()
end

function generate(world::UInt, source, @nospecialize(types...))
    (; in_progress, failures), key = generation(), Core.svec(types[2:end]...)
    # If a function takes its own derivative, inferring it calls this generator again. The error makes inference
    # leave that call to run time.
    any(other -> other === key, in_progress) && error("this derivative is being generated")
    depth = length(in_progress)
    try
        push!(in_progress, key)
        check_stack()
        return generated_code(world, types)
    catch failure
        failures[key] = failure
        rethrow()
    finally
        resize!(in_progress, depth)
    end
end

function generated_code(world::UInt, @nospecialize(types::Tuple))
    _, job, tape, primals, shadows = types
    order, edges = Order(job <: Attempt ? job.parameters[1] : job, primals, shadows), Any[]
    levels = length(levels_of(order.config, false))
    body = with_program(root_signature(order), world, rule_calls(order), levels, checks_stores(order.config)) do program
        edges = program.edges
        try
            return sweep_code(order, compile(order, program, false), tape)
        catch failure
            failure isa EnzymeRSError || rethrow()
            return :(throw($failure))
        end
    end
    parameters = Any[:run_sweeps, :job, :tape, :primals, :shadows, :seeds, :in_reverse]
    return Compat.generated_source(@__MODULE__, parameters, body, edges, world)
end

"""
    run_sweeps(job, tape, primals, shadows, seeds, in_reverse)

Runs the derivative of `primals[1](primals[2:end]...)`. Each entry of `shadows` is `nothing` or
a tuple of lanes. `seeds` is a tuple of `Outcome`s or `nothing`, and in split mode a `Box` of that.
Without a `tape`, or with a `Relay`, one is taken from the pool if needed. `in_reverse` selects the second sweep of
either split mode.
"""
function run_sweeps end

# The ordinary body also runs if inference of the generated code has failed. Without one, Julia would interpret that
# code, and crash at the `llvmcall`.
@eval @noinline function run_sweeps(
    job::Union{Job, Attempt},
    tape,
    primals::Tuple,
    shadows::Tuple,
    seeds,
    in_reverse::Bool,
)
    $(Expr(:meta, :generated, generate))
    return Base.inferencebarrier(run_again)(job, tape, primals, shadows, seeds, in_reverse)
end

function run_again(@nospecialize(job), @nospecialize(arguments...))
    key = Core.svec(typeof(job), Any[typeof(argument) for argument in arguments]...)
    failure = pop!(generation().failures, key, nothing)
    failure === nothing || throw(failure)
    return run_sweeps(next_attempt(job), arguments...)
end
