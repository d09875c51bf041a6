; CASE: mixed_with_llvm
; RUN: --report-change --passes=enzyme-fixup-julia,function(instcombine,dce),globaldce
; check: the module is changed
; check: store i64 3, ptr %merged
; RUN-UNCHANGED: --passes=globaldce
; RUN-UNCHANGED: --passes=
; RUN-FAIL: --passes=no-such-pass
; check: error: Pipeline
; sameln: no-such-pass
; RUN-FAIL: --passes=preserve-nvvm<fast>
; check: unknown pass or parameter
; RUN-FAIL: --passes=function(dce,codegenprepare)
; check: no target machine
; RUN-FAIL: --passes=dce,,dce
; check: empty name
; RUN-FAIL: --passes=function(dce
; check: unmatched bracket
define void @f(ptr "enzyme_sret"="i64" %out) {
  %three = add i64 1, 2
  store i64 %three, ptr %out
  ret void
}

; CASE: not_ir
; RUN-FAIL: --passes=preserve-nvvm
; check: expected top-level entity
function f(x)

; CASE: invalid_ir_with_debug_information
; RUN-FAIL: --passes=preserve-nvvm
; check: is not valid IR: Instruction does not dominate all uses
define i8 @f() !dbg !3 {
  %a = add i8 %b, 1, !dbg !4
  %b = add i8 %a, 1
  ret i8 %a
}
!llvm.module.flags = !{!0}
!llvm.dbg.cu = !{!1}
!0 = !{i32 2, !"Debug Info Version", i32 3}
!1 = distinct !DICompileUnit(language: DW_LANG_Julia, file: !2)
!2 = !DIFile(filename: "model.jl", directory: ".")
!3 = distinct !DISubprogram(name: "f", file: !2, unit: !1, spFlags: DISPFlagDefinition)
!4 = !DILocation(line: 7, scope: !3)
