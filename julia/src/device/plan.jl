# Decides, from types alone, which scalars a derivative on a device takes and returns, and which of them are active. The
# kernel's call and the derivative are generated separately, each from the same `DevicePlan`, so that they agree.
# `crates/enzymers-core/src/device/entry.rs` gives the order of the scalars.

"""
A request for a derivative that a kernel calls. `Sweep` is `:whole`, `:launched` for that with a `LaunchMode`, or in split
mode `:augmented` for the forward sweep and `:pullback` for the reverse sweep. `RA` is the return activity, `Call` the tuple
type of the annotated function and arguments, and `R` the type of the function's result.
"""
struct DeviceCall{Sweep, K <: KernelMode, RA, Call <: Tuple, R} end

"The type of `primal(a)` for an annotation of type `A`."
function kernel_operand_type(@nospecialize(A::DataType))
    T = A.parameters[1]
    return A <: Const && Base.isType(T) ? TypeArgument{T.parameters[1]} : T
end

"Whether `T` is mutable and holds no pointers, like `Ref{Float32}`. Its fields are copied to the derivative and back."
function is_plain_mutable(@nospecialize(T))::Bool
    (T isa DataType && isconcretetype(T) && ismutabletype(T) && fieldcount(T) > 0) || return false
    (T <: Union{GenericMemory, Opaque} || !all(isbitstype, fieldtypes(T))) && return false
    return !any(is_pointer, leaves(T))
end

"Whether a kernel could pass these annotated arguments to a derivative."
function fits_device(@nospecialize(Call::DataType))::Bool
    for A in Call.parameters
        A <: Annotation || return false
        isbitstype(kernel_operand_type(A)) || is_plain_mutable(kernel_operand_type(A)) || return false
    end
    return true
end

# Generated, because Julia does not constant-fold a call that may reach a method which a GPU's compiler overrides.
@generated is_for_device(call::Tuple) = fits_device(call)

"The function or one of its arguments. `active` says for each of its `leaves` whether that has a derivative."
struct KernelOperand
    annotation::DataType
    type::DataType
    leaves::Vector{Leaf}
    active::Vector{Bool}
end

function KernelOperand(@nospecialize(A::DataType), is_forward::Bool)
    T = kernel_operand_type(A)
    floats_are_active = is_forward || A <: Union{Active, Mixed} || ismutabletype(T)
    active = Bool[]
    for leaf in leaves(T)
        # An untyped pointer may point to floats. It counts as active, so that the core refuses to read them through it.
        has_floats = holds_floats(leaf.type) || is_pointer(leaf) && leaf.type.parameters[1] in (Nothing, UInt8)
        push!(
            active,
            has_floats && (is_pointer(leaf) ? !(A <: Union{Const, Active}) : !(A <: Const) && floats_are_active),
        )
    end
    return KernelOperand(A, T, leaves(T), active)
end

"What a `DeviceCall` asks for. `sweep` is `:forward`, `:reverse`, `:augmented` or `:pullback`."
struct DevicePlan
    sweep::Symbol
    mode::Mode
    width::Int
    # Whether each derivative is returned as a tuple of lanes.
    tupled::Bool
    operands::Vector{KernelOperand}
    result::DataType
    # Whether the result has a derivative.
    wanted::Bool
    is_launched::Bool
end

"Throws if a device cannot compute this derivative."
function DevicePlan(@nospecialize(request::DataType))
    sweep, K, RA, Call, R = request.parameters
    mode = K.parameters[1].instance
    is_launched = sweep === :launched
    is_launched && (sweep = :whole)
    is_known = sweep === :whole ?
        mode isa ForwardMode || mode isa ReverseMode && !is_holomorphic(mode) :
        mode isa ReverseModeSplit
    is_known ||
        refuse(
            "Use `Forward` or `Reverse`, or a split reverse mode with `autodiff_deferred_thunk`.",
            "This mode is not available on a device.",
        )
    width, tupled = typeof(check_annotations(mode, RA, Call)).parameters
    fits_device(Call) ||
        refuse(
            "Pass plain values, device arrays, or a `Ref` of a plain value.",
            "A device cannot differentiate a call with the arguments ",
            Call,
            ".",
        )
    check_device_result(mode, RA, R)
    for (position, A) in enumerate(Call.parameters[2:end])
        mode isa ReverseMode && cannot_receive(A) && refuse_immutable_shadow(A, position)
    end
    operands = KernelOperand[KernelOperand(A, mode isa ForwardMode) for A in Call.parameters]
    wanted = mode isa ForwardMode ? wants_tangent(RA, R) : !(RA <: Const) && holds_floats(R)
    sweep === :whole && (sweep = mode isa ForwardMode ? :forward : :reverse)
    return DevicePlan(sweep, mode, width, tupled, operands, R, wanted, is_launched)
end

function check_device_result(@nospecialize(mode::Mode), @nospecialize(RA), @nospecialize(R))
    R === Union{} &&
        refuse("Check that it has a method for these arguments.", "The differentiated function always throws.")
    isbitstype(R) ||
        refuse(
            "Make the function type-stable and return a plain value, or `nothing`.",
            "On a device a differentiated function cannot return a value of type ",
            R,
            ".",
        )
    check_result_type(RA, R)
    RA <: Const && return nothing
    has_mutable_floats(R) &&
        refuse(
            "Use the return activity `Const`.",
            "On a device a result of type ",
            R,
            ", which holds pointers, cannot have a derivative.",
        )
    mode isa ReverseMode && !(R <: Float) && !needs_no_seed(RA, R) && refuse_result(R)
    mode isa ReverseModeSplit &&
        !(RA <: Active) &&
        refuse("Use `Active` or `Const`.", "On a device a split mode does not take the return activity ", RA, ".")
    return nothing
end

parameter_types(plan::DevicePlan) = DataType[leaf.type for operand in plan.operands for leaf in operand.leaves]

"The scalars that the root returns, and whether each has a derivative."
function root_results(plan::DevicePlan)::Vector{Tuple{DataType, Bool}}
    results = Tuple{DataType, Bool}[(leaf.type, plan.wanted && is_float(leaf)) for leaf in leaves(plan.result)]
    for operand in plan.operands
        ismutabletype(operand.type) || continue
        for (leaf, active) in zip(operand.leaves, operand.active)
            push!(results, (leaf.type, active))
        end
    end
    return results
end

"""
The function that the core differentiates. It takes the leaves of a function and its arguments, whose types are
`Primals`, rebuilds those values and makes the call. It returns the leaves of the result and of each mutable value.
"""
struct DeviceRoot{Primals <: Tuple, R} end

@generated function (::DeviceRoot{Primals, R})(scalars::Vararg{Any, N}) where {Primals, R, N}
    parts, body = Any[:(getfield(scalars, $i)) for i in 1:N], Expr(:block)
    values, returned = Any[], Any[read_leaf(:result, leaf) for leaf in leaves(R)]
    for (i, T) in enumerate(Primals.parameters)
        name = Symbol(:value, i)
        push!(body.args, :($name = $(build!(T, parts))))
        push!(values, argument_code(T, name))
        ismutabletype(T) && append!(returned, Any[read_leaf(name, leaf) for leaf in leaves(T)])
    end
    push!(body.args, :(result = $(Expr(:call, values...))::$R), Expr(:tuple, returned...))
    return body
end

function root_type(plan::DevicePlan)::DataType
    return DeviceRoot{Tuple{(operand.type for operand in plan.operands)...}, plan.result}
end
