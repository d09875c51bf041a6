; CASE: buffer_in_both_variants
; RUN-STABLE: --passes=enzyme-fixup-julia
; check: store ptr addrspace(10) null, ptr %stack_sret
; check: $(in=%\d+) = load i64
; check: store i64 $in
; nextln: call void @f(
; not: load ptr addrspace(10)
; check: $(out=%\d+) = load i64
; check: store i64 $out
; nextln: ret void
; RUN-STABLE: --passes=enzyme-fixup-julia-sret
; check: $(in=%\d+) = load ptr addrspace(10), ptr %p
; nextln: store ptr addrspace(10) $in, ptr %stack_sret
; check: call void @f(
; nextln: $(out=%\d+) = load ptr addrspace(10), ptr %stack_sret
; nextln: store ptr addrspace(10) $out, ptr %p
define void @caller(ptr %p) {
  call void @f(ptr %p)
  ret void
}
define void @f(ptr "enzyme_sret"="test_type6" %out) {
  store { ptr addrspace(10), i64 } zeroinitializer, ptr %out
  ret void
}

; CASE: root_list_always
; RUN-STABLE: --passes=enzyme-fixup-julia
; check: $(in=%\d+) = load ptr addrspace(10), ptr %p
; nextln: store ptr addrspace(10) $in, ptr %stack_roots_AT
; check: $(out=%\d+) = load ptr addrspace(10), ptr %stack_roots_AT
; nextln: store ptr addrspace(10) $out, ptr %p
; not: write_barrier
define void @caller(ptr %p) {
  %r = call i8 @f(ptr writeonly %p)
  ret void
}
define i8 @f(ptr readonly nocapture "enzymejl_returnRoots"="1" %roots) {
  ret i8 0
}

; CASE: inferred_readonly_is_not_copied_out
; RUN-STABLE: --passes=enzyme-fixup-julia
; check: load double, ptr %p
; check: call void @f(
; nextln: ret void
define void @caller(ptr %p) {
  call void @f(ptr %p)
  ret void
}
define void @f(ptr "enzyme_sret"="double" %out) {
  %x = load double, ptr %out
  ret void
}

; CASE: declared_readonly_and_writeonly_is_not_copied
; RUN-STABLE: --passes=enzyme-fixup-julia
; check: %stack_sret = alloca double
; nextln: call void @f(
; nextln: ret void
declare void @unknown(ptr)
define void @caller(ptr %p) {
  call void @f(ptr writeonly %p)
  ret void
}
define void @f(ptr readonly nocapture "enzyme_sret"="double" %out) {
  call void @unknown(ptr %out)
  ret void
}

; CASE: fully_written_is_not_copied_in
; RUN-STABLE: --passes=enzyme-fixup-julia
; check: %stack_sret = alloca [3 x i64]
; nextln: call void @f(
; check: store i64 $(=%\d+), ptr %p
define void @caller(ptr %p) {
  call void @f(ptr writeonly %p, ptr null, i1 true)
  ret void
}
define void @f(ptr "enzyme_sret"="[3 x i64]" %out, ptr %from, i1 %c) {
  call void @llvm.memset.p0.i64(ptr %out, i8 0, i64 8, i1 false)
  br i1 %c, label %aside, label %join
aside:
  br label %join
join:
  %second = getelementptr i64, ptr %out, i64 1
  store i64 1, ptr %second
  %third = getelementptr i64, ptr %out, i64 2
  call void @llvm.memcpy.p0.p0.i64(ptr %third, ptr %from, i64 8, i1 false)
  ret void
}
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)

; CASE: written_on_one_path_is_copied_in
; RUN-STABLE: --passes=enzyme-fixup-julia
; check: load double, ptr %p
; check: call void @f(
define void @caller(ptr %p) {
  call void @f(ptr writeonly %p, i1 true)
  ret void
}
define void @f(ptr "enzyme_sret"="double" %out, i1 %c) {
  br i1 %c, label %write, label %done
write:
  store double 1.0, ptr %out
  br label %done
done:
  ret void
}

; CASE: stores_count_by_store_size
; RUN-STABLE: --passes=enzyme-fixup-julia
; check: load i32, ptr %p
; check: call void @f(
define void @caller(ptr %p) {
  call void @f(ptr writeonly %p)
  ret void
}
define void @f(ptr "enzyme_sret"="i32" %out) {
  store i24 1, ptr %out
  ret void
}

; CASE: large_data_is_copied_in_bulk
; RUN-STABLE: --passes=enzyme-fixup-julia
; check: call void @llvm.memcpy.p0.p0.i64(ptr align 8 %stack_sret, ptr align 8 %p, i64 8000000, i1 false)
; nextln: call void @f(
; nextln: call void @llvm.memcpy.p0.p0.i64(ptr align 8 %p, ptr align 8 %stack_sret, i64 8000000, i1 false)
define void @caller(ptr %p) {
  call void @f(ptr %p)
  ret void
}
define void @f(ptr "enzyme_sret"="[1000000 x double]" %out) {
  store double 1.0, ptr %out
  ret void
}
