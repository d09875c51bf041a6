# Helpers that take an annotated call apart into its function, its values and its batch width.

"""
Stands for a type that is passed as an argument. In a tuple the type `T` itself would be inferred only as `DataType`,
and the derivative could not be specialised for it.
"""
struct TypeArgument{T} end

wrap_type(x) = x
wrap_type(::Type{T}) where {T} = TypeArgument{T}()
unwrap_type(x) = x
unwrap_type(::TypeArgument{T}) where {T} = T

"In generated code, the argument for the expression `value` of type `T`. A `TypeArgument` is unwrapped."
argument_code(@nospecialize(T), value) = T <: TypeArgument ? QuoteNode(T.parameters[1]) : value

"Converts a mode, an annotation or an annotation type to one that the API works with. EnzymeCore's are in its extension."
own(x) = x

function own(a::BatchDuplicatedFunc{T, W, Func}) where {T, W, Func}
    shadows = Base.issingletontype(Func) ? Func.instance() : nothing
    shadows isa NTuple{W, T} || refuse_batch_type(BatchDuplicatedFunc, T, typeof(shadows))
    return BatchDuplicated(a.val, shadows)
end

annotate(f::Annotation) = f
annotate(f::F) where {F} = (x = own(f); x isa Annotation ? x : Const(x))
annotate(::Type{F}) where {F} = Const(F)

primal(a::Annotation) = a.val
primal(a::Const{<:Type}) = wrap_type(a.val)

"A call's width `W`, and whether each derivative is returned as a tuple of `W` lanes, as it is for batched arguments."
struct Batch{W, Tupled} end

batch_size(::Batch{W}) where {W} = W
Config(mode::Mode, ::Batch{W}) where {W} = Config(mode, Val(W))

pack(::Batch{W, Tupled}, lanes::Tuple) where {W, Tupled} = Tupled ? lanes : lanes[1]
each_lane(f::F, ::Batch{W}) where {F, W} = ntuple(f, Val(W))
