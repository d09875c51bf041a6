# On a device `ignore_derivatives` cannot give an array a temporary shadow. Its own code leaves a mark on each float and
# pointer instead. The mark is a selection that LLVM removes as soon as it optimises.

function inactive_selection(type::String)::String
    return """
    declare i1 @llvm.expect.i1(i1, i1)
    define $type @mark($type %value) alwaysinline {
        %always = call i1 @llvm.expect.i1(i1 true, i1 true)
        %marked = select i1 %always, $type %value, $type zeroinitializer, !enzyme_inactive !0
        ret $type %marked
    }
    !0 = !{}"""
end

@generated function mark_leaves(x::T) where {T}
    parts = Any[]
    for leaf in leaves(T)
        part, L = read_leaf(:x, leaf), leaf.type
        code = (inactive_selection(llvm_type(L)), "mark")
        is_marked = is_float(leaf) || is_pointer(leaf)
        push!(parts, is_marked ? :(Base.llvmcall($code, $L, Tuple{$L}, $part)) : part)
    end
    return Expr(:block, Expr(:meta, :inline), build!(T, parts))
end

"Returns the plain value `x`, with each float and pointer marked as having no derivative."
Base.@assume_effects :total @inline mark_inactive(x) = mark_leaves(x)
