; CASE: gc_address_spaces_are_split
; RUN-STABLE: --passes=enzyme-fixup-batched-julia
; check: define double @f(ptr addrspace(11) %a.0, ptr addrspace(11) %a.1, ptr addrspace(12) %b.0, ptr addrspace(13) %c.0, [2 x ptr addrspace(10)] %d, [2 x ptr] %e)
; nextln: $(first=%\d+) = insertvalue [2 x ptr addrspace(11)] undef, ptr addrspace(11) %a.0, 0
; nextln: %a = insertvalue [2 x ptr addrspace(11)] $first, ptr addrspace(11) %a.1, 1
; check: extractvalue [2 x ptr addrspace(11)] %a, 1
define double @f([2 x ptr addrspace(11)] %a, [1 x ptr addrspace(12)] %b, [1 x ptr addrspace(13)] %c, [2 x ptr addrspace(10)] %d, [2 x ptr] %e) {
  %lane = extractvalue [2 x ptr addrspace(11)] %a, 1
  %x = load double, ptr addrspace(11) %lane
  ret double %x
}

; CASE: attributes_reach_every_lane
; RUN-STABLE: --passes=enzyme-fixup-batched-julia
; check: $(a=%\d+) = extractvalue [2 x ptr] %out, 0
; nextln: $(b=%\d+) = extractvalue [2 x ptr] %out, 1
; check: %r = tail call fastcc noundef i8 @f(ptr noundef "enzyme_sret"="test_type" $a, ptr noundef "enzyme_sret"="test_type" $b, ptr "enzymejl_returnRoots"="1"
; sameln: ptr "enzymejl_rooted_typ"="77"
; sameln: i8 signext "enzymejl_rooted_typ"="5" 3) [ "tag"(i8 1) ]
; check: define internal fastcc noundef i8 @f(ptr noundef "enzyme_sret"="test_type" "other" %out.0, ptr noundef "enzyme_sret"="test_type" "other" %out.1, ptr "enzymejl_returnRoots"="1" %roots.0, ptr "enzymejl_rooted_typ"="77" %typed.0, i8 signext %n)
define i8 @caller([2 x ptr] %out, [1 x ptr] %one) {
  %r = tail call fastcc noundef i8 @f([2 x ptr] noundef "enzyme_sret_v"="test_type" %out, [1 x ptr] "enzymejl_returnRoots_v"="1" %one, [1 x ptr] "enzymejl_rooted_typ_v"="77" %one, i8 signext "enzymejl_rooted_typ_v"="5" 3) [ "tag"(i8 1) ]
  ret i8 %r
}
define internal fastcc noundef i8 @f([2 x ptr] noundef "other" "enzyme_sret_v"="test_type" %out, [1 x ptr] "enzymejl_returnRoots_v"="1" %roots, [1 x ptr] "enzymejl_rooted_typ_v"="77" %typed, i8 signext %n) {
  ret i8 %n
}

; CASE: returned_is_dropped_and_recursion_is_rebuilt
; RUN-STABLE: --passes=enzyme-fixup-batched-julia
; check: define [1 x ptr addrspace(11)] @f(ptr addrspace(11) %a.0)
; check: call [1 x ptr addrspace(11)] @f(ptr addrspace(11) %a.0)
define [1 x ptr addrspace(11)] @f([1 x ptr addrspace(11)] returned %a) {
  %r = call [1 x ptr addrspace(11)] @f([1 x ptr addrspace(11)] %a)
  ret [1 x ptr addrspace(11)] %r
}

; CASE: declarations_are_skipped
; RUN-UNCHANGED: --passes=enzyme-fixup-batched-julia,enzyme-fixup-julia
declare void @f([2 x ptr] "enzyme_sret_v"="double", ptr "enzyme_sret"="double")

; CASE: lanes_become_fields
; RUN-STABLE: --passes=enzyme-fixup-batched-julia,enzyme-fixup-julia
; check: %stack_sret = alloca { double, double }
; not: alloca
; check: call void @f(ptr sret({ double, double }) %stack_sret)
define void @caller() {
  %a = alloca double
  %b = alloca double
  %half = insertvalue [2 x ptr] undef, ptr %a, 0
  %both = insertvalue [2 x ptr] %half, ptr %b, 1
  call void @f([2 x ptr] %both)
  ret void
}
define void @f([2 x ptr] "enzyme_sret_v"="double" %out) {
  ret void
}

; CASE: c1_address_taken
; RUN-FAIL: --passes=enzyme-fixup-batched-julia
; check: error: C1
; check: value: @table
@table = global ptr @f
define void @f([2 x ptr addrspace(11)] %a) {
  ret void
}

; CASE: c2_not_an_array_of_pointers
; RUN-FAIL: --passes=enzyme-fixup-batched-julia
; check: error: C2
; nextln: function: @f
; nextln: value: ptr %a
define void @f(ptr "enzyme_sret_v"="double" %a) {
  ret void
}

; CASE: c2_left_for_the_second_pass
; RUN-FAIL: --passes=enzyme-fixup-julia
; check: error: C2
define void @f([2 x ptr] "enzymejl_returnRoots_v"="1" %a) {
  ret void
}

; CASE: c5_sret_would_move
; RUN-FAIL: --passes=enzyme-fixup-batched-julia
; check: error: C5
define void @f([2 x ptr addrspace(11)] %a, ptr sret(double) %out) {
  ret void
}
