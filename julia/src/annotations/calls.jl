# An annotated call: its function, its values and its batch width.

"Stands for the argument `T` in a tuple, whose own type would say only `DataType`."
struct TypeArgument{T} end

wrap_type(x) = x
wrap_type(::Type{T}) where {T} = TypeArgument{T}()
unwrap_type(x) = x
unwrap_type(::TypeArgument{T}) where {T} = T

"The expression `value` of type `T`, or the type that it stands for."
argument_code(@nospecialize(T), value) = T <: TypeArgument ? QuoteNode(T.parameters[1]) : value

"This package's counterpart of another's mode, annotation or annotation type."
own(x) = x

annotate(f::Annotation) = f
annotate(f::F) where {F} = (x = own(f); x isa Annotation ? x : Const(x))
annotate(::Type{F}) where {F} = Const(F)

primal(a::Annotation) = a.val
primal(a::Const{<:Type}) = wrap_type(a.val)

"The number of shadows, and whether derivatives are returned as tuples of that length."
struct Batch{W, Tupled} end

batch_size(::Batch{W}) where {W} = W
Config(mode::Mode, ::Batch{W}) where {W} = Config(mode, Val(W))

pack(::Batch{W, Tupled}, lanes::Tuple) where {W, Tupled} = Tupled ? lanes : lanes[1]
each_lane(f::F, ::Batch{W}) where {F, W} = ntuple(f, Val(W))
