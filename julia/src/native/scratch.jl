# The package's scratch spaces, laid out and recorded as `Pkg.gc` expects.

const PACKAGE_UUID = string(Base.PkgId(@__MODULE__).uuid)

function scratch_path(name::String, depot::String = first(DEPOT_PATH))
    return abspath(depot, "scratchspaces", PACKAGE_UUID, name)
end

"Has `Pkg.gc` keep a scratch space for as long as this copy of the package is installed."
function record_scratch_use(space::String)
    quoted(path::String) = '"' * replace(path, '\\' => "\\\\", '"' => "\\\"") * '"'
    entry = """
    [[$(quoted(space))]]
    time = $(Libc.strftime("%Y-%m-%dT%H:%M:%SZ", time()))
    parent_projects = [$(quoted(joinpath(package_root(), "Project.toml")))]
    """
    log = joinpath(mkpath(joinpath(first(DEPOT_PATH), "logs")), "scratch_usage.toml")
    open(io -> write(io, entry), log, "a")
    return nothing
end
