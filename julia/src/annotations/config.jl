"One level of a nested derivative: its batch width and its mode. An ordinary derivative has a single level."
struct Level
    width::Int
    is_reverse::Bool
end

"""
    Config{W, StrongZero, CheckNaN, Levels, Measured, ChecksStores = false}()

The part of a mode that changes the generated code: the number of shadows `W`, and the
switches of [`set_strong_zero`](@ref) and [`set_check_nan`](@ref).

`Levels` is empty, or for a nested derivative a tuple of `Level`s, outermost first. There is then a
shadow for each mixed derivative, in the order that `options/levels.rs` gives. `Measured` is
for [`tape_report`](@ref), and `ChecksStores` for a call whose argument shares memory with a constant.
"""
struct Config{W, StrongZero, CheckNaN, Levels, Measured, ChecksStores} end

Config{W, S, C, L, M}() where {W, S, C, L, M} = Config{W, S, C, L, M, false}()

batch_size(::Config{W}) where {W} = W
strong_zero(::Config{W, StrongZero}) where {W, StrongZero} = StrongZero
check_nan(::Config{W, StrongZero, CheckNaN}) where {W, StrongZero, CheckNaN} = CheckNaN

function levels_of(@nospecialize(config::Config), is_reverse::Bool)::Vector{Level}
    width, _, _, levels = typeof(config).parameters
    return levels === () ? Level[Level(width, is_reverse)] : Level[levels...]
end

is_nested(@nospecialize(config::Config)) = typeof(config).parameters[4] !== ()
is_measured(@nospecialize(config::Config)) = typeof(config).parameters[5]::Bool
checks_stores(@nospecialize(config::Config)) = typeof(config).parameters[6]::Bool
checking_stores(::Config{W, S, C, L, M}) where {W, S, C, L, M} = Config{W, S, C, L, M, true}()

lane_count(levels::Vector{Level}) = prod(level -> level.width + 1, levels; init = 1) - 1

function Config(levels::Vector{Level}, strong::Bool, checked::Bool)::Config
    listed = length(levels) == 1 ? () : Tuple(levels)
    return (Config{lane_count(levels), strong, checked, listed, false, false}::DataType).instance
end

"""
Whether a lane holds adjoints. The others are forward lanes, which the first sweep computes along with the function. A
lane's number has one digit for each level, which is zero unless the lane is a derivative by that level.
"""
function holds_adjoints(levels::Vector{Level}, lane::Int)
    for level in levels
        level.is_reverse && return lane % (level.width + 1) != 0
        lane ÷= level.width + 1
    end
    return false
end
