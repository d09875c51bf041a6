# Turns LLVM IR for a GPU into IR for the host, whose intrinsics call the emulator.

"The definition of an intrinsic, which passes the bits of its arguments to `intrinsic`."
function trampoline(result::AbstractString, name::AbstractString, parameters::AbstractString)::String
    types = [String(found.match) for found in eachmatch(r"(?<=^|, )\w+( addrspace\(\d+\))?", parameters)]
    push!(INTRINSICS, (name, types))
    lines = ["%all = alloca [8 x i64]", "store [8 x i64] zeroinitializer, ptr %all"]
    for (i, type) in enumerate(types)
        push!(lines, "%at$i = getelementptr i64, ptr %all, i64 $(i - 1)")
        type == "i1" && push!(lines, "%byte$i = zext i1 %arg$i to i8")
        push!(lines, type == "i1" ? "store i8 %byte$i, ptr %at$i" : "store $type %arg$i, ptr %at$i")
    end
    callback = UInt(@cfunction(intrinsic, UInt64, (Int, Ptr{UInt64})))
    push!(
        lines,
        "%bits = call i64 inttoptr (i64 $callback to ptr)(i64 $(length(INTRINSICS)), ptr %all)",
        "store i64 %bits, ptr %all",
    )
    push!(lines, result == "void" ? "ret void" : "%result = load $result, ptr %all\nret $result %result")
    list = join(("$type %arg$i" for (i, type) in enumerate(types)), ", ")
    return "define internal $result @emulated.$name($list) noinline {\n$(join(lines, "\n"))\n}"
end

const DEVICE_NAME = raw"((?:llvm\.(?:nvvm|amdgcn|trap)|__nv_|__ocml_|air\.|julia\.air\.|julia\.gpu\.)[\w.]*)"

"The inline assembly of CUDA.jl, with the result and the name of an intrinsic for each."
const ASSEMBLY = (
    (r"asm (?:sideeffect )?\"exit;\", \"[^\"]*\"\(\)", "void", "exit"),
    (r"asm (?:sideeffect )?\"[^\"]*%dynamic_smem_size;\", \"[^\"]*\"\(\)", "i32", "dynamic_smem_size"),
)

"Turns a module for a device into one for `Base.llvmcall`."
function for_host(ir::String)::String
    place = 0
    ir = replace(ir, r"asm sideeffect \"activemask[^(]*\(\)" => _ -> "@llvm.nvvm.activemask(i32 $(place += 1))")
    place > 0 && (ir *= "\ndeclare i32 @llvm.nvvm.activemask(i32)")
    for (pattern, result, name) in ASSEMBLY
        contains(ir, pattern) &&
            (ir = replace(ir, pattern => "@llvm.nvvm.$name()") * "\ndeclare $result @llvm.nvvm.$name()")
    end
    # The host's assembler would end the process.
    unknown = match(r"call [^\n]* asm [^\n]*", ir)
    unknown === nothing || error("the emulator cannot run ", unknown.match)
    ir = replace(ir, "@vprintf(" => "@llvm.nvvm.vprintf(")
    declaration = Regex(
        "^declare (?:[a-z]+ )*?(void|float|double|i\\d+|\\[1 x i64\\]) @$DEVICE_NAME\\((.*?)\\)(?: [a-z_]+)*(?: #\\d+)?\$",
        "m",
    )
    ir = replace(ir, declaration => text -> trampoline(match(declaration, text)...))
    unknown = match(Regex("^declare [^\\n]*@$DEVICE_NAME\\(", "m"), ir)
    unknown === nothing || error("the emulator cannot run ", unknown.match)
    poison(text) = let size = match(r"\[(\d+)", text)[1]
        "addrspace(3) global [$size x i8] c\"$("\\FF"^parse(Int, size))\""
    end
    return replace(
        ir,
        Regex("@$DEVICE_NAME\\(") => s"@emulated.\1(",
        r"addrspace\(3\) global \[\d+ x i8\] undef" => poison,
        r"external [a-z_ ]*addrspace\(3\) global \[0 x i8\]" =>
            "internal addrspace(3) global [49152 x i8] zeroinitializer",
        r"^(target |!nvvm\.annotations|!julia\.kernel|!llvm\.module\.flags).*$"m => "",
        "ptx_kernel " => "",
    )
end

"A function that calls `entry` of a module for a device, with arguments of these types."
function host_function(ir::String, entry::String, R::Type, types::Vector)
    names = [Symbol(:argument, i) for i in eachindex(types)]
    code = (for_host(ir), entry)
    return Core.eval(@__MODULE__, :(($(names...),) -> Base.llvmcall($code, $R, $(Tuple{types...}), $(names...))))
end
