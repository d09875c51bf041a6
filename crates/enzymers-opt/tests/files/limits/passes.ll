; Valid modules that a pass must not rewrite, or not walk in full.

; CASE: a convention without sret
; RUN-FAIL: --passes=enzyme-fixup-julia
; check: error: C5: the function's calling convention
define amdgpu_kernel void @f(ptr "enzyme_sret"="double" %out) {
  ret void
}

; CASE: a store of a huge value
; RUN: --passes=enzyme-fixup-julia
; check: sret({ ptr addrspace(10), i64 })
define void @f(ptr "enzyme_sret"="test_type6" %out, [9223372036854775807 x { ptr addrspace(10), i8 }] %all) {
  store [9223372036854775807 x { ptr addrspace(10), i8 }] %all, ptr %out
  ret void
}

; CASE: a huge batch
; RUN-FAIL: --passes=enzyme-fixup-batched-julia
; check: error: C2: a batch has 60000 lanes
define void @f([60000 x ptr addrspace(11)] %a) {
  ret void
}

; CASE: an alias of a registration
; RUN-FAIL: --passes=preserve-nvvm
; check: error: P4: a registration is erased, so it cannot have the alias @other
@__enzyme_nofree = global ptr @f
@other = alias i8, getelementptr (i8, ptr @__enzyme_nofree, i64 1)
define void @f() {
  ret void
}

; CASE: a huge list of empty annotations
; RUN: --report-change --passes=preserve-nvvm
; check: the module is unchanged
@llvm.global.annotations = appending global [2147483647 x [70000 x ptr]] zeroinitializer

; CASE: a huge value for a rule
; RUN-FAIL: --passes=preserve-nvvm
; check: error: P6: a by-reference parameter is too large
@option = constant [8 x i8] c"byref_0\00"
@__enzyme_register_gradient = global [4 x ptr] [ptr @f, ptr @f, ptr @f, ptr @option]
declare void @f(ptr sret([4294967295 x double]), ptr byval(double))

; CASE: a crash of one of LLVM's passes
; RUN-FAIL: --passes=trigger-crash
; check: error: LLVM's own passes cannot process this module
define void @f() {
  ret void
}

; CASE: an error of one of LLVM's passes
; RUN-FAIL: --passes=pgo-instr-use
; check: error: Pipeline: 
define void @f() {
  ret void
}
