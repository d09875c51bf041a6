# With each module GPUCompiler keeps a table of the Julia objects that the module refers to, and it wants such a table
# back with a derivative. The table's name and form changed in version 2.2.

if pkgversion(GPUCompiler) >= v"2.2"
    const OBJECT_TABLE = :relocations

    link_with_objects!(mod, objects, other, others) = GPUCompiler.link_relocatable!(mod, objects, other, others)
    drop_unused_objects!(mod, objects) = GPUCompiler.prune_dead_relocations!(mod, objects)
else
    const OBJECT_TABLE = :gv_to_value

    link_with_objects!(mod, objects, other, others) = (LLVM.link!(mod, other); merge!(objects, others))
    drop_unused_objects!(mod, objects) = filter!(entry -> haskey(LLVM.globals(mod), first(entry)), objects)
end
