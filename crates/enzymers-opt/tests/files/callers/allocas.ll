; RUN-STABLE: --passes=enzyme-fixup-julia
define i64 @f(ptr "enzyme_sret"="test_type6" %out, ptr "enzymejl_returnRoots"="1" %roots, ptr %other) {
  ret i64 0
}

; CASE: replaced_with_their_lifetime_markers
; check: %stack_sret = alloca { i64, { ptr addrspace(10), i64 } }
; nextln: %stack_roots_AT = alloca [1 x ptr addrspace(10)]
; nextln: %out = getelementptr inbounds i8, ptr %stack_sret, i64 8
; nextln: call void @f(ptr sret({ i64, { ptr addrspace(10), i64 } }) %stack_sret, ptr "enzymejl_returnRoots"="1" %stack_roots_AT, ptr null)
; nextln: %r = load i64, ptr %stack_sret
; nextln: %x = load ptr addrspace(10), ptr %stack_roots_AT
define ptr addrspace(10) @caller() {
  %out = alloca { [1 x ptr addrspace(10)], double }
  %roots = alloca ptr addrspace(10)
  call void @llvm.lifetime.start.p0(i64 16, ptr %out)
  %r = call i64 @f(ptr %out, ptr %roots, ptr null)
  call void @llvm.lifetime.end.p0(i64 16, ptr %out)
  %x = load ptr addrspace(10), ptr %roots
  ret ptr addrspace(10) %x
}
declare void @llvm.lifetime.start.p0(i64, ptr)
declare void @llvm.lifetime.end.p0(i64, ptr)

; CASE: kept_when_leaves_differ
; check: %out = alloca [2 x i64]
define void @caller(ptr %roots) {
  %out = alloca [2 x i64]
  %r = call i64 @f(ptr %out, ptr %roots, ptr null)
  ret void
}

; CASE: kept_when_more_aligned
; check: %out = alloca { ptr addrspace(10), i64 }, align 16
define void @caller(ptr %roots) {
  %out = alloca { ptr addrspace(10), i64 }, align 16
  %r = call i64 @f(ptr %out, ptr %roots, ptr null)
  ret void
}

; CASE: kept_when_it_feeds_another_argument
; check: %out = alloca { ptr addrspace(10), i64 }
define void @caller(ptr %roots) {
  %out = alloca { ptr addrspace(10), i64 }
  %inside = getelementptr i8, ptr %out, i64 8
  %r = call i64 @f(ptr %out, ptr %roots, ptr %inside)
  ret void
}

; CASE: kept_when_another_call_needs_it_whole
; check: %out = alloca { ptr addrspace(10), i64 }
; check: call void @native(ptr sret({ ptr addrspace(10), i64 }) %out
declare void @native(ptr sret({ ptr addrspace(10), i64 }), ptr)
define void @caller(ptr %roots) {
  %out = alloca { ptr addrspace(10), i64 }
  %r = call i64 @f(ptr %out, ptr %roots, ptr null)
  call void @native(ptr sret({ ptr addrspace(10), i64 }) %out, ptr %roots)
  ret void
}

; CASE: leaves_that_the_callee_roots_unseen_start_as_null
; check: store ptr addrspace(10) null, ptr %stack_sret
; nextln: call void @g(
declare void @fill(ptr)
define void @g(ptr "enzyme_sret"="test_type6" %out) {
  call void @fill(ptr %out)
  ret void
}
define void @caller() {
  %out = alloca { ptr addrspace(10), i64 }
  call void @g(ptr %out)
  ret void
}
