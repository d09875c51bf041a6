# Inference evaluates these while it compiles a first call, and shadows of any type use the
# rest, so they go into the package image.
let x = (1.0, [[1.0]], Any[1.0, Ref(1.0)], Dict(1 => 1.0))
    for mode in (Forward, Reverse)
        check_annotations(
            mode,
            Annotation,
            Tuple{Const{typeof(sin)}, Duplicated{typeof(x)}},
        )
    end
    for value in (x, [1.0])
        shadow = checked_zero(value)
        remake_zero!(shadow)
        restore_structure!(save_structure((shadow,)))
    end
    zero_inline((1.0, 1))
    adjoint_lanes(inside(
        Nesting{:forward, Config{1, false, false, ()}, false}(),
        Config(Reverse, Val(1)),
        true,
    ))
    precompile(with_parameter, (Mode, Int, Any))
end
