# Finds whether user code reads the sparsity pattern of a sparse array, and sets the call graph's `PatternFlag` if so.
# `sparse` and `dropzeros` may keep a zero that has a derivative only while no code could notice the extra entry. They
# read the flag at run time, through `may_see_patterns` (`overlays/patterns.jl`).

const PATTERN_ACCESSORS = (
    :getproperty,
    :nnz,
    :nonzeros,
    :nonzeroinds,
    :rowvals,
    :nzrange,
    :getcolptr,
    :getrowval,
    :getnzval,
    :findnz,
)

"Whether the innermost frame of the statement that is not an accessor is user code, rather than a matrix library."
function is_programs_own_access(cursor::Cursor)
    for method in inlined_methods(cursor)
        method.name in PATTERN_ACCESSORS && continue
        library = nameof(Base.moduleroot(method.module))
        return !(library in (:SparseArrays, :LinearAlgebra, :EnzymeRS, :EnzymeRSSparseArraysExt))
    end
    return true
end

"Sets the graph's flag if user code reads a field of a sparse array. Redirects reads of `NO_PATTERN_READ` to it."
function track_patterns!(cursor::Cursor, @nospecialize(f), arguments::Vector{Any})
    f === getfield || return nothing
    T, flag = Base.unwrap_unionall(type_of(cursor.ir, arguments[2])), cursor.graph.pattern_flag
    if T === PatternFlag
        arguments[2] = QuoteNode(flag)
    elseif T isa DataType && nameof(T) in (:SparseMatrixCSC, :SparseVector)
        flag.is_set = flag.is_set || is_programs_own_access(cursor)
    end
    return nothing
end
