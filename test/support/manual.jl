# Reads the manual, and runs its examples.
#
# A block that starts with "```julia" is run, in a module that it shares with the others of its page.
# "```julia norun" is only parsed, and "```julia needs=A,B" runs from a file of test/ecosystem.
# A comment `# -> value` gives the result of the statement before it, and `# throws: text` part of its error.

using EnzymeRS, Test
using Logging: NullLogger, with_logger

const ROOT = dirname(dirname(@__DIR__))
const PAGES = ["README.md"; joinpath.("docs", filter(endswith(".md"), readdir(joinpath(ROOT, "docs"))))]

read_page(page::String) = read(joinpath(ROOT, page), String)

struct Example
    tag::String
    code::String
end

function examples(text::String)
    return [Example(strip(m[1]), m[2]) for m in eachmatch(r"^ *```julia([^\n]*)\n(.*?)^ *```"ms, text)]
end

needs(example::Example) = startswith(example.tag, "needs=") ? split(example.tag[7:end], ',') : []

"Whether a result is what the manual shows, which has the first digits of each float."
function is_shown(found, shown)
    typeof(found) === typeof(shown) || return false
    found isa Number && return isapprox(found, shown; rtol = 1.0e-4, nans = true)
    found isa AbstractArray && return size(found) == size(shown) && all(splat(is_shown), zip(found, shown))
    (found isa Type || nfields(found) == 0) && return found == shown
    return all(i -> is_shown(getfield(found, i), getfield(shown, i)), 1:nfields(found))
end

check_shown(found, shown) = @test is_shown(found, shown)

function evaluate(scope::Module, statement)
    return with_logger(() -> redirect_stdout(() -> Core.eval(scope, statement), devnull), NullLogger())
end

statements(code::AbstractString) = filter(part -> !(part isa LineNumberNode), Meta.parseall(code).args)

function run_example(scope::Module, code::String)
    position = 1
    for claim in eachmatch(r"# (->|throws:) (.*)", code)
        before..., statement = statements(code[position:prevind(code, claim.offset)])
        foreach(part -> evaluate(scope, part), before)
        @testset "$(claim.match)" begin
            if claim[1] == "->"
                found = evaluate(scope, statement)
                invokelatest(check_shown, found, evaluate(scope, Meta.parse(claim[2])))
            else
                @test_throws String(claim[2]) evaluate(scope, statement)
            end
        end
        position = claim.offset + ncodeunits(claim.match)
    end
    return foreach(part -> evaluate(scope, part), statements(code[position:end]))
end

"Runs the examples in a new module, as a reader would after `using EnzymeRS`."
function run_examples(name::String, chosen::Vector{Example})
    isempty(chosen) && return nothing
    @testset "$name" begin
        scope = Module()
        Core.eval(scope, :(using EnzymeRS))
        foreach(example -> run_example(scope, example.code), chosen)
    end
    return nothing
end

"Runs the examples that need some of these packages, and no other."
function run_examples_needing(packages::String...)
    is_chosen(example::Example) = !isempty(needs(example)) && needs(example) ⊆ packages
    return foreach(page -> run_examples(page, filter(is_chosen, examples(read_page(page)))), PAGES)
end
