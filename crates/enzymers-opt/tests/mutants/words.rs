//! What edits put into a module. Each list is separated by `|`.

use fastrand::Rng;

pub fn pick(rng: &mut Rng, list: &'static str) -> &'static str {
    rng.choice(list.split('|').collect::<Vec<_>>()).unwrap_or_default()
}

pub const FLOATS: &str = "float|half|double|bfloat|x86_fp80|fp128|ppc_fp128|<2 x double>|<3 x float>|<1 x double>|\
    <64 x half>|<vscale x 2 x double>|<2 x ppc_fp128>|<4096 x double>";
pub const INTEGERS: &str =
    "i1|i7|i8|i16|i24|i32|i64|i65|i128|i4096|i8388607|<2 x i64>|<8 x i1>|<3 x i8>|<vscale x 1 x i64>";
pub const POINTERS: &str = "ptr|ptr addrspace(1)|ptr addrspace(3)|ptr addrspace(4)|ptr addrspace(5)|ptr addrspace(10)|\
    ptr addrspace(11)|ptr addrspace(12)|ptr addrspace(13)|ptr addrspace(16777215)|<2 x ptr>|<2 x ptr addrspace(10)>";
pub const AGGREGATES: &str = "{}|[0 x double]|[0 x ptr]|[0 x ptr addrspace(11)]|{ {}, double }|{ double, {} }|[2 x ptr]|\
    <{ i8, double }>|<{ i8, ptr addrspace(10) }>|{ ptr addrspace(10), double }|[3 x { float, i32 }]|[300 x double]|\
    [2 x ptr addrspace(11)]|[70000 x ptr addrspace(10)]|[60000 x ptr addrspace(11)]|[1000000 x double]|\
    [4294967296 x {}]|[4294967295 x [4294967295 x {}]]|[2305843009213693952 x double]|[18446744073709551615 x i8]|\
    { [4294967296 x [0 x ptr addrspace(10)]], ptr addrspace(10) }|{ <vscale x 1 x double>, <vscale x 1 x double> }|\
    target(\"spirv.Image\")|x86_mmx|x86_amx|token|metadata|label|void";
pub const TYPES: [&str; 4] = [FLOATS, INTEGERS, POINTERS, AGGREGATES];

pub const NUMBERS: &str = "0|1|-1|2|3|4|7|8|10|11|13|16|63|64|255|4096|65536|2147483647|4294967295|4294967296|-8|\
    1099511627776|9223372036854775807|-9223372036854775808|18446744073709551615|0.0|-0.0|0x7FF8000000000000";
pub const CONSTANTS: &str =
    "undef|poison|zeroinitializer|null|1|1.0|true|none|@f|inttoptr (i64 8 to ptr)|ptrtoint (ptr @f to i64)";

/// A word may be replaced by another of its list.
pub const ALTERNATIVES: [&str; 10] = [
    "fadd|fsub|fmul|fdiv|frem",
    "add|sub|mul|shl|lshr|ashr|and|or|xor|udiv|sdiv|urem|srem|or disjoint|add nsw",
    "trunc|zext|sext|bitcast|fptosi|sitofp|fpext|fptrunc|ptrtoint|inttoptr|addrspacecast",
    "eq|ne|slt|sle|ult|ugt|sgt",
    "oeq|olt|ogt|une|uno|true",
    "load|load volatile",
    "store|store volatile",
    "call|tail call|musttail call|notail call|call fastcc|call fast|call swiftcc",
    "global|constant|thread_local global|addrspace(3) global|externally_initialized global",
    "alloca|alloca inalloca|alloca swifterror",
];

pub const LINKAGES: &str = "internal|private|weak|weak_odr|linkonce|linkonce_odr|available_externally|extern_weak|common|\
    appending|dso_local|hidden|protected|dllimport|dllexport|fastcc|swiftcc|swifttailcc|x86_intrcc|amdgpu_kernel|ptx_kernel|\
    amdgpu_cs|spir_kernel|noalias|nonnull|zeroext|noundef|\"enzymers_type\"=\"8 0:f64\"|\"enzymers_type\"=\"8 0:obj#7\"";

/// `$T` is any type and `$N` any number.
pub const PARAMETER_ATTRIBUTES: &str = "sret($T)|byval($T)|byref($T)|inalloca($T)|preallocated($T)|returned|nest|swiftself|\
    swifterror|swiftasync|inreg|noalias|nocapture|readonly|writeonly|readnone|nonnull|noundef|align $N|immarg|zeroext|\
    dereferenceable($N)|writable|allocptr|allocalign|nofpclass(nan)|\"enzyme_sret\"=\"$T\"|\"enzyme_sret\"=\"test_type6\"|\
    \"enzyme_sret_v\"=\"$T\"|\"enzyme_sret\"=\"$N\"|\"enzymejl_returnRoots\"=\"$N\"|\"enzymejl_returnRoots\"=\"1\"|\
    \"enzymejl_returnRoots_v\"=\"$N\"|\"enzymejl_rooted_typ_v\"=\"1\"|\"enzyme_elementwise_read\"|\"enzymers_type\"=\"$L\"";

pub const FUNCTION_ATTRIBUTES: &str = "alwaysinline|noinline|noinline optnone|naked|noreturn|returns_twice|convergent|cold|\
    noduplicate|speculatable|strictfp|builtin|nobuiltin|memory(none)|memory(read)|memory(argmem: readwrite)|presplitcoroutine|\
    nounwind willreturn|allocsize($N)|allocsize(0,1)|allockind(\"alloc\")|allockind(\"free\")|optdebug|minsize|addrspace(1)|\
    section \"s\"|comdat|align 64|gc \"shadow-stack\"|gc \"none\"|personality ptr @f|prefix i8 1|prologue ptr @f|\
    \"enzyme_inactive\"|\"enzyme_shouldrecompute\"|\"enzyme_elementwise_read\"|\"enzyme_math\"=\"$M\"|\
    \"enzyme_allocator\"=\"$N\"|\"enzyme_deallocator\"=\"$N,-1\"|\"enzyme_ReadOnlyOrThrow\"|\"prev_fixup\"|\
    \"prev_fixup\" \"prev_linkage\"=\"$N\"|\"prev_fixup\" \"prev_linkage\"=\"7\" \"prev_compiler_used\"|\"prev_always_inline\"|\
    \"enzymers_ruled\"|\"enzymers_releases\"=\"$N\"|\"enzymers_native\"=\"$N\"|\"enzymers_float_free\"|\"enzymers_guarded\"|\
    \"enzymers_object\"=\"$N\"|\"enzymers_object\"=\"0\" \"enzymers_instances\"=\"$N\"|\"enzymers_name\"=\"\\00\"|\
    \"enzymers_object\"=\"1\" \"enzymers_kind\"=\"rule 6 1 1 7 false true false true\"|[ \"jl_roots\"(ptr null) ]|[ \"deopt\"(i32 1) ]|\
    !enzyme_derivative !{ptr $G}|!enzyme_augment !{ptr $G} !enzyme_gradient !{ptr $G}|!enzyme_derivative !{}|\
    !enzyme_augment !{ptr $G} !enzyme_splitderivative !{ptr $G}|!enzyme_derivative !{!\"x\", null}|\
    \"enzyme_allocator\"=\"0\" \"enzyme_deallocator\"=\"-1,$N\" !enzyme_deallocator_fn !{ptr $G}";

pub const METADATA: &str = "!enzyme_inactive !{}|!invariant.load !{}|!enzymers.float_free !{}|!nonnull !{}|!noundef !{}|\
    !range !{i64 0, i64 4}|!align !{i64 8}|!dereferenceable !{i64 8}|!fpmath !{float 2.5}|!llvm.loop !{i8 0, i8 1}|\
    !llvm.loop !{null, !\"julia.simdloop\"}|!llvm.loop !{ptr @f}|!llvm.loop !DIExpression()|!nontemporal !{i32 1}|\
    !tbaa !{!{!\"$A\", !{!\"root\"}}, !{!\"$A\", !{!\"root\"}}, i64 0}|!prof !{!\"branch_weights\", i32 1, i32 2}|\
    !callees !{ptr @f}|!enzyme_inactive !{ptr @f}|!dbg !DILocation(line: 1, scope: !DISubprogram(spFlags: 0))";
pub const ALIAS_CLASSES: &str = "jtbaa_const|jtbaa_immut|jtbaa_arraybuf|jtbaa_arrayselbyte|jtbaa_stack|jtbaa_tag|\
    jtbaa_memoryptr|enzymers_shadow|enzymers_tape|enzymers_forward_lane";

pub const LAYOUTS: &str = "8 0:f64|8 0:ptr#0|8 0:obj#0|8 0:ptr#1|8 0:obj#99|8 0:ptr|0|8|8 0:either64|8 0:mixed8|8 0:int8|\
    8 0:f32 4:f32|16 0:f64 8:obj#0|24 0:ptr#1 8:obj#0 16:int8|4294967295 0:f64|4294967295 0:int4294967294|3 1:f16|\
    9 1:f64|4294967295 4294967280:f64|8 0:obj#4294967294|-1|";
pub const MATH: &str =
    "sin|sinh|pow|powi|ldexp|fma|fmax|hypot|frexp|isinf|copysign|fmod|sqrtf|native_log|scalbn|fabs|none|";

/// Names that mean something to a pass or to the engine.
pub const NAMES: &str = "malloc|calloc|free|memcpy|memmove|memset|memcmp|strlen|frexp|sin|cos|exp|log|pow|sqrt|tanh|cosh|sinh|hypot|fmod|\
    __nv_sin|__nv_pow|__ocml_cos_f64|air.sin.f32|d_f|d_f_reverse|d_f_push|f.bits|f__enzyme_function_like|fixbyval_f|\
    julia.call|julia.call2|julia.gc_alloc_obj|julia.gc_loaded|julia.get_pgcstack|julia.pointer_from_objref|julia.typeof|\
    julia.write_barrier|julia.except_enter|julia.safepoint|julia.cpu.x|ijl_throw|jl_throw|jl_rethrow|jl_error|jl_typeassert|\
    ijl_apply_generic|ijl_invoke|jl_f_tuple|ijl_enter_handler|ijl_pop_handler|ijl_current_exception|ijl_box_float64|\
    jl_ptr_to_array_1d|jl_ptr_to_genericmemory|jl_alloc_genericmemory_unchecked|jl_alloc_genericmemory|ijl_bounds_error_int|\
    ijl_get_nth_field_checked|ijl_excstack_state|ijl_restore_excstack|jlplt_ijl_throw_1_got|jlplt_memmove_1_got|jlplt_jl_ptr_to_array_1_got|\
    enzymers.typed|enzymers.cut|enzymers.graft|enzymers.bits|enzymers.threw|enzymers.keeps|enzymers.cut.doubledouble|\
    enzymers.untyped.voidptr|llvm.julia.gc_preserve_begin|llvm.julia.gc_preserve_end|llvm.used|llvm.compiler.used|\
    llvm.global.annotations|llvm.memset.p0.i64|llvm.memcpy.x|llvm.cos.f64|llvm.fabs.f64|llvm.masked.load.x|llvm.unknown|\
    llvm.nvvm.barrier0|llvm.dbg.x|llvm.lifetime.x|__enzyme_register_gradient|__enzyme_register_derivative|\
    __enzyme_register_splitderivative|__enzyme_inactivefn|__enzyme_inactive_global|__enzyme_function_like|\
    __enzyme_function_like__sin|__enzyme_allocation_like|__enzyme_nofree|enzyme_math_cos|\"\\00\"|\"a b\"|\"\\FF\"";

pub const MODULE_LINES: &str = "target triple = \"nvptx64-nvidia-cuda\"|target triple = \"amdgcn-amd-amdhsa\"|\
    target triple = \"air64-apple-macosx\"|target triple = \"i386-pc-windows\"|target datalayout = \"E\"|\
    target datalayout = \"e-p:32:32\"|target datalayout = \"e-p10:32:32-p11:16:16\"|target datalayout = \"e-ni:10:11:12:13\"|\
    target datalayout = \"e-A5-G1\"|target datalayout = \"e-P1\"|target datalayout = \"e-f64:128-a:128\"|\
    target datalayout = \"e-p:64:64:64:32\"|module asm \"nop\"|@alias = alias i8, ptr $G|@taken = global ptr $G|\
    @chosen = ifunc void (), ptr $G|@llvm.used = appending global [1 x ptr] [ptr $G]|$f = comdat any|\
    @llvm.compiler.used = appending global [1 x ptr] [ptr $G]|@llvm.compiler.used = appending global [0 x ptr] zeroinitializer|\
    @llvm.compiler.used = external global $T|@llvm.global.annotations = appending global [$N x $T] zeroinitializer|\
    @llvm.global_ctors = appending global [1 x { i32, ptr, ptr }] [{ i32, ptr, ptr } { i32 1, ptr $G, ptr null }]|\
    @$R = global ptr $G|@$R = global { ptr, ptr } { ptr $G, ptr $G }|@$R = global [3 x ptr] [ptr $G, ptr $G, ptr $G]|\
    @$R = global $T zeroinitializer|@$R = external global $T|@$R = alias i8, ptr $G|declare $T @$R($T)|declare void @$R()|\
    define double @$R(double %x) { ret double %x }|!enzymers.layouts = !{!900}\n!900 = !{!\"$L\"}|\
    !enzymers.layouts = !{!901, !902}\n!901 = !{!\"$L\"}\n!902 = !{!\"$L\"}|!enzymers.layouts = !{!903}\n!903 = !{i8 1}";
