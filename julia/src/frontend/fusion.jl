# Makes one call by run-time dispatch of several that follow each other, if they test the elements of an array.
#
# Each dispatched call has a derivative of its own, and the core follows a test only within one. So it would not see
# the shortcut that a mask decides, or the comparison that a kink must agree with:
#
#     a = broadcasted(==, x, 0)
#     b = materialize(a)             =>      (c,) = Fused{steps, (3,)}()(x)
#     c = all(b)
#
# The fused call is compiled for the types of its operands, as the same code would be behind a function barrier.

"Dispatch compiles a call with more operands without their types."
const MOST_FUSED_OPERANDS = 15

"The function and the arguments of a rewritten statement that dispatches a call of the program, or else `nothing`."
function dispatched_call(ir::IRCode, @nospecialize(current))::Union{Nothing, Vector{Any}}
    Meta.isexpr(current, :invoke) && return type_of(ir, current.args[2]) <: Guess ? current.args[3:end] : nothing
    Meta.isexpr(current, :call) || return nothing
    F, signature = type_of(ir, current.args[1]), signature_of(ir, current.args)
    (signature === nothing || Base.isdispatchtuple(signature) || F <: Core.Builtin) && return nothing
    return F isa DataType && Base.moduleroot(F.name.module) === Base.moduleroot(@__MODULE__) ? nothing : current.args
end

"Whether values of this type are functions that compare floats, or that take their sign."
function is_float_test(inference::Inference, @nospecialize(F))::Bool
    F isa DataType && F <: Function && isconcretetype(F) || return false
    F === typeof(sign) && return true
    return any(1:2) do count
        code = inferred_call(inference, tuple_type(Any[F; fill(Float64, count)]))
        return code !== nothing && code.rettype === Bool && !has_constant_result(code)
    end
end

"A call that reads a field or a global variable, as a builtin and its arguments. `nothing` for any other statement."
function reading_call(ir::IRCode, @nospecialize(current))::Union{Nothing, Vector{Any}}
    is_call_of(ir, current, Any[read_global]) && return Any[getglobal, current.args[2:end]...]
    return is_call_of(ir, current, Any[getfield]) ? current.args : nothing
end

function has_float_test(inference::Inference, ir::IRCode, index::Int)::Bool
    arguments = @something dispatched_call(ir, ir.stmts.stmt[index]) return false
    # The library's tests of one value have a `Guess`, or are followed by the core from the box that they return.
    F = type_of(ir, arguments[1])
    return any(
        value -> is_float_test(inference, type_of(ir, value)),
        arguments[(F isa DataType && is_library(F) ? 2 : 1):end],
    )
end

"""
The sequences of dispatched calls in a block, with the reads between them. All of a sequence can be moved to its end, since any
other statement within it computes the same wherever it stands. `users` has the statements that use each.
"""
function call_sequences(ir::IRCode, statements::AbstractUnitRange{Int}, users::Vector{Vector{Int}})::Vector{Vector{Int}}
    sequences = Vector{Int}[Int[]]
    for index in statements
        current, open = ir.stmts.stmt[index], last(sequences)
        is_step = dispatched_call(ir, current) !== nothing || !isempty(open) && reading_call(ir, current) !== nothing
        if is_step && !isempty(users[index]) && type_at(ir, index) !== Union{}
            push!(open, index)
        elseif !isempty(open) && (!Compat.is_pure_at(ir, index) || any(step -> index in users[step], open))
            push!(sequences, Int[])
        end
    end
    for sequence in sequences
        resize!(sequence, something(findlast(i -> dispatched_call(ir, ir.stmts.stmt[i]) !== nothing, sequence), 0))
    end
    return filter!(sequence -> length(sequence) > 1, sequences)
end

"The `Steps` of the `Fused` for a sequence, and the operands that it is to be called with."
function fused_steps(ir::IRCode, sequence::Vector{Int})::Tuple{Tuple, Vector{Any}}
    operands, steps = Any[], Any[]
    function encoded(@nospecialize(value))
        known = inferred_value(ir, value)
        known isa Core.Const &&
            (isbits(known.val) || known.val isa Union{Symbol, Module}) &&
            return (Known{known.val}::DataType).instance
        value isa SSAValue && value.id in sequence && return findfirst(==(value.id), sequence)
        return -(@something findfirst(other -> other === value, operands) length(push!(operands, value)))
    end
    for index in sequence
        read = reading_call(ir, ir.stmts.stmt[index])
        step = Any[encoded(value) for value in @something read dispatched_call(ir, ir.stmts.stmt[index])]
        # In `count(iszero, m.x) == length(m.x)` the second read has the type that dispatch has found for the first.
        is_same(@nospecialize(value)) = (first = reading_call(ir, definition(ir, value))) !== nothing &&
            length(first) == length(read) &&
            all(i -> first[i] === read[i], eachindex(read))
        earlier = read === nothing ? nothing : findfirst(is_same, operands)
        push!(steps, Tuple(earlier === nothing ? step : Any[encoded(read_again), -earlier, step...]))
    end
    return Tuple(steps), operands
end

"Replaces a sequence by one call. `renamed` gets the value that stands for each result, and has those of earlier sequences."
function fuse!(ir::IRCode, sequence::Vector{Int}, users::Vector{Vector{Int}}, renamed::Dict{SSAValue, SSAValue})
    steps, operands = fused_steps(ir, sequence)
    length(operands) <= MOST_FUSED_OPERANDS || return nothing
    emit(@nospecialize(T), call...) = insert_before!(ir, last(sequence), Expr(:call, call...), T)
    results = findall(index -> users[index] ⊈ sequence, sequence)
    fused, Results = (Fused{steps, Tuple(results)}::DataType).instance, NTuple{length(results), Box}
    returned = emit(Any, fused, Any[value isa SSAValue ? get(renamed, value, value) : value for value in operands]...)
    returned = emit(Results, typeassert, returned, Results)
    for (position, index) in enumerate(sequence[results])
        result, T = emit(Any, getfield, emit(Box, getfield, returned, position), 1), type_at(ir, index)
        renamed[SSAValue(index)] = T === Any ? result : emit(T, typeassert, result, T)
    end
    return foreach(index -> Compat.erase!(ir, index), sequence)
end

"`ir` with its sequences fused. It has been rewritten, and `F` is the type of its function."
function with_fused_calls(inference::Inference, ir::IRCode, @nospecialize(F))::IRCode
    statements = ir.stmts.stmt
    tests = Int[index for index in eachindex(statements) if has_float_test(inference, ir, index)]
    isempty(tests) && return ir
    users, renamed = Vector{Int}[Int[] for _ in statements], Dict{SSAValue, SSAValue}()
    for (index, current) in enumerate(statements), value in Compat.used_values(current)
        value isa SSAValue && push!(users[value.id], index)
    end
    # What is still dispatched in a fused call is fused again. That ends because each is shorter.
    longest = F <: Fused ? length(F.parameters[1]) - 1 : typemax(Int)
    cold = cold_blocks(ir)
    for block in ir.cfg.blocks[.!cold], sequence in call_sequences(ir, block.stmts, users)
        length(sequence) <= longest && !isdisjoint(sequence, tests) && fuse!(ir, sequence, users, renamed)
    end
    Compat.rename_uses!(ir, renamed)
    return Compat.compacted(ir)
end
