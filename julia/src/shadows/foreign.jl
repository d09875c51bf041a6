# What an extension implements for *foreign* arrays, whose elements Julia's own types do not describe, such as
# those on a GPU. It gives them a `foreign_outline`, so that a walk visits them but not their fields, and adds
# methods to the visitors.

const FOREIGN_FLOATS = Outline(FOREIGN, true, false, false, false, true, Slot[], Int[])
const FOREIGN_OTHERS = Outline(FOREIGN, false, false, false, false, true, Slot[], Int[])

"What `type_outline` gives for a foreign array with this type of elements."
foreign_outline(::Type{E}) where {E} = holds_floats(E) ? FOREIGN_FLOATS : FOREIGN_OTHERS

"""
What `type_outline` gives for a handle to a C library's object, which is then its own shadow. It must be an
`inactive_type`, so that no derivative is read from its fields or added to them.
"""
const HANDLE = Outline(STRUCT, false, false, false, false, false, Slot[], Int[])

"""
    foreign_copy(x, seen::IdDict{Any, Any}, zeroes::Bool)

A copy of `x`, or its shadow if `zeroes`. `seen` is for the memory that arrays share.
"""
function foreign_copy end

is_foreign(@nospecialize(x)) = outline(x).kind === FOREIGN

"""
    may_hold(test, x)

Whether `test` may be true of a float in the foreign array `x`, found without copying that to the host.
"""
function may_hold end

"The arguments of a kernel that the host emulates, with an `Array` in place of each device array."
in_host_memory(call) = call

"What `copy_contents!` needs to put an object back as it is now."
saved_contents(@nospecialize(x)) = shallow_copy(x)

"Moves the floats of the object or box `source` to `target`, whose floats must be zero, and clears `source`."
function move_floats!(@nospecialize(target), @nospecialize(source))
    transfer_floats!(target, source)
    return transfer_floats!(source, nothing)
end
