# Usage: write_jll.jl PREFIX DIR [URL]  The second half of scripts/package.
#
# The JLL has the name, the UUID, the artifact and the main bindings of the one that BinaryBuilder
# generates, but needs only the standard library.

using Base.BinaryPlatforms: HostPlatform, Platform, arch, libc, os, triplet
using Libdl: dlext
using Pkg.Artifacts: bind_artifact!
using SHA: sha256
import TOML
import Tar

const PROJECT = TOML.parsefile(joinpath(dirname(@__DIR__), "Project.toml"))

const MODULE = """
module EnzymeRS_jll

using Artifacts

export libenzymers_julia

artifact_dir::String = ""
libenzymers_julia::String = ""
libenzymers_julia_path::String = ""

is_available() = artifact_dir != ""

function __init__()
    table = joinpath(pkgdir(@__MODULE__), "Artifacts.toml")
    artifact_hash("EnzymeRS", table) === nothing && return
    global artifact_dir = artifact"EnzymeRS"
    global libenzymers_julia_path = joinpath(artifact_dir, "lib", "libenzymers_julia.$dlext")
    global libenzymers_julia = libenzymers_julia_path
end

end
"""

"This machine, for any patch release of this Julia."
function build_platform()
    host = HostPlatform()
    julia_version = string(Base.thisminor(VERSION))
    return Platform(arch(host), os(host); libc = libc(host), julia_version)
end

"Writes the tarball, and returns the hash of its tree."
function write_tarball(prefix::String, tarball::String)
    archive = Tar.create(prefix)
    run(pipeline(`gzip -9 --no-name`; stdin = archive, stdout = tarball))
    tree = Base.SHA1(Tar.tree_hash(archive))
    rm(archive)
    return tree
end

function escape_url_path(path::String)
    escape(text) = join('%' * string(byte; base = 16, pad = 2) for byte in codeunits(text))
    return replace(path, r"[^A-Za-z0-9/._+~-]+" => escape)
end

function write_project(path::String)
    project = Dict(
        "name" => "EnzymeRS_jll",
        "uuid" => PROJECT["weakdeps"]["EnzymeRS_jll"],
        "version" => PROJECT["version"] * "+0",
        "deps" => Dict("Artifacts" => PROJECT["deps"]["Artifacts"]),
        "compat" => Dict("Artifacts" => "1", "julia" => "~$(VERSION.major).$(VERSION.minor)"),
    )
    return open(io -> TOML.print(io, project; sorted = true), path, "w")
end

function write_jll(prefix::String, directory::String, url::String = "file://" * escape_url_path(realpath(directory)))
    platform = build_platform()
    name = "EnzymeRS.v$(PROJECT["version"]).$(triplet(platform)).tar.gz"
    tarball, jll = abspath(directory, name), abspath(directory, "EnzymeRS_jll")
    tree = write_tarball(prefix, tarball)

    write(joinpath(mkpath(joinpath(jll, "src")), "EnzymeRS_jll.jl"), MODULE)
    write_project(joinpath(jll, "Project.toml"))
    cp(joinpath(dirname(@__DIR__), "LICENSE"), joinpath(jll, "LICENSE"); force = true)
    table = joinpath(jll, "Artifacts.toml")
    rm(table; force = true)
    download = ("$(rstrip(url, '/'))/$name", bytes2hex(open(sha256, tarball)))
    bind_artifact!(table, "EnzymeRS", tree; platform, download_info = [download])
    println("Wrote $tarball\nInstall it with: using Pkg; Pkg.develop(path = $(repr(jll)))")
    return nothing
end

write_jll(ARGS...)
