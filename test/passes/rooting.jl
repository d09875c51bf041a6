# Executes rewritten functions with forced collections. Objects are watched through weak references
# and never read, so that losing one is safe.

using EnzymeRS: run_passes
using Test

mutable struct Holder
    child::Any
end

const WATCHED = WeakRef[]
const SURVIVORS = Int[]

@noinline function allocate()
    object = Holder(nothing)
    push!(WATCHED, WeakRef(object))
    return object
end

count_alive() = count(reference -> reference.value !== nothing, WATCHED)

function collect_and_count()
    GC.gc(true)
    push!(SURVIVORS, count_alive())
    return nothing
end

with_prelude(functions::String) = """
%obj = type ptr addrspace(10)
declare ptr @julia.get_pgcstack()
$functions
"""

function compile(ir::String, arguments::Type)
    call = :(Base.llvmcall($((ir, "entry")), Float64, $arguments, first, second))
    return @eval (first, second) -> $call
end

"The entry's result, and how many objects were alive after each collection."
function execute(ir::String)
    empty!(WATCHED)
    empty!(SURVIVORS)
    entry = compile(ir, Tuple{Ptr{Cvoid}, Ptr{Cvoid}})
    callbacks = @cfunction(allocate, Any, ()), @cfunction(collect_and_count, Cvoid, ())
    return invokelatest(entry, callbacks...), copy(SURVIVORS)
end

"Removes every store into the merged root list."
function without_rooting(ir::String)
    offsets = eachmatch(r"(%[\w.]+) = getelementptr inbounds i8, ptr %slots,", ir)
    slots = ["%slots"; [offset[1] for offset in offsets]]
    is_rooting(line) = any(slot -> occursin(Regex("^  store .*, ptr \\Q$slot\\E,"), line), slots)
    caller, callee = split(ir, r"(?=define internal)")
    @test any(is_rooting, split(callee, '\n'))
    return caller * join(filter(!is_rooting, split(callee, '\n')), '\n')
end

# A result, a returned object and two shadows, with no root list at all.
const BUFFERS_ONLY = with_prelude(
    """
    define double @entry(ptr %allocate, ptr %collect) {
      %task = call ptr @julia.get_pgcstack()
      %out = alloca [2 x i64], align 8
      %first = alloca [2 x i64], align 8
      %second = alloca [2 x i64], align 8
      %half = insertvalue [2 x ptr] undef, ptr %first, 0
      %shadows = insertvalue [2 x ptr] %half, ptr %second, 1
      %result = call { double, %obj } @make(ptr %out, [2 x ptr] %shadows, ptr %allocate, ptr %collect)
      call void %collect()
      %x = extractvalue { double, %obj } %result, 0
      %y = load double, ptr %second
      %sum = fadd double %x, %y
      ret double %sum
    }
    define internal { double, %obj } @make(ptr "enzyme_sret"="{ double, ptr addrspace(10) }" %out,
        [2 x ptr] "enzyme_sret_v"="{ double, ptr addrspace(10) }" %shadows,
        ptr %allocate, ptr %collect) noinline {
      %task = call ptr @julia.get_pgcstack()
      %first = extractvalue [2 x ptr] %shadows, 0
      %second = extractvalue [2 x ptr] %shadows, 1
      %a = call %obj %allocate()
      %a.whole = insertvalue { double, %obj } { double 1.0, %obj null }, %obj %a, 1
      store { double, %obj } %a.whole, ptr %out
      %b = call %obj %allocate()
      %b.whole = insertvalue { double, %obj } { double 2.0, %obj null }, %obj %b, 1
      store { double, %obj } %b.whole, ptr %first
      %c = call %obj %allocate()
      %c.whole = insertvalue { double, %obj } { double 4.0, %obj null }, %obj %c, 1
      store { double, %obj } %c.whole, ptr %second
      call void %collect()
      %d = call %obj %allocate()
      %result = insertvalue { double, %obj } { double 8.0, %obj null }, %obj %d, 1
      ret { double, %obj } %result
    }
    """,
)

# Julia 1.12's style: the pointers of a result and of its shadow are only in their root lists.
const ROOT_LISTS = with_prelude(
    """
    define double @entry(ptr %allocate, ptr %collect) {
      %task = call ptr @julia.get_pgcstack()
      %out = alloca [2 x i64], align 8
      %roots = alloca [1 x %obj]
      %shadow = alloca [2 x i64], align 8
      %shadow.roots = alloca [1 x %obj]
      store double 3.0, ptr %shadow
      call void @make(ptr %out, ptr %roots, ptr %shadow, ptr %shadow.roots, ptr %allocate, ptr %collect)
      call void %collect()
      %x = load double, ptr %out
      ret double %x
    }
    define internal void @make(
        ptr "enzyme_sret"="{ double, ptr addrspace(10) }" %out, ptr "enzymejl_returnRoots"="1" %roots,
        ptr "enzyme_sret"="{ double, ptr addrspace(10) }" %shadow, ptr "enzymejl_returnRoots"="1" %shadow.roots,
        ptr %allocate, ptr %collect) noinline {
      %task = call ptr @julia.get_pgcstack()
      %a = call %obj %allocate()
      store %obj %a, ptr %roots
      %b = call %obj %allocate()
      store %obj %b, ptr %shadow.roots
      call void %collect()
      %adjoint = load double, ptr %shadow
      store double %adjoint, ptr %out
      ret void
    }
    """,
)

# The result is copied out into a field of an old object.
const INTO_THE_HEAP = with_prelude(
    """
    define double @entry(ptr %allocate, %obj %parent) {
      %task = call ptr @julia.get_pgcstack()
      %field = addrspacecast %obj %parent to ptr addrspace(11)
      call void @make(ptr addrspace(11) %field, ptr %allocate)
      ret double 0.0
    }
    define internal void @make(ptr addrspace(11) "enzyme_sret"="test_type" %out, ptr %allocate) noinline {
      %task = call ptr @julia.get_pgcstack()
      %a = call %obj %allocate()
      store %obj %a, ptr addrspace(11) %out
      ret void
    }
    """,
)

function survives_in_old_object(ir::String)
    entry = compile(ir, Tuple{Ptr{Cvoid}, Any})
    parent, callback = Holder(nothing), @cfunction(allocate, Any, ())
    invokelatest(entry, callback, Holder(nothing))
    empty!(WATCHED)
    # The parent grows old and is marked, so that a quick collection does not scan it again.
    foreach(GC.gc, (true, false, false, false))
    invokelatest(entry, callback, parent)
    GC.gc(false)
    # If the child is gone, the next collection must not find its address.
    parent.child = nothing
    return count_alive() == 1
end

@testset "$pass" for pass in ("enzyme-fixup-julia", "enzyme-fixup-julia-sret")
    @testset "results and shadows without root lists" begin
        rewritten = run_passes(BUFFERS_ONLY, "enzyme-fixup-batched-julia,$pass")
        @test execute(rewritten) == (12.0, [3, 4])
        @test execute(without_rooting(rewritten)) == (12.0, [0, 0])
    end

    @testset "results and shadows with root lists" begin
        rewritten = run_passes(ROOT_LISTS, pass)
        @test execute(rewritten) == (3.0, [2, 2])
        @test execute(without_rooting(rewritten)) == (3.0, [0, 0])
    end

    @testset "write barrier" begin
        rewritten = run_passes(INTO_THE_HEAP, pass)
        @test survives_in_old_object(rewritten)
        @test !survives_in_old_object(replace(rewritten, r"^.*@julia.write_barrier.*$"m => ""))
    end
end

@testset "the objects are lost without the passes" begin
    @test execute(BUFFERS_ONLY) == (12.0, [0, 0])
end
