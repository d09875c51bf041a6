; RUN-FAIL: --passes=enzyme-fixup-julia
; check: error: C8
; nextln: function: @caller
define void @f(ptr "enzyme_sret"="test_type6" %out, ptr "enzymejl_returnRoots"="1" %roots) {
  ret void
}

; CASE: undef
define void @caller(ptr %p) {
  call void @f(ptr undef, ptr %p)
  ret void
}

; CASE: poison
define void @caller(ptr %p) {
  call void @f(ptr %p, ptr poison)
  ret void
}

; CASE: null
define void @caller(ptr %p) {
  call void @f(ptr null, ptr %p)
  ret void
}
