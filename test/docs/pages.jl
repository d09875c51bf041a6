# The examples and the links in README.md and docs/.

include("../support/manual.jl")

@testset "a result that differs from the one shown is noticed" begin
    @test is_shown(([1 / 3], nothing), ([0.33333], nothing))
    for shown in (([0.334], nothing), ([0.33333f0], nothing), ([0.33333, 0.0], nothing), ([0.33333],))
        @test !is_shown(([1 / 3], nothing), shown)
    end
end

for page in PAGES
    run_examples(page, filter(example -> example.tag == "", examples(read_page(page))))
end

is_malformed(code) = code isa Expr && (code.head in (:error, :incomplete) || any(is_malformed, code.args))

@testset "the other examples parse, and their packages are listed" begin
    files = filter(endswith(".jl"), readdir(joinpath(ROOT, "test", "ecosystem"); join = true))
    calls = eachmatch(r"run_examples_needing\(([^)]*)\)", join(read.(files, String)))
    lists = [split(call[1], r"[\s,\"]+") for call in calls]
    for page in PAGES, example in examples(read_page(page))
        @test example.tag in ("", "norun") || !isempty(needs(example)) && any(⊇(needs(example)), lists)
        @test !is_malformed(Meta.parseall(example.code))
    end
end

prose(page::String) = replace(read_page(page), r"^ *```.*?^ *```"ms => "")

"The anchors that GitHub gives the headings."
function anchors(page::String)
    slug(heading) = replace(lowercase(heading), r"[^\w -]" => "", ' ' => '-')
    return [slug(m[1]) for m in eachmatch(r"^#+ (.*)$"m, prose(page))]
end

"The path from the root and the anchor of each relative link."
function links(page::String)
    text = replace(prose(page), r"`[^`\n]*`" => "code")
    return [
        (isempty(m[1]) ? page : normpath(dirname(page), m[1]), m[2])
        for m in eachmatch(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", text)
    ]
end

is_dead((path, anchor)::Tuple) = !ispath(joinpath(ROOT, path)) || anchor !== nothing && anchor ∉ anchors(path)

@testset "the links of $page" for page in PAGES
    @test isempty(filter(is_dead, links(page)))
end

@testset "README.md links every page" begin
    @test isempty(setdiff(PAGES[2:end], first.(links("README.md"))))
end
