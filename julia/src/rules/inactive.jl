# Functions of Base that have no derivative.

EnzymeRules.inactive(::typeof(call_inactive), args...) = nothing

# These read the bits of a float, and give integers.
EnzymeRules.inactive(::typeof(hash), ::Float, ::UInt) = nothing
EnzymeRules.inactive(::typeof(isequal), ::T, ::T) where {T <: Float} = nothing
EnzymeRules.inactive(::typeof(write), ::IO, ::Union{Float, Array{<:Float}}) = nothing
for f in (exponent, bitstring, Base.decompose, Base.rat, Base.Math._exponent_finite_nonzero)
    @eval EnzymeRules.inactive(::typeof($f), ::Float) = nothing
end

# These keep their state in objects that have no shadows.
for f in (Random.mt_pop!, Random.gen_rand, Base.get_task_tls)
    @eval EnzymeRules.inactive(::typeof($f), _) = nothing
end

# These give positions.
for f in (sortperm, sortperm!, partialsortperm, partialsortperm!)
    @eval EnzymeRules.inactive(::typeof($f), args...) = nothing
end

# These may be inlined, because what they call is listed too. Keeping `string` out of line would
# mean inferring again almost every function that can throw.
for f in (
        string,
        print,
        println,
        printstyled,
        show,
        repr,
        summary,
        display,
        showerror,
        flush,
        write,
        unsafe_write,
        Base.print_to_string,
        Base.Ryu.writeshortest,
        Base.Ryu.writefixed,
        Base.Ryu.writeexp,
        hash,
        objectid,
        time,
        time_ns,
        sleep,
        GC.gc,
        backtrace,
        catch_backtrace,
        Base.depwarn,
        Base._assert_tostring,
        typejoin,
        Base.promote_typejoin,
        Base.CoreLogging.handle_message,
        Base.CoreLogging.handle_message_nothrow,
        Base.CoreLogging.shouldlog,
        Base.CoreLogging._invoked_shouldlog,
        Base.CoreLogging.current_logger_for_env,
        Base.CoreLogging.logging_error,
        Base.CoreLogging.min_enabled_level,
        Base.fixup_stdlib_path,
    )
    @eval EnzymeRules.inactive_noinl(::typeof($f), args...) = nothing
end
