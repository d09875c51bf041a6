# The package includes this before all else, and any version of Julia can parse it.

if (VERSION.major, VERSION.minor) != (1, 12)
    error(
        "EnzymeRS works with Julia 1.12 only, because it depends on the IR and the LLVM of " *
            "that release, and this is Julia $VERSION. `juliaup add 1.12` installs it.",
    )
end
