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

"The address of the object behind each variable that Julia's code generator has made for one, by the variable's name."
function object_addresses!(mod::LLVM.Module)::Dict{String, Ptr{Cvoid}}
    addresses = Dict{String, Ptr{Cvoid}}()
    is_relocated = OBJECT_TABLE === :relocations && GPUCompiler.supports_relocatable_ir()
    for variable in LLVM.globals(mod)
        haskey(LLVM.metadata(variable), "julia.constgv") || continue
        addresses[LLVM.name(variable)] = convert(UInt, only(LLVM.operands(LLVM.initializer(variable))))
        is_relocated || continue
        LLVM.initializer!(variable, nothing)
        LLVM.linkage!(variable, LLVM.API.LLVMExternalLinkage)
    end
    return addresses
end
