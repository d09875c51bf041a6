# Julia's own machine code for a callee, which runs when no derivative is needed.

"""
A derivative calls `instance` through the address in the first field, after calling `resolve_native` if that is null.
A package image stores null.
"""
mutable struct NativeCallee
    @atomic address::Ptr{Cvoid}
    const instance::MethodInstance
    const return_type::Any
end

"Compiles `code`, and returns its address if it has the signature that `callee` promises."
function specialised_address(callee::NativeCallee, @nospecialize(code))::Ptr{Cvoid}
    (code isa CodeInstance && code.def === callee.instance) || return C_NULL
    code.rettype == callee.return_type || return C_NULL
    ccall(:jl_compile_codeinst, Cint, (Any,), code)
    flags, boxed, address = Ref(0x00), Ref(C_NULL), Ref(C_NULL)
    ccall(
        :jl_read_codeinst_invoke,
        Cvoid,
        (Any, Ref{UInt8}, Ref{Ptr{Cvoid}}, Ref{Ptr{Cvoid}}, Cint),
        code,
        flags,
        boxed,
        address,
        true,
    )
    return isodd(flags[]) ? address[] : C_NULL
end

"""
Compiles a copy of the code under a `CodeOwner`. Julia's entry may forward to a less
specialised one, or have been inferred again with another return type.
"""
function private_code(callee::NativeCallee, world::UInt)
    interpreter = Compiler.NativeInterpreter(world)
    source = in_compiler(Compiler.typeinf_code, interpreter, callee.instance, true)
    source isa CodeInfo || return nothing
    source.min_world = source.max_world = world
    code = new_code(callee.instance, callee.return_type, world, source)
    interpreter.codegen[code] = source
    ccall(:jl_mi_cache_insert, Cvoid, (Any, Any), callee.instance, code)
    return in_compiler(Compiler.add_codeinsts_to_jit!, interpreter, code, Compiler.SOURCE_MODE_ABI)
end

"Fills in the address of `callee`, compiling it if need be."
@noinline function resolve_native(callee::NativeCallee)
    world = Base.tls_world_age()
    # Of the methods that do this, only the one that Julia's C code calls is in the system image.
    code = in_compiler(
        Compiler.typeinf_ext_toplevel,
        callee.instance,
        world,
        Compiler.SOURCE_MODE_ABI,
        Compiler.TRIM_NO,
    )
    address = specialised_address(callee, code)
    address == C_NULL && (address = specialised_address(callee, private_code(callee, world)))
    address == C_NULL &&
        refuse(
            "This is a bug in EnzymeRS. Please report it with the call that caused it.",
            "internal error: Julia has no code with the expected signature for ",
            callee.instance,
        )
    @atomic :release callee.address = address
    return nothing
end
