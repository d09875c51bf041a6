# Reads and edits Julia's optimised IR. The front end calls these helpers in hundreds of places, and inlining them would
# only lengthen the package's precompilation.

"`source` in the form that can be edited. It is used up."
function editable_ir(source::CodeInfo, instance::MethodInstance)::IRCode
    ir = in_compiler(Compiler.inflate_ir!, source, instance)::IRCode
    ir.debuginfo.def = instance
    return ir
end

"`ir` with the inserted statements in their places, and so with new numbers."
compacted(ir::IRCode)::IRCode = in_compiler(Compiler.compact!, ir)

"Puts `ir` back into the `source` that it came from."
function finished_source(source::CodeInfo, ir::IRCode, @nospecialize(return_type))::CodeInfo
    source.rettype, source.slottypes = return_type, copy(ir.argtypes)
    return in_compiler(Compiler.ir_to_codeinf!, source, compacted(ir))
end

"What inference knows of an operand: a type, or more, such as a `Core.Const`."
@noinline inferred_value(ir::IRCode, @nospecialize(value)) = Compiler.argextype(value, ir)

@noinline type_of(ir::IRCode, @nospecialize(value)) = Compiler.widenconst(inferred_value(ir, value))

"The value of an operand if inference knows it, and otherwise `nothing`."
@noinline constant(ir::IRCode, @nospecialize(value)) = Compiler.singleton_type(inferred_value(ir, value))

"The type of the statement at `index`."
@noinline type_at(ir::IRCode, index::Int) = Compiler.widenconst(ir.stmts.type[index])

"The basic block of the statement at `index`."
@noinline block_at(ir::IRCode, index::Int) = ir.cfg.blocks[Compiler.block_for_inst(ir.cfg, index)]

"The operands of a statement."
function used_values(@nospecialize(statement))::Vector{Any}
    values = Any[]
    for use in Compiler.userefs(statement)
        push!(values, use[])
    end
    return values
end

"Whether the statement at `index` has no effects, cannot throw, and reads nothing that can change."
function is_pure_at(ir::IRCode, index::Int)::Bool
    return Compiler.has_flag(
        ir.stmts.flag[index],
        Compiler.IR_FLAG_EFFECT_FREE | Compiler.IR_FLAG_NOTHROW | Compiler.IR_FLAG_CONSISTENT,
    )
end

"Deletes a statement that nothing uses."
function erase!(ir::IRCode, index::Int)
    ir.stmts.stmt[index], ir.stmts.type[index] = nothing, Nothing
    return nothing
end

"Puts `renamed[value]` in the place of each such operand, except in the statements that have yet to be compacted."
function rename_uses!(ir::IRCode, renamed::Dict{SSAValue, SSAValue})
    return map!(current -> Compiler.ssamap(value -> get(renamed, value, value), current), ir.stmts.stmt, ir.stmts.stmt)
end

"Inserts a statement of type `T`, which is assumed to have any effect, and returns its `SSAValue`."
@noinline function insert_before!(ir::IRCode, index::Int, @nospecialize(new), @nospecialize(T))
    instruction = Compiler.NewInstruction(new, T, Compiler.NoCallInfo(), nothing, Compiler.IR_FLAG_NULL)
    return Compiler.insert_node!(ir, SSAValue(index), instruction)
end

"The `Method`s and `MethodInstance`s that the statement at `index` was inlined from, innermost first."
function inlined_frames(ir::IRCode, index::Int)::Vector{Union{Method, MethodInstance}}
    frames = Union{Method, MethodInstance}[]
    for frame in Base.IRShow.buildLineInfoNode(ir.debuginfo, ir.debuginfo.def, index)
        frame.method isa Union{Method, MethodInstance} && pushfirst!(frames, frame.method)
    end
    return frames
end

"The lines of the statement at `index`, and of the calls through which it was inlined."
function source_lines(ir::IRCode, index::Int)::Vector{Int}
    return Int[frame.line for frame in Base.IRShow.buildLineInfoNode(ir.debuginfo, ir.debuginfo.def, index)]
end

"The C function that makes a task. Its first argument is the function that the task runs."
const NEW_TASK = :jl_new_task

"The parts of a `:foreigncall` statement."
struct ForeignCall
    # The C function, or `nothing` if the statement has a library or a pointer too.
    name::Union{Nothing, Symbol}
    # The C function in any library, or `nothing` if it is called through a pointer.
    symbol::Union{Nothing, Symbol}
    result::Any
    types::Core.SimpleVector
    arguments::Vector{Any}
    # The objects that are kept alive during the call.
    roots::Vector{Any}
end

function c_symbol(@nospecialize(callee))::Union{Nothing, Symbol}
    callee isa QuoteNode && return c_symbol(callee.value)
    callee isa Tuple{Any, Any} && return c_symbol(getfield(callee, 1))
    # A name and a library that inference has not folded are a call of `tuple`.
    Meta.isexpr(callee, :call, 3) && return c_symbol((callee::Expr).args[2])
    return callee isa Symbol ? callee : callee isa String ? Symbol(callee) : nothing
end

function ForeignCall(call::Expr)
    callee, types = call.args[1], call.args[3]::Core.SimpleVector
    name, last = callee isa QuoteNode && callee.value isa Symbol ? callee.value : nothing, 5 + length(types)
    return ForeignCall(name, c_symbol(callee), call.args[2], types, call.args[6:last], call.args[(last + 1):end])
end

"A statement that the code generator emits as a call of the LLVM declaration `name`."
@noinline function declared_call(name::String, @nospecialize(result), types::Core.SimpleVector, arguments::Vector{Any})
    call = Expr(:foreigncall, "extern " * name, result, types, 0, QuoteNode(:llvmcall))
    append!(call.args, arguments)
    return call
end
