"""
The exception that EnzymeRS throws for what it cannot differentiate.
"""
module Errors

export Abandonment, EnzymeRSError, refuse

# Other modules add methods.
function refuse end

"""
    EnzymeRSError(message; hint = "", frames = String[], code = nothing)

Thrown when a derivative cannot be computed. `message` names the construct or the input at
fault, `frames` locate it as `"function at file:line"`, innermost first, and `hint` gives a
way out. `code` is the diagnostic code of an IR pass, such as `"C9"`, or `nothing`.
"""
struct EnzymeRSError <: Exception
    message::String
    hint::String
    frames::Vector{String}
    code::Union{Nothing, String}
end

function EnzymeRSError(message::String; hint = "", frames = String[], code = nothing)
    return EnzymeRSError(message, hint, frames, code === nothing ? nothing : string(code))
end

function Base.showerror(io::IO, e::EnzymeRSError)
    print(io, "EnzymeRSError: ")
    e.code === nothing || print(io, "[", e.code, "] ")
    print(io, e.message)
    for frame in e.frames
        print(io, "\n  in ", frame)
    end
    isempty(e.hint) || print(io, "\nHint: ", e.hint)
    return nothing
end

"Throws an `EnzymeRSError` whose message is `parts` joined, keeping the formatting out of the caller."
@noinline function refuse(hint::String, @nospecialize(parts...))
    throw(EnzymeRSError(string(parts...)::String; hint))
end

"These may come at any point of a derivative, where the function alone would not have met them."
const Abandonment = Union{EnzymeRSError, InterruptException, StackOverflowError, OutOfMemoryError}

end
