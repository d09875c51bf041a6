# The package as a whole is well formed.

using EnzymeRS, Test

@testset "no ambiguous methods" begin
    @test isempty(detect_ambiguities(EnzymeRS; recursive = true))
end

@testset "no unbound type parameters" begin
    @test isempty(detect_unbound_args(EnzymeRS; recursive = true))
end

@testset "public names are defined and documented" begin
    @test isempty(filter(name -> !isdefined(EnzymeRS, name), names(EnzymeRS)))
    @test isempty(Docs.undocumented_names(EnzymeRS))
end

"The name that a top-level expression defines as a constant or a type, or `nothing`."
function defined_name(code)
    Meta.isexpr(code, :macrocall) && return defined_name(last(code.args))
    Meta.isexpr(code, (:const, :abstract, :struct)) || return nothing
    name = code.args[code.head === :struct ? 2 : 1]
    while name isa Expr
        name = name.args[1]
    end
    return name
end

# Julia lets a second definition replace the first without a word.
@testset "no constant or type is defined twice" begin
    definitions = Tuple{Symbol, Symbol}[]
    for (folder, _, files) in walkdir(dirname(pathof(EnzymeRS))), file in files
        scope = basename(folder) == "frontend" ?
            :Frontend :
            file in ("EnzymeRules.jl", "easy_rule.jl") ? :EnzymeRules : :EnzymeRS
        for code in Meta.parseall(read(joinpath(folder, file), String)).args
            name = defined_name(code)
            name === nothing || push!(definitions, (scope, name))
        end
    end
    @test length(definitions) > 200
    @test isempty(unique(filter(name -> count(==(name), definitions) > 1, definitions)))
end
