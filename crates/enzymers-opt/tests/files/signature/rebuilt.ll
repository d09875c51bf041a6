; CASE: fields_and_slots_in_order
; RUN-STABLE: --passes=enzyme-fixup-julia
; check: define void @f(ptr noalias sret({ ptr addrspace(10), { double }, { ptr addrspace(10), i64 }, [2 x ptr addrspace(10)] }) %merged, ptr noalias writeonly "enzymejl_returnRoots"="4" %slots, i8 zeroext %n, ptr addrspace(10) %x)
; nextln: %returned = getelementptr inbounds i8, ptr %slots, i64 16
; nextln: %a = getelementptr inbounds i8, ptr %merged, i64 8
; nextln: %b = getelementptr inbounds i8, ptr %merged, i64 16
; nextln: %paired = getelementptr inbounds i8, ptr %slots, i64 8
define nonnull ptr addrspace(10) @f(ptr "enzymejl_returnRoots"="2" %returned, ptr "enzyme_sret"="test_type3" %a, i8 zeroext %n, ptr "enzyme_sret"="test_type6" %b, ptr "enzymejl_returnRoots"="1" %paired, ptr addrspace(10) returned %x) {
  ret ptr addrspace(10) %x
}

; CASE: a_list_that_is_read_is_not_writeonly
; RUN-STABLE: --passes=enzyme-fixup-julia
; check: ptr noalias "enzymejl_returnRoots"="1" %slots
define void @f(ptr "enzyme_sret"="test_type6" %out, ptr "enzymejl_returnRoots"="1" %roots) {
  %old = load ptr addrspace(10), ptr %roots
  ret void
}

; CASE: properties_survive
; RUN-STABLE: --passes=enzyme-fixup-julia
; check: call swiftcc addrspace(1) void (ptr, ptr, ...) @f(ptr sret({ i8, double }) %stack_sret, ptr nonnull "enzymejl_rooted_typ"="9" %p, i32 inreg 4) memory(argmem: write) "enzyme_LocalReadOnlyOrThrow" [ "tag"(i8 1) ], !note
; nextln: %r = load i8, ptr %stack_sret, align 1, !range
; check: define weak_odr dso_local swiftcc void @f(ptr noalias sret({ i8, double }) %merged, ptr nonnull "enzymejl_rooted_typ"="9" %p, ...) unnamed_addr addrspace(1) noinline memory(argmem: readwrite) "enzyme_LocalReadOnlyOrThrow" section "code" comdat align 32 gc "shadow-stack" personality ptr @caller !note $(=!\d+) {
$f = comdat any
define i8 @caller(ptr %p) {
  %out = alloca double
  %r = tail call swiftcc noundef addrspace(1) i8 (ptr, ptr, ...) @f(ptr %out, ptr nonnull "enzymejl_rooted_typ"="9" %p, i32 inreg 4) memory(none) "enzyme_ReadOnlyOrThrow" [ "tag"(i8 1) ], !range !0, !note !1
  ret i8 %r
}
define weak_odr dso_local swiftcc noundef i8 @f(ptr "enzyme_sret"="double" %out, ptr nonnull "enzymejl_rooted_typ"="9" %p, ...) unnamed_addr addrspace(1) noinline memory(argmem: read) "enzyme_ReadOnlyOrThrow" section "code" comdat align 32 gc "shadow-stack" personality ptr @caller !note !1 {
  ret i8 1
}
!0 = !{i8 0, i8 2}
!1 = !{}

; CASE: recursion
; RUN-STABLE: --passes=enzyme-fixup-julia
; check: %stack_sret = alloca double
; check: call void @f(ptr sret(double) %stack_sret)
; nextln: $(x=%\d+) = load double, ptr %stack_sret
; nextln: store double $x, ptr %merged
define void @f(ptr "enzyme_sret"="double" %out) {
  store double 1.0, ptr %out
  call void @f(ptr %out)
  ret void
}

; CASE: debug_information
; RUN-STABLE: --passes=enzyme-fixup-julia
; check: define void @f(ptr noalias sret(double) %merged) !dbg
; check: call void @f(ptr sret(double) %stack_sret), !dbg
define void @f(ptr "enzyme_sret"="double" %out) !dbg !3 {
  call void @f(ptr %out), !dbg !4
  ret void
}
!llvm.module.flags = !{!0}
!llvm.dbg.cu = !{!1}
!0 = !{i32 2, !"Debug Info Version", i32 3}
!1 = distinct !DICompileUnit(language: DW_LANG_Julia, file: !2)
!2 = !DIFile(filename: "model.jl", directory: ".")
!3 = distinct !DISubprogram(name: "f", file: !2, unit: !1, spFlags: DISPFlagDefinition)
!4 = !DILocation(line: 7, scope: !3)

; CASE: c1_passed_as_an_argument_with_its_source_line
; RUN-FAIL: --passes=enzyme-fixup-julia
; check: error: C1
; nextln: function: @f
; nextln: value: call void @f(ptr @f)
; nextln: source: f at model.jl:7
define void @f(ptr "enzyme_sret"="double" %out) !dbg !3 {
  call void @f(ptr @f), !dbg !4
  ret void
}
!llvm.module.flags = !{!0}
!llvm.dbg.cu = !{!1}
!0 = !{i32 2, !"Debug Info Version", i32 3}
!1 = distinct !DICompileUnit(language: DW_LANG_Julia, file: !2)
!2 = !DIFile(filename: "model.jl", directory: ".")
!3 = distinct !DISubprogram(name: "f", file: !2, unit: !1, spFlags: DISPFlagDefinition)
!4 = !DILocation(line: 7, scope: !3)

; CASE: c1_call_of_another_type
; RUN-FAIL: --passes=enzyme-fixup-julia
; check: error: C1
define void @f(ptr "enzyme_sret"="double" %out) {
  call void @f()
  ret void
}

; CASE: c1_invoke
; RUN-FAIL: --passes=enzyme-fixup-julia
; check: error: C1
define void @f(ptr "enzyme_sret"="double" %out) personality ptr null {
  invoke void @f(ptr %out) to label %done unwind label %thrown
thrown:
  %caught = landingpad i8 cleanup
  br label %done
done:
  ret void
}

; CASE: c1_musttail
; RUN-FAIL: --passes=enzyme-fixup-julia
; check: error: C1
declare void @g(ptr)
define void @f(ptr "enzyme_sret"="double" %out) {
  musttail call void @g(ptr %out)
  ret void
}
