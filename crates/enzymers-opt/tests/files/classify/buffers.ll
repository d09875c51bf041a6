; The merged type shows the class: a paired root list has no field.
; RUN-STABLE: --passes=enzyme-fixup-julia
declare void @unknown(ptr)

; CASE: plain
; check: sret({ { double }, [1 x ptr addrspace(10)] })
define void @f(ptr "enzyme_sret"="test_type3" %out, ptr "enzymejl_returnRoots"="1" %roots) {
  call void @unknown(ptr %out)
  ret void
}

; CASE: fresh_without_a_list_to_its_right
; check: sret({ { ptr addrspace(10), i64 }, [1 x ptr addrspace(10)] })
define void @f(ptr "enzymejl_returnRoots"="1" %roots, ptr "enzyme_sret"="test_type6" %out, ptr addrspace(10) %x) {
  store ptr addrspace(10) %x, ptr %out
  store ptr addrspace(10) %x, ptr %roots
  ret void
}

; CASE: c3_call_after_known_uses
; check: warning: C3
; check: value: call void @unknown(ptr %out)
; check: sret({ { ptr addrspace(10), i64 }, [1 x ptr addrspace(10)] })
define void @f(ptr "enzyme_sret"="test_type6" %out, ptr "enzymejl_returnRoots"="1" %roots, ptr addrspace(10) %x) {
  store ptr addrspace(10) %x, ptr %out
  call void @unknown(ptr %out)
  store ptr addrspace(10) %x, ptr %roots
  ret void
}

; CASE: c3_own_address_stored
; check: warning: C3
define void @f(ptr "enzyme_sret"="test_type6" %out, ptr "enzymejl_returnRoots"="1" %roots, ptr %elsewhere) {
  store ptr %out, ptr %elsewhere
  ret void
}

; CASE: c3_variable_offset
; check: warning: C3
define void @f(ptr "enzyme_sret"="test_type6" %out, ptr "enzymejl_returnRoots"="1" %roots, i64 %n) {
  %at = getelementptr i8, ptr %out, i64 %n
  store i8 0, ptr %at
  ret void
}

; CASE: c3_copy_over_a_leaf
; check: warning: C3
define void @f(ptr "enzyme_sret"="test_type6" %out, ptr "enzymejl_returnRoots"="1" %roots, ptr %from) {
  %at = getelementptr i8, ptr %out, i64 7
  call void @llvm.memcpy.p0.p0.i64(ptr %at, ptr %from, i64 9, i1 false)
  ret void
}
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

; CASE: unwritten_with_every_known_use
; check: sret({ ptr addrspace(10), i64 })
define void @f(ptr "enzyme_sret"="test_type6" %out, ptr "enzymejl_returnRoots"="1" %roots, ptr %from, i64 %n) {
  call void @llvm.memset.p0.i64(ptr %out, i8 0, i64 %n, i1 false)
  %data = getelementptr { ptr addrspace(10), i64 }, ptr %out, i32 0, i32 1
  call void @llvm.memcpy.p0.p0.i64(ptr %data, ptr %from, i64 8, i1 false)
  call void @llvm.memmove.p0.p0.i64(ptr %from, ptr %data, i64 8, i1 false)
  %cast = addrspacecast ptr %data to ptr addrspace(11)
  %old = load i64, ptr addrspace(11) %cast
  store i64 1, ptr addrspace(11) %cast
  %same = icmp eq ptr %out, %from
  ret void
}
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
declare void @llvm.memmove.p0.p0.i64(ptr, ptr, i64, i1)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)

; CASE: list_takes_the_leftmost_unwritten_buffer_of_its_count
; check: %roots = getelementptr inbounds i8, ptr %slots, i64 16
define void @f(ptr "enzyme_sret"="{ ptr addrspace(10), ptr addrspace(10), i64 }" %two, ptr "enzyme_sret"="test_type6" %first, ptr "enzyme_sret"="test_type6" %second, ptr "enzymejl_returnRoots"="1" %roots) {
  ret void
}

; CASE: c4_value_in_no_list
; check: warning: C4
; check: value: store ptr addrspace(10) %x, ptr %out
; check: sret({ { ptr addrspace(10), i64 }, [1 x ptr addrspace(10)] })
define void @f(ptr "enzyme_sret"="test_type6" %out, ptr "enzymejl_returnRoots"="1" %roots, ptr addrspace(10) %x) {
  store ptr addrspace(10) %x, ptr %out
  ret void
}

; CASE: no_c4_when_the_list_is_taken
; check: sret({ { ptr addrspace(10), i64 }, { ptr addrspace(10), i64 } })
define void @f(ptr "enzyme_sret"="test_type6" %a, ptr "enzyme_sret"="test_type6" %b, ptr "enzymejl_returnRoots"="1" %roots, ptr addrspace(10) %x, ptr addrspace(10) %y) {
  store ptr addrspace(10) %x, ptr %a
  store ptr addrspace(10) %x, ptr %roots
  store ptr addrspace(10) %y, ptr %b
  ret void
}

; CASE: paired
; check: sret({ ptr addrspace(10), i64 })
; check: store ptr addrspace(10) %x, ptr %merged
; nextln: store ptr addrspace(10) %x, ptr %slots
; nextln: ret void
define void @f(ptr "enzyme_sret"="test_type6" %out, ptr "enzymejl_returnRoots"="1" %roots, ptr addrspace(10) %x) {
  store ptr addrspace(10) %x, ptr %out
  store ptr addrspace(10) %x, ptr %roots
  ret void
}

; CASE: fresh_when_the_count_differs
; check: sret({ { ptr addrspace(10), i64 }, [2 x ptr addrspace(10)] })
define void @f(ptr "enzyme_sret"="test_type6" %out, ptr "enzymejl_returnRoots"="2" %roots, ptr addrspace(10) %x) {
  store ptr addrspace(10) %x, ptr %out
  store ptr addrspace(10) %x, ptr %roots
  ret void
}

; CASE: fresh_when_rooted_in_two_lists
; check: sret({ { ptr addrspace(10), i64 }, [1 x ptr addrspace(10)], [1 x ptr addrspace(10)] })
define void @f(ptr "enzyme_sret"="test_type6" %out, ptr "enzymejl_returnRoots"="1" %a, ptr "enzymejl_returnRoots"="1" %b, ptr addrspace(10) %x, ptr addrspace(10) %y) {
  store ptr addrspace(10) %x, ptr %out
  store ptr addrspace(10) %y, ptr %out
  store ptr addrspace(10) %x, ptr %a
  store ptr addrspace(10) %y, ptr %b
  ret void
}

; CASE: fresh_when_all_gc
; check: sret({ i64, { { ptr addrspace(10) } }, [1 x ptr addrspace(10)] })
define i64 @f(ptr "enzyme_sret"="test_type" %out, ptr "enzymejl_returnRoots"="1" %roots, ptr addrspace(10) %x) {
  store ptr addrspace(10) %x, ptr %out
  store ptr addrspace(10) %x, ptr %roots
  ret i64 0
}

; CASE: all_gc_result_returns_every_list
; check: define void @f(ptr noalias sret({ { { ptr addrspace(10) } }, [1 x ptr addrspace(10)] }) %merged)
; nextln: %roots = getelementptr inbounds i8, ptr %merged, i64 8
define void @f(ptr "enzyme_sret"="test_type" %out, ptr "enzymejl_returnRoots"="1" %roots) {
  ret void
}
