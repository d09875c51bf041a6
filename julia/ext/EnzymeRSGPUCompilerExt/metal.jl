# The core emits Metal's atomic operations as Metal.jl does from version 1.10.1, which then fits them to the system.
# Earlier versions have no argument for flags, and mark each operation as volatile.

function has_legacy_atomics(job::CompilerJob)::Bool
    back_end = Base.moduleroot(parentmodule(typeof(job.config.params)))
    return nameof(back_end) === :Metal && pkgversion(back_end) < v"1.10.1"
end

"Takes the flags out of the core's atomic additions and exchanges."
function use_legacy_atomics!(mod::LLVM.Module)
    for f in collect(LLVM.functions(mod))
        name = LLVM.name(f)
        occursin(r"^air\.atomic\.\w+\.(add\.f32|xchg\.i32)", name) || continue
        LLVM.name!(f, name * ".replaced")
        for call in map(LLVM.user, collect(LLVM.uses(f)))
            args = LLVM.Value[
                collect(LLVM.arguments(call))[1:4]
                LLVM.ConstantInt(LLVM.value_type(last(collect(LLVM.arguments(call)))), 1)
            ]
            signature = LLVM.FunctionType(LLVM.value_type(call), map(LLVM.value_type, args))
            legacy = haskey(LLVM.functions(mod), name) ? LLVM.functions(mod)[name] : LLVM.Function(mod, name, signature)
            LLVM.IRBuilder() do builder
                LLVM.position!(builder, call)
                return LLVM.replace_uses!(call, LLVM.call!(builder, signature, legacy, args))
            end
            LLVM.erase!(call)
        end
        LLVM.erase!(f)
    end
    return nothing
end
