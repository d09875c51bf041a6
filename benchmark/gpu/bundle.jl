# Writes a folder that checks and times kernels on a machine without Julia. `check.c` describes its plan.

"The most elements of a result that a folder lists."
const LISTED = 4096

"An array's address in a plan is this plus its number, which no other parameter comes near."
const FIRST_ADDRESS = 0x5eed_a44a_0000_0000

"A device that only writes down what it is given."
mutable struct Bundle
    const directory::String
    const plan::IOBuffer
    # The name of each file by its contents, since the modes of a case have many in common.
    const files::Dict{Vector{UInt8}, String}
    arrays::Int
end

Bundle(directory::String) = Bundle(mkpath(directory), IOBuffer(), Dict(), 0)

command!(bundle::Bundle, words...) = println(bundle.plan, join(words, ' '))

function file!(bundle::Bundle, contents::AbstractVector, extension::String)::String
    return get!(bundle.files, collect(reinterpret(UInt8, contents))) do
        name = "$(length(bundle.files)).$extension"
        write(joinpath(bundle.directory, name), contents)
        return name
    end
end

function array!(bundle::Bundle, ::Type{T}, count::Int, words...) where {T}
    command!(bundle, words...)
    return DeviceVector(reinterpret(LLVMPtr{T, 1}, FIRST_ADDRESS + (bundle.arrays += 1) - 1), count)
end

upload(bundle::Bundle, host::Vector{T}) where {T} = array!(
    bundle,
    T,
    length(host),
    "file",
    sizeof(host),
    file!(bundle, host, "bin"),
)

array_number(a::DeviceVector) = Int(reinterpret(UInt64, a.pointer) - FIRST_ADDRESS)

function parameter!(bundle::Bundle, value::T) where {T}
    words = zeros(UInt64, cld(sizeof(T), 8))
    GC.@preserve words unsafe_store!(Ptr{T}(pointer(words)), value)
    text(word::UInt64) = word - FIRST_ADDRESS < bundle.arrays ? "@$(word - FIRST_ADDRESS)" : string(word; base = 16)
    return command!(bundle, "parameter", length(words), map(text, words)...)
end

function expect!(bundle::Bundle, found::DeviceVector, wanted::Vector{Float64})
    # An odd stride meets every thread of a block.
    stride = cld(length(wanted), LISTED) | 1
    listed = file!(bundle, wanted[1:stride:end], "bin")
    return command!(
        bundle,
        "expect",
        array_number(found),
        stride,
        sum(abs, wanted) / length(wanted),
        sum(wanted),
        listed,
    )
end

"Adds the launch that `measure` makes. `compile(kernel, args...)` gives its PTX."
function add_run!(
    compile::Function,
    bundle::Bundle,
    name::String,
    case::Case,
    (label, mode)::Pair,
    problem::Problem,
    rounds::Int,
)
    blank(count::Int) = array!(bundle, Float32, count, "zeros", count)
    random(role::Symbol, k::Int, count::Int) = array!(bundle, Float32, count, "random", count, seed_of(role, k))
    arrays = [[blank(case.outputs)]; [random(:input, k, count) for (k, count) in enumerate(case.inputs)]]
    shadows = mode isa ForwardMode ?
        [[blank(case.outputs)]; [random(:direction, k, count) for (k, count) in enumerate(case.inputs)]] :
        [[random(:seed, 1, case.outputs)]; map(blank, case.inputs)]
    foreach(a -> command!(bundle, "reset", array_number(a)), [arrays[1:1]; shadows])
    kernel, args... = kernel_call(bundle, case, mode, arrays, shadows)
    foreach(value -> parameter!(bundle, value), kernel_arguments(args))
    foreach(((found, wanted),) -> expect!(bundle, found, wanted), results(problem, mode, arrays, shadows))
    code = file!(bundle, codeunits(compile(kernel, args...)), "ptx")
    command!(bundle, "run", name, label, code, case.blocks, case.threads, case.rows, rounds)
    return bundle.arrays = 0
end

function finish!(bundle::Bundle)
    write(joinpath(bundle.directory, "plan.txt"), take!(bundle.plan))
    return cp(joinpath(@__DIR__, "check.c"), joinpath(bundle.directory, "check.c"); force = true)
end
