# Wrappers for the operands and results of generated calls, which the front end and the engine share.

"In the description of a call, which is a type parameter: the operand is this constant."
struct Known{value} end

"""
Keeps the identity of a heap box, into which adjoints may be added. If an immutable value is passed on by itself, Julia
is free to unbox it and box it again at another address.
"""
struct Box
    value::Any
    Box(@nospecialize(value)) = new(value)
end
