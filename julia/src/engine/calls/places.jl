# A *place* holds a value and has no room for its shadows: a global variable, a `WeakRef`, or the message with which a
# task is woken. `Shared.places` keeps the shadows of what differentiated code has put there.

"Notes that `place` now holds this value with these shadows, and gives them back."
function store_place!(tape::Tape, place::P, boxes::Core.SimpleVector) where {P}
    is_recording(tape) && remember!(tape.shared, place, own_shadows(boxes[1:1], length(boxes) - 1))
    update_shadows((tape, boxes) -> remember!(tape.shared, place, boxes), tape, boxes)
    return boxes
end

"The value `y` that was read from `place`, and its shadows. It is a constant if other code has put it there."
function load_place(site::BoxedSite, tape::Tape, place::P, @nospecialize(y))::Core.SimpleVector where {P}
    assigned = recall(tape.shared, place)
    if assigned === nothing || assigned[1] !== y
        place isa GlobalRef && meet_variable(tape, y)
        return constant_result(site, tape, y)
    end
    return is_recording(tape) ? record_step!((reader, _) -> recall(reader.shared, place), tape, nothing, y) : assigned
end

function clear_place!(tape::Tape, place::P) where {P}
    is_recording(tape) && forget!(tape.shared, place)
    return update_shadows((tape, _) -> forget!(tape.shared, place), tape, nothing)
end

"`getglobal(scope, name)`"
function read_global_call(site::BoxedSite, tape::Tape, operands::Operands)
    scope, name = operands[2]::Module, operands[3]::Symbol
    notice(scope, name)
    return load_place(site, tape, GlobalRef(scope, name), getglobal(scope, name))
end

"`setglobal!(scope, name, value)`"
function write_global_call(tape::Tape, operands::Operands)
    scope, name = operands[2]::Module, operands[3]::Symbol
    notice(scope, name)
    setglobal!(scope, name, operands[4])
    return store_place!(tape, GlobalRef(scope, name), operand_at(operands, 4))
end
