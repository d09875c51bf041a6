; RUN-STABLE: --passes=enzyme-fixup-julia
%named = type { i8 }
%"odd name" = type { i16 }

; CASE: test_type
; check: sret({ { ptr addrspace(10) } })
define void @f(ptr "enzyme_sret"="test_type" %out) {
  ret void
}

; CASE: test_type2
; check: sret([6 x i64])
define void @f(ptr "enzyme_sret"="test_type2" %out) {
  ret void
}

; CASE: test_type3
; check: sret({ double })
define void @f(ptr "enzyme_sret"="test_type3" %out) {
  ret void
}

; CASE: test_type4
; check: sret({ [2 x double], double, i64 })
define void @f(ptr "enzyme_sret"="test_type4" %out) {
  ret void
}

; CASE: test_type5
; check: sret({ [1 x double], double, i64 })
define void @f(ptr "enzyme_sret"="test_type5" %out) {
  ret void
}

; CASE: test_type6
; check: sret({ ptr addrspace(10), i64 })
define void @f(ptr "enzyme_sret"="test_type6" %out) {
  ret void
}

; CASE: printed
; check: sret({ <{ i1, half }>, <2 x float>, [0 x ptr], {}, bfloat, fp128 })
define void @f(ptr "enzyme_sret"="{<{i1,half}>, <2 x float>, [0 x ptr], {}, bfloat, fp128}" %out) {
  ret void
}

; CASE: named
; check: sret({ %named, %"odd name" })
define void @f(ptr "enzyme_sret"="{ %named, %\22odd name\22 }" %out) {
  ret void
}

; CASE: named_with_its_definition
; check: sret(%named)
define void @f(ptr "enzyme_sret"="%named = type { i8 }" %out) {
  ret void
}
