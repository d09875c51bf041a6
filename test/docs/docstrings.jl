# Each public name is explained in a docstring and in the manual, and the examples in docstrings run.

include("../support/manual.jl")

"The text of the docstrings in `scope`, by name."
function docstrings(scope::Module)
    text(entry::Docs.MultiDoc) = join(join(part.text) for part in values(entry.docs))
    return Dict(binding.var => text(entry) for (binding, entry) in Docs.meta(scope))
end

const MODULES = filter(value -> value isa Module, getglobal.(Ref(EnzymeRS), names(EnzymeRS; all = true)))
const DOCSTRINGS = mergewith(*, docstrings.(MODULES)...)
const PUBLIC = union(names(EnzymeRS), names(EnzymeRules))

mentions(text::AbstractString, name::Symbol) = occursin(Regex("(?<!\\w)\\Q$name\\E(?![\\w!])"), text)

"Whether the docstring starts with an indented signature, and goes on with a sentence."
function is_explained(name::Symbol)
    parts = match(r"\A((?:    .*\n)+)\n((?s).*)", get(DOCSTRINGS, name, ""))
    return parts !== nothing && mentions(parts[1], name) && length(split(parts[2])) >= 8
end

@testset "public names" begin
    @test isempty(filter(!is_explained, PUBLIC))
    manual = join(read_page.(PAGES))
    @test isempty(filter(name -> !mentions(manual, name), PUBLIC))
end

@testset "references lead to docstrings" begin
    targets = [Symbol(m[1]) for text in values(DOCSTRINGS) for m in eachmatch(r"\[`([^`]+)`\]\(@ref\)", text)]
    @test isempty(setdiff(targets, keys(DOCSTRINGS)))
end

for name in sort!(collect(keys(DOCSTRINGS)))
    run_examples(string(name), filter(example -> example.tag == "", examples(DOCSTRINGS[name])))
end
