# The IR passes, offered directly. `crates/enzymers-julia/src/passes.rs` is the other half.

"""
    run_passes(ir, pipeline::AbstractString)::String

Runs a comma-separated list of passes on a module of LLVM IR and returns the new IR as text. `ir` is
text or bitcode, in a string or a vector of bytes. The passes are `enzyme-fixup-batched-julia`,
`enzyme-fixup-julia`, `enzyme-fixup-julia-sret`, `preserve-nvvm`, `preserve-nvvm-end` and LLVM's
own; `docs/passes.md` describes them. They run in a second process, so bad input cannot crash this one.

Warnings are logged. An error is an [`EnzymeRSError`](@ref) whose `code` names it, such as `"C9"`.
"""
function run_passes(ir::AbstractString, pipeline::AbstractString)::String
    return log_warnings(ask(RunPasses(ir, pipeline, julia_executable()))).text
end

# `String` would empty the vector that it is given.
run_passes(ir::AbstractVector{UInt8}, pipeline::AbstractString)::String = run_passes(String(collect(ir)), pipeline)

julia_executable()::String = joinpath(Sys.BINDIR, Base.julia_exename())

"""
    run_passes!(mod, pipeline::AbstractString)::Bool
    run_passes!(job, mod, entry, pipeline::AbstractString)::LLVM.Function

Like [`run_passes`](@ref), but edits a live module and returns whether it changed. `mod` is an
`LLVMModuleRef` of Julia's own LLVM, or a wrapper that `Base.unsafe_convert` turns into one, such as
an `LLVM.Module`. An error leaves the module as it was.

A function whose signature changes keeps its name but not its handle: look it up again. The
second form, for a GPUCompiler back end's `finish_module!`, does that for `entry` and returns it.
"""
function run_passes!(mod, pipeline::AbstractString)::Bool
    outcome = GC.@preserve mod begin
        handle = module_handle(mod)
        handle == C_NULL && refuse("Pass a live LLVMModuleRef.", "the module is a null pointer")
        ask(RunPassesInPlace(handle, pipeline, julia_executable()))
    end
    return log_warnings(outcome).changed
end

module_handle(mod::Ptr)::Ptr{Cvoid} = mod

# A wrapper converts to a pointer type that only its own package can name, so its methods are searched.
# Base's methods are skipped: they would give the address of a string's or an array's data.
function module_handle(@nospecialize(mod))::Ptr{Cvoid}
    for method in methods(Base.unsafe_convert, Tuple{Type{<:Ptr}, typeof(mod)})
        Base.moduleroot(parentmodule(method)) in (Base, Core) && continue
        accepted = fieldtype(method.sig, 2)
        target = Base.isType(accepted) ? only(accepted.parameters) : Ptr{Cvoid}
        return Base.unsafe_convert(isconcretetype(target) ? target : Ptr{Cvoid}, mod)
    end
    return refuse(
        "Pass an LLVMModuleRef or an LLVM.Module, or call `run_passes` on text.",
        "a ",
        typeof(mod),
        " is not an LLVM module",
    )
end

function log_warnings(outcome::PassOutcome)::PassOutcome
    for (; code, message, frames) in outcome.warnings
        @warn join(["[$code] $message"; frames], "\n  in ")
    end
    return outcome
end
