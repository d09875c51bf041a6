; RUN-FAIL: --passes=enzyme-fixup-julia
; check: error: C9
; nextln: function: @f
; nextln: value: ptr %out
%opaque = type opaque

; CASE: unknown_address
define void @f(ptr "enzyme_sret"="94558123456" %out) {
  ret void
}

; CASE: unknown_alias
define void @f(ptr "enzyme_sret"="test_type7" %out) {
  ret void
}

; CASE: empty
define void @f(ptr "enzyme_sret"="" %out) {
  ret void
}

; CASE: void
define void @f(ptr "enzyme_sret"="void" %out) {
  ret void
}

; CASE: unfinished
define void @f(ptr "enzyme_sret"="{ double," %out) {
  ret void
}

; CASE: trailing_text
define void @f(ptr "enzyme_sret"="double double" %out) {
  ret void
}

; CASE: unsized
define void @f(ptr "enzyme_sret"="%opaque" %out) {
  ret void
}

; CASE: scalable
define void @f(ptr "enzyme_sret"="<vscale x 2 x double>" %out) {
  ret void
}

; CASE: too_many_leaves
define void @f(ptr "enzyme_sret"="[4000000000 x ptr addrspace(10)]" %out) {
  ret void
}

; CASE: count_in_words
define void @f(ptr "enzymejl_returnRoots"="two" %out) {
  ret void
}

; CASE: signed_count
define void @f(ptr "enzymejl_returnRoots"="+1" %out) {
  ret void
}

; CASE: huge_count
define void @f(ptr "enzymejl_returnRoots"="99999999999999999999" %out) {
  ret void
}
