# Tells the core the types of boxed values, where only inference knows them.
#
# The core learns the type of a loaded pointer from the layout of the object that it was loaded from. That fails where
# the declared type is abstract and inference has narrowed it, so each such value passes through a marker:
#
#     %1 = memoryrefget(...)::Any            %1 = memoryrefget(...)::Any
#     %2 = typeassert(%1, Vector{Float64})   %2 = typeassert(%1, Vector{Float64})
#                                            %3 = enzymers.typed(%2, Vector{Float64})

"Builtins that return a box from Julia's runtime, or one whose type they have only checked."
const UNTYPED_BUILTINS = Any[
    Compat._apply_iterate,
    Core.invoke,
    Core.invokelatest,
    Core.invoke_in_world,
    Compat._call_in_world_total,
    Compat._svec_ref,
    getglobal,
    swapglobal!,
    modifyglobal!,
    replaceglobal!,
    swapfield!,
    modifyfield!,
    replacefield!,
    Core.memoryrefswap!,
    Core.memoryrefmodify!,
    Core.memoryrefreplace!,
]

function declared_field_type(ir::IRCode, arguments::Vector{Any})
    owner, name = type_of(ir, arguments[2]), constant(ir, arguments[3])
    (owner isa DataType && isconcretetype(owner) && owner !== Module) || return Any
    types = Base.datatype_fieldtypes(owner)
    index = name isa Symbol ? Base.fieldindex(owner, name, false) : name isa Int ? name : 0
    1 <= index <= length(types) && return types[index]
    return !isempty(types) && all(T -> T === types[1], types) ? types[1] : Any
end

"The type that the core can work out for statement `index` without inference, such as a field's declared type."
function declared_type(ir::IRCode, index::Int)
    current, inferred = ir.stmts.stmt[index], type_at(ir, index)
    current isa PiNode && return operand_type(ir, current.val)
    current isa GlobalRef && return inferred_value(ir, current) isa Core.Const ? inferred : Any
    current isa Expr || return inferred
    arguments = current.args
    current.head === :the_exception && return Any
    current.head === :invoke && return (arguments[1]::CodeInstance).rettype
    current.head === :foreigncall &&
        return isbitstype(inferred) && ForeignCall(current).result === inferred ? inferred : Any
    (current.head === :new || current.head === :splatnew) &&
        return constant(ir, arguments[1]) === nothing ? Any : inferred
    current.head === :call || return inferred
    f = constant(ir, arguments[1])
    (f isa Core.Builtin && !any(g -> g === f, UNTYPED_BUILTINS)) || return Any
    length(arguments) >= 3 || return inferred
    f === typeassert && return operand_type(ir, arguments[2])
    f === getfield && return declared_field_type(ir, arguments)
    if f === Core.memoryrefget
        reference = type_of(ir, arguments[2])
        return isconcretetype(reference) ? (reference::DataType).parameters[2] : Any
    elseif f === Core.memorynew
        return constant(ir, arguments[2]) === nothing ? Any : inferred
    end
    return inferred
end

"The type that the core knows an operand to have. A union that Julia keeps as an untyped box counts as `Any`."
function operand_type(ir::IRCode, @nospecialize(value))
    T = type_of(ir, value)
    T isa Union || return T
    value isa Argument && return has_one_layout(T) ? T : Any
    value isa SSAValue || return T
    # Only concrete types get markers, so the core knows nothing of a union that inference narrowed from a wider type.
    return declared_type(ir, value.id) isa Union ? T : Any
end

has_one_layout(T::Union) = count(member -> !Base.issingletontype(member), Base.uniontypes(T)) == 1

"Whether the core cannot tell that a value of the `declared` type is a `T`."
function needs_marker(@nospecialize(declared), @nospecialize(T))
    (T isa DataType && isconcretetype(T) && declared !== T && declared !== Union{}) || return false
    (Base.issingletontype(T) || T <: Type || isconcretetype(declared)) && return false
    declared isa Union || return true
    is_member = any(member -> member === T, Base.uniontypes(declared))
    return !(is_member && (isbitstype(T) || has_one_layout(declared)))
end

typed_marker(@nospecialize(value), T::DataType) = marker("typed", Ref{T}, Core.svec(Any, Any), Any[value, T])

"`value`, or a marker for it that is inserted before statement `index`."
function narrowed!(ir::IRCode, index::Int, @nospecialize(value), @nospecialize(T))
    (value isa Union{SSAValue, Argument} && needs_marker(type_of(ir, value), T)) || return value
    return insert_before!(ir, index, typed_marker(value, T), T)
end

function mark_phi!(ir::IRCode, phi::PhiNode, @nospecialize(T))
    for (i, predecessor) in enumerate(phi.edges)
        (predecessor > 0 && isassigned(phi.values, i)) || continue
        value, block = phi.values[i], ir.cfg.blocks[predecessor]
        # The marker goes at the end of the predecessor. If that block branches, the value may have another type on its
        # other edge, so it gets no marker.
        terminator = ir.stmts.stmt[last(block.stmts)]
        terminator isa Core.GotoNode || continue
        phi.values[i] = narrowed!(ir, last(block.stmts), value, T)
    end
    return nothing
end

"Marks the operands of a phi, a return or an `invoke` that expects a narrower type than the operand has."
function mark_operands!(ir::IRCode, index::Int, @nospecialize(return_type))
    current = ir.stmts.stmt[index]
    if current isa PhiNode
        mark_phi!(ir, current, type_at(ir, index))
    elseif current isa ReturnNode && isdefined(current, :val)
        ir.stmts.stmt[index] = ReturnNode(narrowed!(ir, index, current.val, return_type))
    elseif current isa Expr && current.head === :invoke
        signature = ((current.args[1]::CodeInstance).def::MethodInstance).specTypes::DataType
        for i in 2:length(current.args)
            current.args[i] = narrowed!(ir, index, current.args[i], signature.parameters[i - 1])
        end
    end
    return nothing
end

function mark_types!(ir::IRCode, @nospecialize(return_type))
    cold, results = cold_blocks(ir), Int[]
    for (number, block) in enumerate(ir.cfg.blocks), index in block.stmts
        cold[number] && continue
        T = type_at(ir, index)
        isconcretetype(T) && needs_marker(declared_type(ir, index), T) && push!(results, index)
        mark_operands!(ir, index, return_type)
    end
    # The statement moves up and the marker takes its place, so that no use needs to change.
    for index in results
        T = type_at(ir, index)::DataType
        moved = insert_before!(ir, index, ir.stmts.stmt[index], T)
        ir.stmts.stmt[index] = typed_marker(moved, T)
    end
    return nothing
end
