; Each buffer pairs with its list, without a warning, only if what is stored counts as rooted.
; RUN-STABLE: --passes=enzyme-fixup-julia
; check: sret({ ptr addrspace(10), i64 })

; CASE: constants
define void @f(ptr "enzyme_sret"="test_type6" %out, ptr "enzymejl_returnRoots"="1" %roots) {
  store { ptr addrspace(10), i64 } undef, ptr %out
  store { ptr addrspace(10), i64 } poison, ptr %out
  store { ptr addrspace(10), i64 } zeroinitializer, ptr %out
  store { ptr addrspace(10), i64 } { ptr addrspace(10) null, i64 1 }, ptr %out
  store ptr addrspace(10) null, ptr %out
  ret void
}

; CASE: stored_through_a_lane
define void @f(ptr "enzyme_sret"="test_type6" %out, ptr "enzymejl_returnRoots"="1" %roots, ptr addrspace(10) %x, i64 %n) {
  %lanes = insertvalue [2 x ptr] undef, ptr %roots, 1
  %lane = extractvalue [2 x ptr] %lanes, 1
  %slot = getelementptr ptr addrspace(10), ptr %lane, i64 %n
  store ptr addrspace(10) %x, ptr %slot
  store ptr addrspace(10) %x, ptr %out
  ret void
}

; CASE: inserted
define void @f(ptr "enzyme_sret"="test_type6" %out, ptr "enzymejl_returnRoots"="1" %roots, ptr addrspace(10) %x, i64 %n) {
  %half = insertvalue { ptr addrspace(10), i64 } undef, ptr addrspace(10) %x, 0
  %whole = insertvalue { ptr addrspace(10), i64 } %half, i64 %n, 1
  store { ptr addrspace(10), i64 } %whole, ptr %out
  store ptr addrspace(10) %x, ptr %roots
  ret void
}

; CASE: extracted_from_an_array
define void @f(ptr "enzyme_sret"="test_type6" %out, ptr "enzymejl_returnRoots"="1" %roots, [1 x { ptr addrspace(10), i64 }] %whole) {
  store [1 x { ptr addrspace(10), i64 }] %whole, ptr %out
  %pair = extractvalue [1 x { ptr addrspace(10), i64 }] %whole, 0
  %x = extractvalue { ptr addrspace(10), i64 } %pair, 0
  store ptr addrspace(10) %x, ptr %roots
  ret void
}

; CASE: cast
define void @f(ptr "enzyme_sret"="test_type6" %out, ptr "enzymejl_returnRoots"="1" %roots, ptr addrspace(10) %x) {
  store ptr addrspace(10) %x, ptr %out
  %cast = addrspacecast ptr addrspace(10) %x to ptr addrspace(12)
  store ptr addrspace(12) %cast, ptr %roots
  ret void
}
