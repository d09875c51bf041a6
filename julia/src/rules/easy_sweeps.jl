# The sweeps of an `@easy_rule`, which multiply its partial derivatives with tangents and with adjoints.
#
# A partial derivative is by the elements of an array, and a shadow holds the derivatives of its stored floats. For a range, a
# `Symmetric` or a `Vector{Real}` with integers those differ, so the map from the one to the other is differentiated
# (`api/elements.jl`).

"Whether a value stores each of its elements once, and nothing else."
stores_elements(_) = true
stores_elements(x::StridedArray) = isconcretetype(eltype(x))
stores_elements(x::Union{Adjoint, Transpose}) = stores_elements(parent(x))
stores_elements(x::T) where {T <: AbstractArray} = fieldcount(T) == 1 &&
    fieldtype(T, 1) <: Tuple{Vararg{eltype(T)}} &&
    nfields(getfield(x, 1)) == length(x)

"`element_tangents(x, dx)` is an `Array` of the tangents of the elements of `x`."
function element_tangents end

"`pull_elements(x::Annotation, adjoints)` adds the adjoints of the elements to the shadow of `x`, or returns them if it is `Active`."
function pull_elements end

"`is_own_basis(y)` says whether each element of `y` is zero or a stored float that is no other element."
function is_own_basis end

"One value for each lane, as rules return them."
by_lane(f::F, config::RuleConfig) where {F} = width(config) == 1 ? f(1) : ntuple(f, Val(width(config)))

"One lane of what [`by_lane`](@ref) gave, or of the shadows of an annotation."
in_lane(config::RuleConfig, lanes, lane::Int) = width(config) == 1 ? lanes : lanes[lane]

outputs(y) = y isa Tuple ? y : (y,)

function check_rows(f::Const, y, partials::Tuple)
    return length(outputs(y)) == length(partials) ||
        refuse(
            "Give one tuple of partial derivatives for each result.",
            "The `@easy_rule` for `",
            f.val,
            "` has ",
            length(partials),
            " tuples for ",
            length(outputs(y)),
            " results.",
        )
end

function check_results(f::Const, y, args::Tuple)
    is_alias(result, x::Annotation) = result isa AbstractArray &&
        x.val isa AbstractArray &&
        Base.mightalias(result, x.val)
    return foreach(outputs(y)) do result
        is_usable = (stores_elements(result) || is_own_basis(result)) && !any(x -> is_alias(result, x), args)
        return is_usable ||
            refuse(
                "Return a copy, as from `collect`, or write the rule in full.",
                "The `@easy_rule` for `",
                f.val,
                "` has a result that shares memory with an argument, or that does not store each element once.",
            )
    end
end

"`total + term` in the type and the shape of `total`, in place if that is possible."
add_term(total::Real, term) = oftype(total, total + real(sum(term)))
add_term(total::Number, term) = oftype(total, total + sum(term))

function add_term(total::AbstractArray, term)
    shaped = reshape(eltype(total) <: Real ? real(term) : term, size(total))
    return isbits(total) ? oftype(total, total + shaped) : (total .+= shaped)
end

push_term(total, ::Nothing, _) = total
push_term(total::Integer, _, _) = total
push_term(total::Integer, ::Nothing, _) = total

function push_term(total, partial, dx)
    partial isa AbstractArray && dx isa AbstractArray || return add_term(total, partial * dx)
    return add_term(total, reshape(partial, length(total), length(dx)) * vec(dx))
end

function pull_term(total, partial, dy)
    (partial === nothing || dy isa Integer) && return total
    partial isa AbstractArray || return add_term(total, partial' * dy)
    dy isa AbstractArray || return add_term(total, conj(partial) * dy)
    return add_term(total, reshape(partial, length(dy), length(total))' * vec(dy))
end

function easy_forward(config::FwdConfig, f::Const, y, partials::Tuple, args::Tuple)
    check_rows(f, y, partials)
    needs_shadow(config) || return y
    check_results(f, y, args)
    tangents(x, dx) = stores_elements(x) ? dx : element_tangents(x, dx)
    dys = by_lane(config) do lane
        dxs = map(x -> x isa Const ? nothing : tangents(x.val, in_lane(config, x.dval, lane)), args)
        totals = map(outputs(make_zero(y)), partials) do start, row
            return foldl((total, term) -> push_term(total, term...), map(tuple, row, dxs); init = start)
        end
        return y isa Tuple ? totals : totals[1]
    end
    return width(config) == 1 ? Duplicated(y, dys) : BatchDuplicated(y, dys)
end

function easy_augmented(config::RevConfig, f::Const, ::Type{RT}, y, partials::Tuple, args::Tuple) where {RT}
    check_rows(f, y, partials)
    RT <: Const || check_results(f, y, args)
    shadow(_) = RT <: Mixed ? Ref(make_zero(y)) : make_zero(y)
    dys = needs_shadow(config) ? by_lane(shadow, config) : nothing
    # A partial derivative may be an argument or the result, which may change.
    kept(partial) = partial isa AbstractArray && !isbits(partial) ? collect(partial) : partial
    return AugmentedReturn(y, dys, (map(row -> map(kept, row), partials), dys))
end

"The adjoint of the result in one lane, or `nothing`. `dys` are the shadows that the rule returned."
function result_adjoint(config::RevConfig, seed, dys, lane::Int)
    seed isa Type || return in_lane(config, seed, lane).val
    seed <: Const && return nothing
    return seed <: Mixed ? in_lane(config, dys, lane)[] : in_lane(config, dys, lane)
end

function easy_reverse(config::RevConfig, seed, (partials, dys)::Tuple, args::Tuple)
    return map(args, map(tuple, partials...)) do x, column
        x isa Const && return nothing
        derivatives = by_lane(config) do lane
            start = x isa Active ? make_zero(x.val) : in_lane(config, x.dval, lane)
            dy = result_adjoint(config, seed, dys, lane)
            dy === nothing && return start
            terms = map(tuple, column, outputs(dy))
            pull(init) = foldl((total, term) -> pull_term(total, term...), terms; init)
            stores_elements(x.val) && return pull(start)
            lane_of_x = x isa Active ? x : (x isa Mixed ? MixedDuplicated : Duplicated)(x.val, start)
            return pull_elements(lane_of_x, pull(zero(float.(collect(x.val)))))
        end
        return x isa Active ? derivatives : nothing
    end
end
