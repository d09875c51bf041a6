# Options of Enzyme.jl that are accepted, so that its programs run, and that change nothing here.

"""
    set_runtime_activity(mode, on = true)

Returns `mode`. Memory that is constant or active depending on the data is always handled.
"""
set_runtime_activity(mode::Mode, _ = true) = mode

"""
    clear_runtime_activity(mode)

Returns `mode`. The handling of activity that depends on the data cannot be turned off.
"""
clear_runtime_activity(mode::Mode) = mode

"""
    runtime_activity(mode)
    runtime_activity(config)

`true` for a mode, since activity that depends on the data is always handled. `false` for the
configuration of a rule, which never gets a value as its own shadow.
"""
runtime_activity(::Mode) = true

"""
    set_err_if_func_written(mode)

Returns `mode`. Values that pass through a function's captured buffers keep their derivatives, so
writing to those is no error.
"""
set_err_if_func_written(mode::Mode) = mode

"""
    clear_err_if_func_written(mode)

Returns `mode`. A function may always write to the buffers that it has captured.
"""
clear_err_if_func_written(mode::Mode) = mode

"""
    ReverseSplitModified(mode, Val(flags))

Returns `mode`. Every argument may always be overwritten between the two sweeps.
"""
ReverseSplitModified(mode::ReverseModeSplit, ::Val) = mode

abstract type ABI end

"""
    FFIABI

A tag that [`set_abi`](@ref) accepts, and that has no effect.
"""
struct FFIABI <: ABI end

"""
    InlineABI

A tag that [`set_abi`](@ref) accepts, and that has no effect.
"""
struct InlineABI <: ABI end

"""
    NonGenABI

A tag that [`set_abi`](@ref) accepts, and that has no effect.
"""
struct NonGenABI <: ABI end

"""
    DefaultABI

Another name for [`FFIABI`](@ref), a tag that has no effect.
"""
const DefaultABI = FFIABI

"""
    set_abi(mode, tag)

Returns `mode`. There is one way of calling a derivative, whichever tag is given.
"""
set_abi(mode::Mode, ::Type{<:ABI}) = mode
