"""
    Config{W, StrongZero, CheckNaN}()

The part of a mode that changes the generated code: the number of shadows `W`, and the
switches of [`set_strong_zero`](@ref) and [`set_check_nan`](@ref).
"""
struct Config{W, StrongZero, CheckNaN} end

batch_size(::Config{W}) where {W} = W
strong_zero(::Config{W, StrongZero}) where {W, StrongZero} = StrongZero
check_nan(::Config{W, StrongZero, CheckNaN}) where {W, StrongZero, CheckNaN} = CheckNaN
