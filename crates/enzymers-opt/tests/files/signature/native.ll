; CASE: nothing_to_merge
; RUN-UNCHANGED: --passes=enzyme-fixup-julia
define ptr addrspace(10) @f(ptr "enzymejl_rooted_typ"="1" %p, ptr addrspace(10) %x) {
  ret ptr addrspace(10) %x
}

; CASE: no_gc_leaves
; RUN-UNCHANGED: --passes=enzyme-fixup-julia
define void @f(ptr sret(double) %out, ptr "enzymejl_returnRoots"="1" %roots) {
  ret void
}

; CASE: without_a_list_it_is_fresh
; RUN-STABLE: --passes=enzyme-fixup-julia-sret
; check: define void @f(ptr noalias sret({ ptr addrspace(10), i64 }) %merged, ptr noalias writeonly "enzymejl_returnRoots"="1" %slots, ptr addrspace(10) %x)
; check: store ptr addrspace(10) %x, ptr %slots
define void @f(ptr sret({ ptr addrspace(10), i64 }) %out, ptr addrspace(10) %x) {
  store ptr addrspace(10) %x, ptr %out
  ret void
}

; CASE: allocas_are_accepted_before_c7
; RUN-UNCHANGED: --passes=enzyme-fixup-julia
define void @f(ptr sret({ ptr addrspace(10), i64 }) %out, ptr "enzymejl_returnRoots"="1" %roots, ptr addrspace(10) %x) {
  store ptr addrspace(10) %x, ptr %out
  ret void
}
define void @caller() {
  %out = alloca [2 x i64]
  %roots = alloca ptr addrspace(10)
  %start = getelementptr i8, ptr %roots, i64 0
  call void @f(ptr sret({ ptr addrspace(10), i64 }) %out, ptr %start, ptr addrspace(10) null)
  ret void
}

; CASE: other_arguments_move_to_the_stack
; RUN-STABLE: --passes=enzyme-fixup-julia
; check: call void @f(ptr sret({ ptr addrspace(10), i64 }) %stack_sret, ptr "enzymejl_returnRoots"="1" %stack_roots_AT, ptr addrspace(10) null)
define void @f(ptr sret({ ptr addrspace(10), i64 }) %out, ptr "enzymejl_returnRoots"="1" %roots, ptr addrspace(10) %x) {
  store ptr addrspace(10) %x, ptr %out
  store ptr addrspace(10) %x, ptr %roots
  ret void
}
define void @caller(ptr %out, ptr %roots) {
  call void @f(ptr sret({ ptr addrspace(10), i64 }) %out, ptr %roots, ptr addrspace(10) null)
  ret void
}

; CASE: c5_sret_second
; RUN-FAIL: --passes=enzyme-fixup-julia
; check: error: C5
define void @f(i64 %n, ptr sret(double) %out) {
  ret void
}

; CASE: c5_buffer_beside_it
; RUN-FAIL: --passes=enzyme-fixup-julia
; check: error: C5
define void @f(ptr sret(double) %out, ptr "enzyme_sret"="test_type6" %other) {
  ret void
}

; CASE: c5_list_third
; RUN-FAIL: --passes=enzyme-fixup-julia
; check: error: C5
define void @f(ptr sret({ ptr addrspace(10), i64 }) %out, i64 %n, ptr "enzymejl_returnRoots"="1" %roots) {
  ret void
}

; CASE: c5_not_a_pointer
; RUN-FAIL: --passes=enzyme-fixup-julia
; check: error: C5
define void @f(i64 "enzyme_sret"="test_type6" %out) {
  ret void
}

; CASE: c6_count
; RUN-FAIL: --passes=enzyme-fixup-julia
; check: error: C6
define void @f(ptr sret({ ptr addrspace(10), i64 }) %out, ptr "enzymejl_returnRoots"="2" %roots) {
  ret void
}

; CASE: c7_unrooted_value
; RUN-FAIL: --passes=enzyme-fixup-julia
; check: error: C7
; check: value: store ptr addrspace(10) %x, ptr %out
define void @f(ptr sret({ ptr addrspace(10), i64 }) %out, ptr "enzymejl_returnRoots"="1" %roots, ptr addrspace(10) %x) {
  store ptr addrspace(10) %x, ptr %out
  ret void
}
define void @caller(ptr %out, ptr %roots) {
  call void @f(ptr sret({ ptr addrspace(10), i64 }) %out, ptr %roots, ptr addrspace(10) null)
  ret void
}

; CASE: c7_unknown_use
; RUN-FAIL: --passes=enzyme-fixup-julia
; check: error: C7
; sameln: unknown use
define void @f(ptr sret({ ptr addrspace(10), i64 }) %out, ptr "enzymejl_returnRoots"="1" %roots) {
  call void @f(ptr sret({ ptr addrspace(10), i64 }) %out, ptr %roots)
  ret void
}
