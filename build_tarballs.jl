# The BinaryBuilder recipe of EnzymeRS_jll. In Yggdrasil it is E/EnzymeRS/build_tarballs.jl.
# `julia build_tarballs.jl --help` lists the options; docs/contributing.md has the steps of a release.
using BinaryBuilder, Pkg
using BinaryBuilderBase: get_addable_spec

name = "EnzymeRS"
version = v"0.1.0"

# This builds the last commit of the checkout. The copy in Yggdrasil names a URL and a commit here.
repository = @__DIR__
commit = readchomp(`git -C $repository rev-parse HEAD`)
sources = [GitSource(repository, commit; unpack_target = "source")]

script = raw"""
cd ${WORKSPACE}/srcdir/source/*/
JLRS_JULIA_DIR=${prefix} bash scripts/build_library.sh ${prefix}
"""

# libjulia's recipe reads `julia_versions`. The library is linked to the LLVM of that Julia.
julia_versions = [v"1.12"]
llvm_version = v"18.1.7+5"
include(joinpath(get(ENV, "YGGDRASIL_DIR", "../.."), "L", "libjulia", "common.jl"))

# EnzymeRS assumes 64-bit pointers, and has not been ported to Windows or FreeBSD.
platforms = reduce(vcat, libjulia_platforms.(julia_versions))
filter!(p -> arch(p) in ("x86_64", "aarch64") && (Sys.islinux(p) || Sys.isapple(p)), platforms)

# The package checks what the library was built for before it loads it.
products = [LibraryProduct("libenzymers_julia", :libenzymers_julia; dont_dlopen = true)]

# At run time libjulia and libLLVM are those that Julia has loaded. The library uses only LLVM's C API,
# so one build serves every C++ ABI, with assertions or without.
dependencies = [
    BuildDependency(PackageSpec(; name = "libjulia_jll", version = "1.11.0")),
    BuildDependency(get_addable_spec("LLVM_full_jll", llvm_version)),
    Dependency("Libiconv_jll"; platforms = filter(Sys.isapple, platforms)),
]

build_tarballs(
    ARGS,
    name,
    version,
    sources,
    script,
    platforms,
    products,
    dependencies;
    compilers = [:c, :rust],
    preferred_gcc_version = v"10",
    julia_compat = libjulia_julia_compat(julia_versions),
)
