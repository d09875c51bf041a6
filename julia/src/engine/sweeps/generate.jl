# The generated function that holds a derivative. Julia caches it, stores it in package images,
# and generates it again when a method that it depends on changes.

const MAX_ATTEMPTS = 1000

"What a task knows of the derivatives that it generates, by the types of their arguments."
struct Generation
    in_progress::Vector{Any}
    # Julia drops what a generator throws, so the call that follows throws it.
    failures::IdDict{Any, Any}
end

generation() = get!(() -> Generation(Any[], IdDict{Any, Any}()), task_local_storage(), Generation)::Generation

"The job `J` under a new type, for which Julia calls the generator again."
struct Attempt{J <: Job, N} end

next_attempt(::J) where {J <: Job} = Attempt{J, 2}()

function next_attempt(::Attempt{J, N}) where {J, N}
    N < MAX_ATTEMPTS ||
        refuse("Start Julia without `--compile=min` or `--compile=no`.", "Julia does not compile this derivative.")
    return Attempt{J, N + 1}()
end

function generate(world::UInt, source, @nospecialize(types...))
    (; in_progress, failures), key = generation(), Core.svec(types[2:end]...)
    # A function may take its own derivative. Inference then meets this generator again, and must do without.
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
    body = with_program(root_signature(order), world) do program
        edges = program.edges
        try
            return sweep_code(order, compile(order, program, false), tape === Tape)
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
Without a `tape`, one is taken from the pool if needed. `in_reverse` selects the second sweep of
either split mode.
"""
function run_sweeps end

# Julia runs the body when the generator or inference has failed, as after an interrupt, and then for good.
# Without a body it would interpret the generated code, and crash.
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
