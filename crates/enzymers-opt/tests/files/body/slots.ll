; RUN-STABLE: --passes=enzyme-fixup-julia
declare void @collect()
declare void @fill(ptr)

; CASE: a_store_is_rooted_at_once
; check: store { ptr addrspace(10), i64 } %pair, ptr %second
; nextln: $(x=%\d+) = extractvalue { ptr addrspace(10), i64 } %pair, 0
; nextln: $(slot=%\d+) = getelementptr inbounds i8, ptr %slots, i64 8
; nextln: store ptr addrspace(10) $x, ptr $slot
; nextln: call void @collect()
; nextln: ret void
define void @f(ptr "enzyme_sret"="[2 x { ptr addrspace(10), i64 }]" %out, { ptr addrspace(10), i64 } %pair) {
  %second = getelementptr [2 x { ptr addrspace(10), i64 }], ptr %out, i64 0, i64 1
  store { ptr addrspace(10), i64 } %pair, ptr %second
  call void @collect()
  ret void
}

; CASE: every_return_roots_the_result
; check: first:
; nextln: store { i64, <2 x ptr addrspace(10)> } %x, ptr %merged
; check: $(leaf=%\d+) = extractelement <2 x ptr addrspace(10)> $(=%\d+), i32 0
; nextln: store ptr addrspace(10) $leaf, ptr %slots
; check: extractelement <2 x ptr addrspace(10)> $(=%\d+), i32 1
; check: second:
; check: store ptr addrspace(10) null, ptr %slots
define { i64, <2 x ptr addrspace(10)> } @f(ptr "enzyme_sret"="double" %out, i1 %c, { i64, <2 x ptr addrspace(10)> } %x) {
  br i1 %c, label %first, label %second
first:
  ret { i64, <2 x ptr addrspace(10)> } %x
second:
  ret { i64, <2 x ptr addrspace(10)> } zeroinitializer
}

; CASE: every_gc_address_space_is_a_leaf
; check: "enzymejl_returnRoots"="4"
define void @f(ptr "enzyme_sret"="{ ptr addrspace(9), ptr addrspace(10), ptr addrspace(11), ptr addrspace(12), ptr addrspace(13), ptr addrspace(14) }" %out) {
  ret void
}

; CASE: an_unknown_use_is_rooted_on_return
; check: call void @fill(ptr %merged)
; nextln: $(x=%\d+) = load ptr addrspace(10), ptr %merged
; nextln: store ptr addrspace(10) $x, ptr %slots
; nextln: ret void
define void @f(ptr "enzyme_sret"="test_type6" %out) {
  call void @fill(ptr %out)
  ret void
}

; CASE: an_all_gc_buffer_stays_a_root_throughout
; check: call void @fill(ptr %out)
; check: store ptr addrspace(10) $(=%\d+), ptr %slots
; nextln: call void @collect()
define i64 @f(ptr "enzyme_sret"="test_type" %out) {
  call void @fill(ptr %out)
  call void @collect()
  ret i64 0
}

; CASE: an_unwritten_unpaired_buffer_gets_null
; check: store ptr addrspace(10) null, ptr %slots
; nextln: ret void
define void @f(ptr "enzyme_sret"="test_type6" %out, ptr "enzymejl_returnRoots"="2" %roots) {
  ret void
}

; CASE: accesses_claim_only_the_alignment_of_the_field
; check: store i64 1, ptr %out, align 1
define i8 @f(ptr align 8 "enzyme_sret"="[8 x i8]" %out) {
  store i64 1, ptr %out, align 8
  ret i8 0
}
