declare void @f()
define internal void @first() alwaysinline {
  ret void
}
declare void @second()

; CASE: derivative_ignores_extra_operands
; RUN-STABLE: --passes=preserve-nvvm
; check: declare !enzyme_derivative !0 void @f() noinline "prev_fixup" "prev_linkage"="0"
; check: define dso_local void @first() alwaysinline "prev_always_inline" "prev_fixup" "prev_linkage"="7"
; check: !0 = !{ptr @first}
; RUN-STABLE: --passes=preserve-nvvm<no-pin-rules>
; check: declare !enzyme_derivative !0 void @f()
; not: "prev_fixup"
; RUN-STABLE: --passes=preserve-nvvm-end
; check: declare !enzyme_derivative !0 void @f()
; not: "prev_fixup"
@__enzyme_register_derivative_f = global { ptr, ptr, i8 } { ptr @f, ptr @first, i8 1 }

; CASE: gradient
; RUN-STABLE: --passes=preserve-nvvm
; check: declare !enzyme_augment !0 !enzyme_gradient !1 void @f() noinline "prev_fixup" "prev_linkage"="0"
; check: declare void @second() "prev_fixup" "prev_linkage"="0"
; check: !0 = !{ptr @first}
; nextln: !1 = !{ptr @second}
@__enzyme_register_gradient_f = global [3 x ptr] [ptr @f, ptr @first, ptr @second]

; CASE: splitderivative
; RUN-STABLE: --passes=preserve-nvvm
; check: declare !enzyme_augment !0 !enzyme_splitderivative !1 void @f() noinline "prev_fixup" "prev_linkage"="0"
; check: declare void @second() "prev_fixup" "prev_linkage"="0"
; check: !0 = !{ptr @first}
; nextln: !1 = !{ptr @second}
@__enzyme_register_splitderivative_f = global [3 x ptr] [ptr @f, ptr @first, ptr @second]

; CASE: by_reference
; RUN-STABLE: --passes=preserve-nvvm
; check: define internal [2 x double] @fixbyval_reverse(i8 zeroext $(n=%\d+), double $(x=%\d+), float $(y=%\d+))
; nextln: $(out=%\d+) = alloca [2 x double]
; nextln: $(slot=%\d+) = alloca double, align 32
; nextln: store double $x, ptr $slot
; check: call fastcc void @reverse(ptr sret([2 x double]) $out, i8 zeroext $n, ptr byval(double) align 32 $slot, ptr byref(float)
; nextln: $(result=%\d+) = load [2 x double], ptr $out
; nextln: ret [2 x double] $result
; check: !0 = !{ptr @first}
; nextln: !1 = !{ptr @fixbyval_reverse}
; RUN: --passes=preserve-nvvm,globaldce,preserve-nvvm-end
; not: llvm.compiler.used
; check: !1 = !{ptr @fixbyval_reverse}
@one = constant [8 x i8] c"byref_1\00"
@two = constant [8 x i8] c"byref_2\00"
@__enzyme_register_gradient = global [5 x ptr] [ptr @f, ptr @first, ptr @reverse, ptr @one, ptr @two]
@user = global ptr @f
declare fastcc void @reverse(ptr sret([2 x double]), i8 zeroext, ptr byval(double) align 32, ptr byref(float))
