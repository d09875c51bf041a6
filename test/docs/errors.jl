# docs/errors.md quotes a part of each error's message, and nothing that is no longer thrown.
# Bounds checks: forced

include("../support/manual.jl")

# The errors of devices, of the passes and of loading the library are on their own pages.
const OWN_PAGES = ("device", "native")
const DEVICE_EXTENSIONS = r"GPU|CUDA|KernelAbstractions"

files_in(folder::String) = [joinpath(directory, name) for (directory, _, names) in walkdir(folder) for name in names]

function julia_sources()
    extensions = filter(
        path -> !occursin(DEVICE_EXTENSIONS, relpath(path, ROOT)),
        files_in(joinpath(ROOT, "julia", "ext")),
    )
    folders = filter(
        path -> isdir(path) && basename(path) ∉ OWN_PAGES,
        readdir(joinpath(ROOT, "julia", "src"); join = true),
    )
    return [mapreduce(files_in, vcat, folders); extensions]
end

"The literal text of an expression, with an ellipsis for what is known only at run time."
literal(text::String) = text
literal(_) = "…"

function literal(code::Expr)
    code.head === :string && return join(literal.(code.args))
    return code.head === :call && code.args[1] in (:*, :string) ? join(literal.(code.args[2:end])) : "…"
end

"The arguments of a call that make up the message of an error."
function message_parts(call::Expr)
    f, arguments... = filter(part -> !Meta.isexpr(part, :parameters), call.args)
    f === :refuse && return arguments[(get(arguments, 1, nothing) === :site ? 3 : 2):end]
    return f in (:EnzymeRSError, :Refusal, :Undefined) ? arguments[1:min(1, end)] : []
end

function collect_messages!(messages::Vector{String}, code)
    code isa Expr || return messages
    code.head === :call && push!(messages, join(literal.(message_parts(code))))
    foreach(part -> collect_messages!(messages, part), code.args)
    return messages
end

function messages()
    found = String[]
    foreach(path -> collect_messages!(found, Meta.parseall(read(path, String))), julia_sources())
    for path in (joinpath("error", "mod.rs"), joinpath("error", "refusal.rs"))
        source = read(joinpath(ROOT, "crates", "enzymers-core", "src", path), String)
        append!(found, replace(m[1], r"\{\w*\}" => "…") for m in eachmatch(r"#\[error\(\s*\"(.*)\"", source))
    end
    return filter(contains(r"[a-z]{2}"), found)
end

function quotations()
    cells = eachmatch(r"^\| (\".*?) \| "m, read_page(joinpath("docs", "errors.md")))
    return [m[1] for cell in cells for m in eachmatch(r"\"([^\"]+)\"", cell[1])]
end

@testset "docs/errors.md" begin
    thrown, quoted = messages(), quotations()
    @test length(thrown) > 100
    undocumented = filter(message -> !any(occursin(message), quoted), thrown)
    @test isempty(undocumented)
    outdated = filter(part -> !any(contains(part), thrown), quoted)
    @test isempty(outdated)
end
