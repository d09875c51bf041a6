# Finds whether a program reads which entries a sparse array stores, for `may_see_patterns`.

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

"Whether the statement was reached from the user's own code through accessors alone, and not from a library."
function is_programs_own_access(site::Site)
    for method in inlined_methods(site)
        method.name in PATTERN_ACCESSORS && continue
        library = nameof(Base.moduleroot(method.module))
        return !(library in (:SparseArrays, :LinearAlgebra, :EnzymeRS, :EnzymeRSSparseArraysExt))
    end
    return true
end

"Sets the program's flag at a read of a pattern, and redirects a read of `NO_PATTERN_READ` to that flag."
function track_patterns!(site::Site, @nospecialize(f), arguments::Vector{Any})
    f === getfield || return nothing
    T, flag = Base.unwrap_unionall(type_of(site.ir, arguments[2])), site.graph.pattern_flag
    if T === PatternFlag
        arguments[2] = QuoteNode(flag)
    elseif T isa DataType && nameof(T) in (:SparseMatrixCSC, :SparseVector)
        flag.is_set = flag.is_set || is_programs_own_access(site)
    end
    return nothing
end
