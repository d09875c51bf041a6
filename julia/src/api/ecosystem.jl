# Entry points for other packages: the back end for ADTypes, and the macros that import ChainRules' rules. Package
# extensions do the work, and the fallback methods here tell the user which package to load.

"""
    AutoEnzymeRS(; mode = nothing)

The back end for ADTypes and DifferentiationInterface, by which Optimization.jl, Turing and SciML
choose an engine. `mode` is `Forward` or `Reverse`, with any switches. Without one, gradients use
reverse mode and Jacobians forward mode. Load ADTypes first.
"""
function AutoEnzymeRS(; mode = nothing)
    return backend_for(own(mode))
end

backend_for(_) = refuse_missing("`AutoEnzymeRS`", "ADTypes")

function refuse_missing(what::String, package::String)
    return refuse("Run `using $package` first.", what, " needs the package ", package, ".")
end

"The results of the methods that [`@import_frule`](@ref) and [`@import_rrule`](@ref) define."
imported_forward(args...; _...) = refuse_missing("`@import_frule`", "ChainRulesCore")
imported_augmented(args...; _...) = refuse_missing("`@import_rrule`", "ChainRulesCore")
function imported_reverse end

"""
The definition of a method of `EnzymeRules.rule` that passes its arguments on to `target`. `types` are those of the
function and its arguments, and `count` is the number of the rule's parameters that come between the two.
"""
function imported_method(rule::Symbol, target::Function, count::Int, types::Tuple)
    leading, names = [gensym() for _ in 1:count], [gensym() for _ in types]
    f, args... = (:($name::$Annotation{<:$T}) for (name, T) in zip(names, types))
    config, options = gensym(:config), gensym(:options)
    return :(
        function $EnzymeRules.$rule($config, $f, $(leading...), $(args...); $options...)
            return $target($config, $(names[1]), $(leading...), $(names[2:end]...); $options...)
        end
    )
end

"""
    EnzymeRS.@import_frule(typeof(f), ArgumentTypes...)

Makes the `ChainRulesCore.frule` of `f` its forward rule for arguments of these types. `f` must not
write to its arguments or return their memory.
"""
macro import_frule(F, types...)
    return esc(imported_method(:forward, imported_forward, 1, (F, types...)))
end

"""
    EnzymeRS.@import_rrule(typeof(f), ArgumentTypes...)

Makes the `ChainRulesCore.rrule` of `f` its reverse rule for arguments of these types. `f` must not
write to its arguments or return their memory.
"""
macro import_rrule(F, types...)
    return esc(Expr(
        :block,
        imported_method(:augmented_primal, imported_augmented, 1, (F, types...)),
        imported_method(:reverse, imported_reverse, 2, (F, types...)),
    ))
end
