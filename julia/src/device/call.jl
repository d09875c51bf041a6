# Generates the code in a kernel that calls a derivative. It takes the annotated arguments apart into scalars, calls the
# derivative's address, and builds the results from the scalars that come back. For `Reverse` on `f(x::Active{Float32},
# a::Duplicated{V})`, where a `V` is a pointer and a length, that is:
#
#     size(a.val) == size(a.dval) || throw(SHADOW_SIZE)
#     results = address(x.val, a.val.pointer, a.dval.pointer, 4 * a.val.length, a.val.length, 1f0)
#     return ((results[2], nothing),)

const SHADOW_SIZE = EnzymeRSError("A shadow does not have the size of its array.")
const SAME_OBJECT = EnzymeRSError("On a device two arguments cannot be the same mutable object.")

"""
A builder for the generated code: statements `before` and `after` the call, and the call's `arguments` with their types
in `parameters`. `pass!` and `receive!` append to it, so they must be called in the order of `device/entry.rs`.
"""
struct KernelCall
    plan::DevicePlan
    before::Vector{Any}
    arguments::Vector{Any}
    parameters::Vector{DataType}
    # The types of the results that the code so far has asked for.
    results::Vector{DataType}
    after::Vector{Any}
end

function pass!(site::KernelCall, @nospecialize(value), leaf::Leaf)
    push!(site.arguments, read_leaf(value, leaf))
    return push!(site.parameters, leaf.type)
end

"The expression for the next result of the derivative."
function receive!(site::KernelCall, leaf::Leaf)::Expr
    push!(site.results, leaf.type)
    return :(getfield(results, $(length(site.results))))
end

annotation_code(i::Int) = :(getfield(call, $i))
value_code(i::Int) = :(getfield($(annotation_code(i)), :val))

"The expression for one lane's shadow of operand `i`, which for a mixed annotation is still inside its `Ref`."
function given_code(plan::DevicePlan, i::Int, lane::Int)::Expr
    shadows = :(getfield($(annotation_code(i)), :dval))
    return plan.operands[i].annotation <: Batched ? :(getfield($shadows, $lane)) : shadows
end

function shadow_code(plan::DevicePlan, i::Int, lane::Int)::Expr
    given = given_code(plan, i, lane)
    return plan.operands[i].annotation <: Mixed ? :($given[]) : given
end

"Adds the checks of sizes and of aliasing, which cannot be made from the types."
function check_operands!(site::KernelCall)
    (; plan, before) = site
    for (i, operand) in enumerate(plan.operands)
        value = value_code(i)
        if operand.type <: AbstractArray && operand.annotation <: Union{Single, Batched}
            for lane in 1:(plan.width)
                shadow = shadow_code(plan, i, lane)
                push!(before, :(size($value) == size($shadow) || throw($SHADOW_SIZE)))
            end
        end
        ismutabletype(operand.type) || continue
        for j in 1:(i - 1)
            plan.operands[j].type === operand.type &&
                push!(before, :($value === $(value_code(j)) && throw($SAME_OBJECT)))
        end
    end
    return nothing
end

"The expression for the bytes that a pointer in `value`, a `T`, leads to. Unless an array holds it, that is one element."
function extent_code(@nospecialize(value), @nospecialize(T::DataType), leaf::Leaf)
    element, path = leaf.type.parameters[1], leaf.path[1:(end - 1)]
    bytes, Owner = isbitstype(element) ? max(sizeof(element), 1) : 1, foldl(fieldtype, path; init = T)
    return Owner <: AbstractArray{element} ? :($bytes * Int(length($(read_leaf(value, Leaf(Owner, path)))))) : bytes
end

function pass_operands!(site::KernelCall)
    (; plan) = site
    for (i, operand) in enumerate(plan.operands), (leaf, active) in zip(operand.leaves, operand.active)
        pass!(site, value_code(i), leaf)
        has_lanes = active && (plan.sweep === :forward || is_pointer(leaf))
        for lane in 1:(has_lanes ? plan.width : 0)
            pass!(site, shadow_code(plan, i, lane), leaf)
        end
        is_pointer(leaf) && pass!(site, extent_code(value_code(i), operand.type, leaf), Leaf(Int, Int[]))
    end
    return nothing
end

"Passes the adjoints of the result, and those of the final contents of the mutable arguments."
function pass_seeds!(site::KernelCall)
    (; plan) = site
    for leaf in leaves(plan.result), lane in 1:(plan.width)
        (plan.wanted && is_float(leaf)) || continue
        given = plan.tupled ? :(getfield(seeds::NTuple{$(plan.width), Any}, $lane)) : :seeds
        pass!(site, plan.sweep === :reverse ? converted(plan.result, 1) : :(convert($(plan.result), $given)), leaf)
    end
    for (i, operand) in enumerate(plan.operands)
        ismutabletype(operand.type) || continue
        for leaf in operand.leaves[operand.active], lane in 1:(plan.width)
            pass!(site, shadow_code(plan, i, lane), leaf)
        end
    end
    return nothing
end

"Adds statements that set the fields of the mutable `object` of type `T` from `parts`, the expressions for its leaves."
function write_back!(site::KernelCall, @nospecialize(object), @nospecialize(T::DataType), parts::Vector{Any})
    for i in 1:fieldcount(T)
        field = build!(fieldtype(T, i), parts)
        isconst(T, i) || push!(site.after, :(setfield!($object, $i, $field)))
    end
    return nothing
end

"Adds statements that assign the function's result to `y`, and copy the final contents of mutable arguments back."
function receive_primals!(site::KernelCall)
    (; plan) = site
    parts = Any[receive!(site, leaf) for leaf in leaves(plan.result)]
    push!(site.after, :(y = $(build!(plan.result, parts))))
    for (i, operand) in enumerate(plan.operands)
        ismutabletype(operand.type) || continue
        write_back!(site, value_code(i), operand.type, Any[receive!(site, leaf) for leaf in operand.leaves])
    end
    return nothing
end

"""
For each lane, the expressions for the leaves of a shadow. An active float is the derivative's next result, and any
other leaf is copied from `others[lane]`.
"""
function receive_lanes!(site::KernelCall, leaves::Vector{Leaf}, active::Vector{Bool}, others::Vector{Any})
    lanes = Vector{Any}[Any[] for _ in others]
    for (leaf, is_active) in zip(leaves, active), (parts, other) in zip(lanes, others)
        push!(parts, is_active && is_float(leaf) ? receive!(site, leaf) : read_leaf(other, leaf))
    end
    return lanes
end

"The expression for the derivatives of an immutable `value`. Their fields that are not floats are copied from it."
function receive_values!(site::KernelCall, @nospecialize(T::DataType), @nospecialize(value))
    all = leaves(T)
    lanes = receive_lanes!(site, all, Bool[true for _ in all], Any[value for _ in 1:(site.plan.width)])
    values = Any[build!(T, parts) for parts in lanes]
    return site.plan.tupled ? Expr(:tuple, values...) : values[1]
end

"Updates the shadows of a mutable argument, or adds to those of a mixed one."
function receive_shadows!(site::KernelCall, i::Int)
    (; plan), operand = site, site.plan.operands[i]
    shadows = Any[shadow_code(plan, i, lane) for lane in 1:(plan.width)]
    for (lane, parts) in enumerate(receive_lanes!(site, operand.leaves, operand.active, shadows))
        if ismutabletype(operand.type)
            write_back!(site, shadows[lane], operand.type, parts)
            continue
        end
        for (k, leaf) in enumerate(operand.leaves)
            is_float(leaf) && (parts[k] = :($(read_leaf(shadows[lane], leaf)) + $(parts[k])))
        end
        push!(site.after, :($(given_code(plan, i, lane))[] = $(build!(operand.type, parts))))
    end
    return nothing
end

"Updates the shadows of mutable arguments, and returns the expression for the result's tangents if those are wanted."
function receive_tangents!(site::KernelCall)::Vector{Any}
    (; plan), R = site, site.plan.result
    model = R <: Number && !holds_floats(R) ? :(zero(y)) : :y
    tangents = plan.wanted ? Any[receive_values!(site, R, model)] : Any[]
    for (i, operand) in enumerate(plan.operands)
        ismutabletype(operand.type) && any(operand.active) && receive_shadows!(site, i)
    end
    return tangents
end

"The expression for `(d1, ..., dn)`."
function receive_adjoints!(site::KernelCall)::Expr
    derivatives = Any[]
    for (i, operand) in enumerate(site.plan.operands)
        has_floats = any(is_float, operand.leaves[operand.active])
        is_returned = has_floats && operand.annotation <: Active
        push!(derivatives, is_returned ? receive_values!(site, operand.type, value_code(i)) : nothing)
        has_floats && !is_returned && receive_shadows!(site, i)
    end
    return Expr(:tuple, derivatives[2:end]...)
end

function call_code(plan::DevicePlan)::Expr
    site = KernelCall(plan, Any[], Any[], DataType[], DataType[], Any[])
    check_operands!(site)
    plan.is_launched && pass!(site, :(UInt8(tape[])), Leaf(UInt8, Int[]))
    pass_operands!(site)
    plan.sweep in (:reverse, :pullback) && pass_seeds!(site)
    plan.sweep in (:augmented, :pullback) && pass!(site, :tape, Leaf(Ptr{Cvoid}, Int[]))
    plan.sweep === :pullback || receive_primals!(site)
    value = needs_primal(plan.mode) && plan.sweep !== :pullback ? Any[:y] : Any[]
    returned = if plan.sweep === :augmented
        isempty(value) ? nothing : :y
    else
        derivatives = plan.sweep === :forward ? receive_tangents!(site) : Any[receive_adjoints!(site)]
        Expr(:tuple, derivatives..., value...)
    end
    plan.is_launched && push!(site.after, :(tape[] = $(receive!(site, Leaf(UInt8, Int[]))) != 0))
    call = indirect_call(:address, site.arguments, site.parameters, site.results)
    return Expr(:block, Expr(:meta, :inline), site.before..., :(results = $call), site.after..., :(return $returned))
end

"""
Calls the derivative at `address`. `seeds` has the adjoints of the result for a `:pullback`, and
`tape` is the address of a split mode's tape, or the flag of a `LaunchMode`.
"""
@generated function call_on_device(address::Ptr{Cvoid}, request::DeviceCall, call::Tuple, seeds, tape)
    try
        return call_code(DevicePlan(request))
    catch error
        error isa EnzymeRSError || rethrow()
        # GPUCompiler reports this error later, when it asks for the derivative and the same plan is made again.
        return :(Base.inferencebarrier(nothing))
    end
end

"The code that calls the function at `address`, and gives its results as a tuple."
function indirect_call(
    @nospecialize(address),
    arguments::Vector{Any},
    parameters::Vector{DataType},
    results::Vector{DataType},
)::Expr
    types = String[llvm_type(T) for T in results]
    list = join(String["$(llvm_type(T)) %$i" for (i, T) in enumerate(parameters)], ", ")
    structure = length(types) == 1 ? types[1] : "{$(join(types, ", "))}"
    lines = String["%all = call $structure %0($list)"]
    # Julia lowers a tuple to an LLVM array if all its members have the same type, and otherwise to a struct.
    tuple = !isempty(types) && allequal(types) ? "[$(length(types)) x $(types[1])]" : structure
    for (i, type) in enumerate(types)
        part = length(types) == 1 ? "%all" : "%part$i"
        length(types) == 1 || push!(lines, "$part = extractvalue $structure %all, $(i - 1)")
        before = i == 1 ? "undef" : "%tuple$(i - 1)"
        push!(lines, "%tuple$i = insertvalue $tuple $before, $type $part, $(i - 1)")
    end
    push!(lines, "ret $tuple %tuple$(length(types))")
    code = isempty(types) ? "call void %0($list)\nret void" : join(lines, "\n")
    returned = isempty(types) ? Nothing : Tuple{results...}
    return :(Base.llvmcall($code, $returned, $(Tuple{Ptr{Cvoid}, parameters...}), $address, $(arguments...)))
end
