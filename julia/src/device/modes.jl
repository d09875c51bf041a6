"A mode with the device-only settings of `set_elementwise`, `set_overlapping` and `set_tape_bytes`."
struct KernelMode{M <: Mode, Elementwise, Overlapping, TapeBytes} end

const DEFAULT_TAPE_BYTES = 2048
# A kernel would not fold the power, since back ends override what that throws.
const MOST_TAPE_BYTES = 2^24

kernel_mode(mode::KernelMode) = mode
kernel_mode(::M) where {M <: Mode} = KernelMode{M, false, false, DEFAULT_TAPE_BYTES}()

host_mode(mode::Mode) = mode
host_mode(::KernelMode{M}) where {M} = M()

"""
    set_elementwise(mode)

Promises that no two threads of a kernel read or write the same element of active memory, so that
the derivative needs no atomic operations. A false promise gives a wrong derivative.

The result is a mode for [`autodiff_deferred`](@ref), [`autodiff_deferred_thunk`](@ref) and
[`tape_type`](@ref). On the host it means the same as `mode`.
"""
set_elementwise(mode::Mode) = set_elementwise(kernel_mode(mode))
set_elementwise(::KernelMode{M, E, O, B}) where {M, E, O, B} = KernelMode{M, true, O, B}()

"""
    set_overlapping(mode)

Allows an array that a kernel writes to share memory with another of its arguments. The derivative
then tapes what it would otherwise read again. The result is used as that of
[`set_elementwise`](@ref) is.
"""
set_overlapping(mode::Mode) = set_overlapping(kernel_mode(mode))
set_overlapping(::KernelMode{M, E, O, B}) where {M, E, O, B} = KernelMode{M, E, true, B}()

"""
    set_tape_bytes(mode, Val(bytes))

Gives each thread of a kernel this much room for a tape whose size is known only at run time, in
place of $DEFAULT_TAPE_BYTES bytes. A thread that needs more traps. The result is used as that of
[`set_elementwise`](@ref) is.
"""
set_tape_bytes(mode::Mode, bytes::Val) = set_tape_bytes(kernel_mode(mode), bytes)

function set_tape_bytes(::KernelMode{M, E, O}, ::Val{Bytes}) where {M, E, O, Bytes}
    Bytes isa Int && 0 <= Bytes <= MOST_TAPE_BYTES ||
        refuse("Pass an `Int` from 0 to 2^24.", "A tape of ", Bytes, " bytes is not valid.")
    return KernelMode{M, E, O, Bytes}()
end

"""
The mode of a work item in a launch by differentiated host code. `flag` is that of the core's `device/poles.rs`, which the
derivative reads and sets.
"""
struct LaunchMode{K <: KernelMode}
    mode::K
    flag::Base.RefValue{Bool}
end

kernel_mode(launched::LaunchMode) = launched.mode
host_mode(launched::LaunchMode) = host_mode(launched.mode)

"The `Sweep` of a `DeviceCall` that runs all sweeps, and what `call_on_device` takes as its `tape`."
whole_sweep(_) = (Val(:whole), nothing)
whole_sweep(launched::LaunchMode) = (Val(:launched), launched.flag)

const LAUNCH_TAPE_BYTES = Ref(DEFAULT_TAPE_BYTES)

"""
    set_launch_tape_bytes!(bytes)

[`set_tape_bytes`](@ref) for the kernels that a differentiated host function launches through
KernelAbstractions. Returns the earlier size.
"""
function set_launch_tape_bytes!(bytes::Int)::Int
    set_tape_bytes(Reverse, Val(bytes))
    return swapfield!(LAUNCH_TAPE_BYTES, :x, bytes)
end
