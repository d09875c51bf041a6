"An array of the same elements, which stay its own if a vector is resized later."
pinned(x) = x
pinned(x::Vector) = Compat.wrap(Array, x.ref, size(x))
pinned(x::SubArray) = typeof(x)(pinned(x.parent), x.indices, x.offset1, x.stride1)
pinned(x::Base.ReshapedArray) = typeof(x)(pinned(x.parent), x.dims, x.mi)
