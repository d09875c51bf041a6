# The package is a stack of modules, one for each folder of julia/src. Each imports only from those before it.

using EnzymeRS, Test

const SOURCES = dirname(pathof(EnzymeRS))

const LAYERS = [
    :Errors => "errors",
    :Compat => "compat",
    :Layouts => "layouts",
    :Annotations => "annotations",
    :EnzymeRules => "rules",
    :Shadows => "shadows",
    :Native => "native",
    :Overlays => "overlays",
    :Frontend => "frontend",
    :Engine => "engine",
    :Checkpoints => "checkpoints",
    :Device => "device",
    :API => "api",
    :Libraries => "libraries",
    :Ported => "ported",
]

layer(name::Symbol) = getglobal(EnzymeRS, name)::Module

function source_files(folder::String)
    return [joinpath(directory, name) for (directory, _, names) in walkdir(joinpath(SOURCES, folder)) for name in names]
end

parsed(file::String) = Meta.parseall(read(file, String))

"The modules that `code` imports from, or whose names it qualifies."
function mentioned_modules!(found::Set{Symbol}, code)
    code isa Expr || return found
    if code.head === :.
        first_name = findfirst(!=(:.), code.args)
        code.args[first_name] isa Symbol && push!(found, code.args[first_name])
    end
    foreach(argument -> mentioned_modules!(found, argument), code.args)
    return found
end

@testset "each folder is a layer" begin
    @test sort(filter(name -> isdir(joinpath(SOURCES, name)), readdir(SOURCES))) == sort(last.(LAYERS))
end

@testset "$name imports only from the layers before it" for (position, (name, folder)) in enumerate(LAYERS)
    # The package's own module has the names of every layer.
    forbidden = [:EnzymeRS; first.(LAYERS[(position + 1):end])]
    for file in source_files(folder)
        @test (file, forbidden ∩ mentioned_modules!(Set{Symbol}(), parsed(file))) == (file, [])
    end
end

@testset "every name that a method uses is defined or imported" begin
    @test isempty(Main.Support.undefined_globals(EnzymeRS))
end

"The name that a top-level expression defines, and whether it is a method that others may join."
function definition(code)
    Meta.isexpr(code, :macrocall) && return definition(last(code.args))
    Meta.isexpr(code, (:const, :abstract, :struct, :function, :(=))) || return nothing
    name = code.args[code.head === :struct ? 2 : 1]
    is_method = code.head in (:function, :(=)) && name isa Expr
    while Meta.isexpr(name, (:(=), :(::), :<:, :where, :curly))
        name = name.args[1]
    end
    Meta.isexpr(name, :call) && (name = name.args[1])
    return name isa Symbol ? (name, is_method) : nothing
end

function top_level(code)
    Meta.isexpr(code, :macrocall) && Meta.isexpr(last(code.args), :module) && return top_level(last(code.args))
    Meta.isexpr(code, :module) && return top_level(code.args[3])
    return Meta.isexpr(code, (:toplevel, :block)) ? mapreduce(top_level, vcat, code.args; init = []) : Any[code]
end

# Julia lets a second constant replace the first, and joins the methods of two functions that share a name. So a
# function with methods in several files is declared once, with `function name end`.
@testset "no name is defined twice" begin
    declarations, files_with_methods = Dict{Symbol, Int}(), Dict{Symbol, Set{String}}()
    owners = Dict{Symbol, Set{Module}}()
    for (layer_name, folder) in LAYERS, file in source_files(folder), code in top_level(parsed(file))
        name, is_method = @something definition(code) continue
        push!(get!(Set{Module}, owners, name), Base.binding_module(layer(layer_name), name))
        is_method ?
            push!(get!(Set{String}, files_with_methods, name), file) :
            declarations[name] = get(declarations, name, 0) + 1
    end
    @test length(owners) > 800
    @test isempty([name for (name, modules) in owners if length(modules) > 1])
    @test isempty([name for (name, count) in declarations if count > 1])
    @test isempty([name for (name, files) in files_with_methods if length(files) > 1 && !haskey(declarations, name)])
end
