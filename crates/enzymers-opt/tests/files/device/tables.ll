; CASE: cuda
; RUN-STABLE: --passes=preserve-nvvm
; check: @__nv_acos() noinline "enzyme_math"="acos" "implements"="llvm.acos.f64" "implements2"="acos" "prev_fixup"
declare void @__nv_acos()
; check: @__nv_acosf() noinline "enzyme_math"="acosf" "implements"="llvm.acos.f32" "implements2"="acosf" "prev_fixup"
declare void @__nv_acosf()
; check: @__nv_acosh() noinline "enzyme_math"="acosh" "implements"="llvm.acosh.f64" "implements2"="acosh" "prev_fixup"
declare void @__nv_acosh()
; check: @__nv_acoshf() noinline "enzyme_math"="acoshf" "implements"="llvm.acosh.f32" "implements2"="acoshf" "prev_fixup"
declare void @__nv_acoshf()
; check: @__nv_asin() noinline "enzyme_math"="asin" "implements"="llvm.asin.f64" "implements2"="asin" "prev_fixup"
declare void @__nv_asin()
; check: @__nv_asinf() noinline "enzyme_math"="asinf" "implements"="llvm.asin.f32" "implements2"="asinf" "prev_fixup"
declare void @__nv_asinf()
; check: @__nv_asinh() noinline "enzyme_math"="asinh" "implements"="llvm.asinh.f64" "implements2"="asinh" "prev_fixup"
declare void @__nv_asinh()
; check: @__nv_asinhf() noinline "enzyme_math"="asinhf" "implements"="llvm.asinh.f32" "implements2"="asinhf" "prev_fixup"
declare void @__nv_asinhf()
; check: @__nv_atan() noinline "enzyme_math"="atan" "implements"="llvm.atan.f64" "implements2"="atan" "prev_fixup"
declare void @__nv_atan()
; check: @__nv_atanf() noinline "enzyme_math"="atanf" "implements"="llvm.atan.f32" "implements2"="atanf" "prev_fixup"
declare void @__nv_atanf()
; check: @__nv_atan2() noinline "enzyme_math"="atan2" "implements"="llvm.atan2.f64" "implements2"="atan2" "prev_fixup"
declare void @__nv_atan2()
; check: @__nv_atan2f() noinline "enzyme_math"="atan2f" "implements"="llvm.atan2.f32" "implements2"="atan2f" "prev_fixup"
declare void @__nv_atan2f()
; check: @__nv_atanh() noinline "enzyme_math"="atanh" "implements"="llvm.atanh.f64" "implements2"="atanh" "prev_fixup"
declare void @__nv_atanh()
; check: @__nv_atanhf() noinline "enzyme_math"="atanhf" "implements"="llvm.atanh.f32" "implements2"="atanhf" "prev_fixup"
declare void @__nv_atanhf()
; check: @__nv_cbrt() noinline "enzyme_math"="cbrt" "implements"="llvm.cbrt.f64" "implements2"="cbrt" "prev_fixup"
declare void @__nv_cbrt()
; check: @__nv_cbrtf() noinline "enzyme_math"="cbrtf" "implements"="llvm.cbrt.f32" "implements2"="cbrtf" "prev_fixup"
declare void @__nv_cbrtf()
; check: @__nv_cos() noinline "enzyme_math"="cos" "implements"="llvm.cos.f64" "implements2"="cos" "prev_fixup"
declare void @__nv_cos()
; check: @__nv_cosf() noinline "enzyme_math"="cosf" "implements"="llvm.cos.f32" "implements2"="cosf" "prev_fixup"
declare void @__nv_cosf()
; check: @__nv_cosh() noinline "enzyme_math"="cosh" "implements"="llvm.cosh.f64" "implements2"="cosh" "prev_fixup"
declare void @__nv_cosh()
; check: @__nv_coshf() noinline "enzyme_math"="coshf" "implements"="llvm.cosh.f32" "implements2"="coshf" "prev_fixup"
declare void @__nv_coshf()
; check: @__nv_erf() noinline "enzyme_math"="erf" "implements"="llvm.erf.f64" "implements2"="erf" "prev_fixup"
declare void @__nv_erf()
; check: @__nv_erff() noinline "enzyme_math"="erff" "implements"="llvm.erf.f32" "implements2"="erff" "prev_fixup"
declare void @__nv_erff()
; check: @__nv_erfc() noinline "enzyme_math"="erfc" "implements"="llvm.erfc.f64" "implements2"="erfc" "prev_fixup"
declare void @__nv_erfc()
; check: @__nv_erfcf() noinline "enzyme_math"="erfcf" "implements"="llvm.erfc.f32" "implements2"="erfcf" "prev_fixup"
declare void @__nv_erfcf()
; check: @__nv_erfcinv() noinline "enzyme_math"="erfcinv" "implements"="llvm.erfcinv.f64" "implements2"="erfcinv" "prev_fixup"
declare void @__nv_erfcinv()
; check: @__nv_erfcinvf() noinline "enzyme_math"="erfcinvf" "implements"="llvm.erfcinv.f32" "implements2"="erfcinvf" "prev_fixup"
declare void @__nv_erfcinvf()
; check: @__nv_erfcx() noinline "enzyme_math"="erfcx" "implements"="llvm.erfcx.f64" "implements2"="erfcx" "prev_fixup"
declare void @__nv_erfcx()
; check: @__nv_erfcxf() noinline "enzyme_math"="erfcxf" "implements"="llvm.erfcx.f32" "implements2"="erfcxf" "prev_fixup"
declare void @__nv_erfcxf()
; check: @__nv_erfinv() noinline "enzyme_math"="erfinv" "implements"="llvm.erfinv.f64" "implements2"="erfinv" "prev_fixup"
declare void @__nv_erfinv()
; check: @__nv_erfinvf() noinline "enzyme_math"="erfinvf" "implements"="llvm.erfinv.f32" "implements2"="erfinvf" "prev_fixup"
declare void @__nv_erfinvf()
; check: @__nv_exp() noinline "enzyme_math"="exp" "implements"="llvm.exp.f64" "implements2"="exp" "prev_fixup"
declare void @__nv_exp()
; check: @__nv_expf() noinline "enzyme_math"="expf" "implements"="llvm.exp.f32" "implements2"="expf" "prev_fixup"
declare void @__nv_expf()
; check: @__nv_exp10() noinline "enzyme_math"="exp10" "implements"="llvm.exp10.f64" "implements2"="exp10" "prev_fixup"
declare void @__nv_exp10()
; check: @__nv_exp10f() noinline "enzyme_math"="exp10f" "implements"="llvm.exp10.f32" "implements2"="exp10f" "prev_fixup"
declare void @__nv_exp10f()
; check: @__nv_exp2() noinline "enzyme_math"="exp2" "implements"="llvm.exp2.f64" "implements2"="exp2" "prev_fixup"
declare void @__nv_exp2()
; check: @__nv_exp2f() noinline "enzyme_math"="exp2f" "implements"="llvm.exp2.f32" "implements2"="exp2f" "prev_fixup"
declare void @__nv_exp2f()
; check: @__nv_expm1() noinline "enzyme_math"="expm1" "implements"="llvm.expm1.f64" "implements2"="expm1" "prev_fixup"
declare void @__nv_expm1()
; check: @__nv_expm1f() noinline "enzyme_math"="expm1f" "implements"="llvm.expm1.f32" "implements2"="expm1f" "prev_fixup"
declare void @__nv_expm1f()
; check: @__nv_fabs() noinline "enzyme_math"="fabs" "implements"="llvm.fabs.f64" "implements2"="fabs" "prev_fixup"
declare void @__nv_fabs()
; check: @__nv_fabsf() noinline "enzyme_math"="fabsf" "implements"="llvm.fabs.f32" "implements2"="fabsf" "prev_fixup"
declare void @__nv_fabsf()
; check: @__nv_fdim() noinline "enzyme_math"="fdim" "implements"="llvm.fdim.f64" "implements2"="fdim" "prev_fixup"
declare void @__nv_fdim()
; check: @__nv_fdimf() noinline "enzyme_math"="fdimf" "implements"="llvm.fdim.f32" "implements2"="fdimf" "prev_fixup"
declare void @__nv_fdimf()
; check: @__nv_finite() noinline "enzyme_math"="finite" "implements"="llvm.finite.f64" "implements2"="finite" "prev_fixup"
declare void @__nv_finite()
; check: @__nv_finitef() noinline "enzyme_math"="finitef" "implements"="llvm.finite.f32" "implements2"="finitef" "prev_fixup"
declare void @__nv_finitef()
; check: @__nv_fmax() noinline "enzyme_math"="fmax" "implements"="llvm.fmax.f64" "implements2"="fmax" "prev_fixup"
declare void @__nv_fmax()
; check: @__nv_fmaxf() noinline "enzyme_math"="fmaxf" "implements"="llvm.fmax.f32" "implements2"="fmaxf" "prev_fixup"
declare void @__nv_fmaxf()
; check: @__nv_fmod() noinline "enzyme_math"="fmod" "implements"="llvm.fmod.f64" "implements2"="fmod" "prev_fixup"
declare void @__nv_fmod()
; check: @__nv_fmodf() noinline "enzyme_math"="fmodf" "implements"="llvm.fmod.f32" "implements2"="fmodf" "prev_fixup"
declare void @__nv_fmodf()
; check: @__nv_frexp() noinline "enzyme_math"="frexp" "implements"="llvm.frexp.f64" "implements2"="frexp" "prev_fixup"
declare void @__nv_frexp()
; check: @__nv_frexpf() noinline "enzyme_math"="frexpf" "implements"="llvm.frexp.f32" "implements2"="frexpf" "prev_fixup"
declare void @__nv_frexpf()
; check: @__nv_hypot() noinline "enzyme_math"="hypot" "implements"="llvm.hypot.f64" "implements2"="hypot" "prev_fixup"
declare void @__nv_hypot()
; check: @__nv_hypotf() noinline "enzyme_math"="hypotf" "implements"="llvm.hypot.f32" "implements2"="hypotf" "prev_fixup"
declare void @__nv_hypotf()
; check: @__nv_ilogb() noinline "enzyme_math"="ilogb" "implements"="llvm.ilogb.f64" "implements2"="ilogb" "prev_fixup"
declare void @__nv_ilogb()
; check: @__nv_ilogbf() noinline "enzyme_math"="ilogbf" "implements"="llvm.ilogb.f32" "implements2"="ilogbf" "prev_fixup"
declare void @__nv_ilogbf()
; check: @__nv_isinf() noinline "enzyme_math"="isinf" "implements"="llvm.isinf.f64" "implements2"="isinf" "prev_fixup"
declare void @__nv_isinf()
; check: @__nv_isinff() noinline "enzyme_math"="isinff" "implements"="llvm.isinf.f32" "implements2"="isinff" "prev_fixup"
declare void @__nv_isinff()
; check: @__nv_j0() noinline "enzyme_math"="j0" "implements"="llvm.j0.f64" "implements2"="j0" "prev_fixup"
declare void @__nv_j0()
; check: @__nv_j0f() noinline "enzyme_math"="j0f" "implements"="llvm.j0.f32" "implements2"="j0f" "prev_fixup"
declare void @__nv_j0f()
; check: @__nv_j1() noinline "enzyme_math"="j1" "implements"="llvm.j1.f64" "implements2"="j1" "prev_fixup"
declare void @__nv_j1()
; check: @__nv_j1f() noinline "enzyme_math"="j1f" "implements"="llvm.j1.f32" "implements2"="j1f" "prev_fixup"
declare void @__nv_j1f()
; check: @__nv_jn() noinline "enzyme_math"="jn" "implements"="llvm.jn.f64" "implements2"="jn" "prev_fixup"
declare void @__nv_jn()
; check: @__nv_jnf() noinline "enzyme_math"="jnf" "implements"="llvm.jn.f32" "implements2"="jnf" "prev_fixup"
declare void @__nv_jnf()
; check: @__nv_ldexp() noinline "enzyme_math"="ldexp" "implements"="llvm.ldexp.f64" "implements2"="ldexp" "prev_fixup"
declare void @__nv_ldexp()
; check: @__nv_ldexpf() noinline "enzyme_math"="ldexpf" "implements"="llvm.ldexp.f32" "implements2"="ldexpf" "prev_fixup"
declare void @__nv_ldexpf()
; check: @__nv_lgamma() noinline "enzyme_math"="lgamma" "implements"="llvm.lgamma.f64" "implements2"="lgamma" "prev_fixup"
declare void @__nv_lgamma()
; check: @__nv_lgammaf() noinline "enzyme_math"="lgammaf" "implements"="llvm.lgamma.f32" "implements2"="lgammaf" "prev_fixup"
declare void @__nv_lgammaf()
; check: @__nv_log() noinline "enzyme_math"="log" "implements"="llvm.log.f64" "implements2"="log" "prev_fixup"
declare void @__nv_log()
; check: @__nv_logf() noinline "enzyme_math"="logf" "implements"="llvm.log.f32" "implements2"="logf" "prev_fixup"
declare void @__nv_logf()
; check: @__nv_log10() noinline "enzyme_math"="log10" "implements"="llvm.log10.f64" "implements2"="log10" "prev_fixup"
declare void @__nv_log10()
; check: @__nv_log10f() noinline "enzyme_math"="log10f" "implements"="llvm.log10.f32" "implements2"="log10f" "prev_fixup"
declare void @__nv_log10f()
; check: @__nv_log1p() noinline "enzyme_math"="log1p" "implements"="llvm.log1p.f64" "implements2"="log1p" "prev_fixup"
declare void @__nv_log1p()
; check: @__nv_log1pf() noinline "enzyme_math"="log1pf" "implements"="llvm.log1p.f32" "implements2"="log1pf" "prev_fixup"
declare void @__nv_log1pf()
; check: @__nv_log2() noinline "enzyme_math"="log2" "implements"="llvm.log2.f64" "implements2"="log2" "prev_fixup"
declare void @__nv_log2()
; check: @__nv_log2f() noinline "enzyme_math"="log2f" "implements"="llvm.log2.f32" "implements2"="log2f" "prev_fixup"
declare void @__nv_log2f()
; check: @__nv_logb() noinline "enzyme_math"="logb" "implements"="llvm.logb.f64" "implements2"="logb" "prev_fixup"
declare void @__nv_logb()
; check: @__nv_logbf() noinline "enzyme_math"="logbf" "implements"="llvm.logb.f32" "implements2"="logbf" "prev_fixup"
declare void @__nv_logbf()
; check: @__nv_modf() noinline "enzyme_math"="modf" "implements"="llvm.modf.f64" "implements2"="modf" "prev_fixup"
declare void @__nv_modf()
; check: @__nv_modff() noinline "enzyme_math"="modff" "implements"="llvm.modf.f32" "implements2"="modff" "prev_fixup"
declare void @__nv_modff()
; check: @__nv_norm() noinline "enzyme_math"="norm" "implements"="llvm.norm.f64" "implements2"="norm" "prev_fixup"
declare void @__nv_norm()
; check: @__nv_normf() noinline "enzyme_math"="normf" "implements"="llvm.norm.f32" "implements2"="normf" "prev_fixup"
declare void @__nv_normf()
; check: @__nv_norm3d() noinline "enzyme_math"="norm3d" "implements"="llvm.norm3d.f64" "implements2"="norm3d" "prev_fixup"
declare void @__nv_norm3d()
; check: @__nv_norm3df() noinline "enzyme_math"="norm3df" "implements"="llvm.norm3d.f32" "implements2"="norm3df" "prev_fixup"
declare void @__nv_norm3df()
; check: @__nv_norm4d() noinline "enzyme_math"="norm4d" "implements"="llvm.norm4d.f64" "implements2"="norm4d" "prev_fixup"
declare void @__nv_norm4d()
; check: @__nv_norm4df() noinline "enzyme_math"="norm4df" "implements"="llvm.norm4d.f32" "implements2"="norm4df" "prev_fixup"
declare void @__nv_norm4df()
; check: @__nv_normcdf() noinline "enzyme_math"="normcdf" "implements"="llvm.normcdf.f64" "implements2"="normcdf" "prev_fixup"
declare void @__nv_normcdf()
; check: @__nv_normcdff() noinline "enzyme_math"="normcdff" "implements"="llvm.normcdf.f32" "implements2"="normcdff" "prev_fixup"
declare void @__nv_normcdff()
; check: @__nv_normcdfinv() noinline "enzyme_math"="normcdfinv" "implements"="llvm.normcdfinv.f64" "implements2"="normcdfinv" "prev_fixup"
declare void @__nv_normcdfinv()
; check: @__nv_normcdfinvf() noinline "enzyme_math"="normcdfinvf" "implements"="llvm.normcdfinv.f32" "implements2"="normcdfinvf" "prev_fixup"
declare void @__nv_normcdfinvf()
; check: @__nv_pow() noinline "enzyme_math"="pow" "implements"="llvm.pow.f64" "implements2"="pow" "prev_fixup"
declare void @__nv_pow()
; check: @__nv_powf() noinline "enzyme_math"="powf" "implements"="llvm.pow.f32" "implements2"="powf" "prev_fixup"
declare void @__nv_powf()
; check: @__nv_powi() noinline "enzyme_math"="powi" "implements"="llvm.powi.f64" "implements2"="powi" "prev_fixup"
declare void @__nv_powi()
; check: @__nv_powif() noinline "enzyme_math"="powif" "implements"="llvm.powi.f32" "implements2"="powif" "prev_fixup"
declare void @__nv_powif()
; check: @__nv_rcbrt() noinline "enzyme_math"="rcbrt" "implements"="llvm.rcbrt.f64" "implements2"="rcbrt" "prev_fixup"
declare void @__nv_rcbrt()
; check: @__nv_rcbrtf() noinline "enzyme_math"="rcbrtf" "implements"="llvm.rcbrt.f32" "implements2"="rcbrtf" "prev_fixup"
declare void @__nv_rcbrtf()
; check: @__nv_remainder() noinline "enzyme_math"="remainder" "implements"="llvm.remainder.f64" "implements2"="remainder" "prev_fixup"
declare void @__nv_remainder()
; check: @__nv_remainderf() noinline "enzyme_math"="remainderf" "implements"="llvm.remainder.f32" "implements2"="remainderf" "prev_fixup"
declare void @__nv_remainderf()
; check: @__nv_remquo() noinline "enzyme_math"="remquo" "implements"="llvm.remquo.f64" "implements2"="remquo" "prev_fixup"
declare void @__nv_remquo()
; check: @__nv_remquof() noinline "enzyme_math"="remquof" "implements"="llvm.remquo.f32" "implements2"="remquof" "prev_fixup"
declare void @__nv_remquof()
; check: @__nv_rhypot() noinline "enzyme_math"="rhypot" "implements"="llvm.rhypot.f64" "implements2"="rhypot" "prev_fixup"
declare void @__nv_rhypot()
; check: @__nv_rhypotf() noinline "enzyme_math"="rhypotf" "implements"="llvm.rhypot.f32" "implements2"="rhypotf" "prev_fixup"
declare void @__nv_rhypotf()
; check: @__nv_rnorm() noinline "enzyme_math"="rnorm" "implements"="llvm.rnorm.f64" "implements2"="rnorm" "prev_fixup"
declare void @__nv_rnorm()
; check: @__nv_rnormf() noinline "enzyme_math"="rnormf" "implements"="llvm.rnorm.f32" "implements2"="rnormf" "prev_fixup"
declare void @__nv_rnormf()
; check: @__nv_rnorm3d() noinline "enzyme_math"="rnorm3d" "implements"="llvm.rnorm3d.f64" "implements2"="rnorm3d" "prev_fixup"
declare void @__nv_rnorm3d()
; check: @__nv_rnorm3df() noinline "enzyme_math"="rnorm3df" "implements"="llvm.rnorm3d.f32" "implements2"="rnorm3df" "prev_fixup"
declare void @__nv_rnorm3df()
; check: @__nv_rnorm4d() noinline "enzyme_math"="rnorm4d" "implements"="llvm.rnorm4d.f64" "implements2"="rnorm4d" "prev_fixup"
declare void @__nv_rnorm4d()
; check: @__nv_rnorm4df() noinline "enzyme_math"="rnorm4df" "implements"="llvm.rnorm4d.f32" "implements2"="rnorm4df" "prev_fixup"
declare void @__nv_rnorm4df()
; check: @__nv_round() noinline "enzyme_math"="round" "implements"="llvm.round.f64" "implements2"="round" "prev_fixup"
declare void @__nv_round()
; check: @__nv_roundf() noinline "enzyme_math"="roundf" "implements"="llvm.round.f32" "implements2"="roundf" "prev_fixup"
declare void @__nv_roundf()
; check: @__nv_scalbn() noinline "enzyme_math"="scalbn" "implements"="llvm.scalbn.f64" "implements2"="scalbn" "prev_fixup"
declare void @__nv_scalbn()
; check: @__nv_scalbnf() noinline "enzyme_math"="scalbnf" "implements"="llvm.scalbn.f32" "implements2"="scalbnf" "prev_fixup"
declare void @__nv_scalbnf()
; check: @__nv_sin() noinline "enzyme_math"="sin" "implements"="llvm.sin.f64" "implements2"="sin" "prev_fixup"
declare void @__nv_sin()
; check: @__nv_sinf() noinline "enzyme_math"="sinf" "implements"="llvm.sin.f32" "implements2"="sinf" "prev_fixup"
declare void @__nv_sinf()
; check: @__nv_sinh() noinline "enzyme_math"="sinh" "implements"="llvm.sinh.f64" "implements2"="sinh" "prev_fixup"
declare void @__nv_sinh()
; check: @__nv_sinhf() noinline "enzyme_math"="sinhf" "implements"="llvm.sinh.f32" "implements2"="sinhf" "prev_fixup"
declare void @__nv_sinhf()
; check: @__nv_sqrt() noinline "enzyme_math"="sqrt" "implements"="llvm.sqrt.f64" "implements2"="sqrt" "prev_fixup"
declare void @__nv_sqrt()
; check: @__nv_sqrtf() noinline "enzyme_math"="sqrtf" "implements"="llvm.sqrt.f32" "implements2"="sqrtf" "prev_fixup"
declare void @__nv_sqrtf()
; check: @__nv_tan() noinline "enzyme_math"="tan" "implements"="llvm.tan.f64" "implements2"="tan" "prev_fixup"
declare void @__nv_tan()
; check: @__nv_tanf() noinline "enzyme_math"="tanf" "implements"="llvm.tan.f32" "implements2"="tanf" "prev_fixup"
declare void @__nv_tanf()
; check: @__nv_tanh() noinline "enzyme_math"="tanh" "implements"="llvm.tanh.f64" "implements2"="tanh" "prev_fixup"
declare void @__nv_tanh()
; check: @__nv_tanhf() noinline "enzyme_math"="tanhf" "implements"="llvm.tanh.f32" "implements2"="tanhf" "prev_fixup"
declare void @__nv_tanhf()
; check: @__nv_tgamma() noinline "enzyme_math"="tgamma" "implements"="llvm.tgamma.f64" "implements2"="tgamma" "prev_fixup"
declare void @__nv_tgamma()
; check: @__nv_tgammaf() noinline "enzyme_math"="tgammaf" "implements"="llvm.tgamma.f32" "implements2"="tgammaf" "prev_fixup"
declare void @__nv_tgammaf()
; check: @__nv_y0() noinline "enzyme_math"="y0" "implements"="llvm.y0.f64" "implements2"="y0" "prev_fixup"
declare void @__nv_y0()
; check: @__nv_y0f() noinline "enzyme_math"="y0f" "implements"="llvm.y0.f32" "implements2"="y0f" "prev_fixup"
declare void @__nv_y0f()
; check: @__nv_y1() noinline "enzyme_math"="y1" "implements"="llvm.y1.f64" "implements2"="y1" "prev_fixup"
declare void @__nv_y1()
; check: @__nv_y1f() noinline "enzyme_math"="y1f" "implements"="llvm.y1.f32" "implements2"="y1f" "prev_fixup"
declare void @__nv_y1f()
; check: @__nv_yn() noinline "enzyme_math"="yn" "implements"="llvm.yn.f64" "implements2"="yn" "prev_fixup"
declare void @__nv_yn()
; check: @__nv_ynf() noinline "enzyme_math"="ynf" "implements"="llvm.yn.f32" "implements2"="ynf" "prev_fixup"
declare void @__nv_ynf()
; check: @__nv_fmin() noinline "enzyme_math"="fmin" "implements"="llvm.fmin.f64" "implements2"="fmin" "prev_fixup"
declare void @__nv_fmin()
; check: @__nv_fminf() noinline "enzyme_math"="fminf" "implements"="llvm.fmin.f32" "implements2"="fminf" "prev_fixup"
declare void @__nv_fminf()
; check: @__nv_fma() noinline "enzyme_math"="fma" "implements"="llvm.fma.f64" "implements2"="fma" "prev_fixup"
declare void @__nv_fma()
; check: @__nv_fmaf() noinline "enzyme_math"="fmaf" "implements"="llvm.fma.f32" "implements2"="fmaf" "prev_fixup"
declare void @__nv_fmaf()
; check: @__nv_rsqrt() noinline "enzyme_math"="rsqrt" "implements"="llvm.rsqrt.f64" "implements2"="rsqrt" "prev_fixup"
declare void @__nv_rsqrt()
; check: @__nv_rsqrtf() noinline "enzyme_math"="rsqrtf" "implements"="llvm.rsqrt.f32" "implements2"="rsqrtf" "prev_fixup"
declare void @__nv_rsqrtf()
; check: @__nv_copysign() noinline "enzyme_math"="copysign" "implements"="llvm.copysign.f64" "implements2"="copysign" "prev_fixup"
declare void @__nv_copysign()
; check: @__nv_copysignf() noinline "enzyme_math"="copysignf" "implements"="llvm.copysign.f32" "implements2"="copysignf" "prev_fixup"
declare void @__nv_copysignf()
; check: @__nv_sinpi() noinline "enzyme_math"="sinpi" "implements"="llvm.sinpi.f64" "implements2"="sinpi" "prev_fixup"
declare void @__nv_sinpi()
; check: @__nv_sinpif() noinline "enzyme_math"="sinpif" "implements"="llvm.sinpi.f32" "implements2"="sinpif" "prev_fixup"
declare void @__nv_sinpif()
; check: @__nv_cospi() noinline "enzyme_math"="cospi" "implements"="llvm.cospi.f64" "implements2"="cospi" "prev_fixup"
declare void @__nv_cospi()
; check: @__nv_cospif() noinline "enzyme_math"="cospif" "implements"="llvm.cospi.f32" "implements2"="cospif" "prev_fixup"
declare void @__nv_cospif()
; check: @__nv_sincos() noinline "enzyme_math"="sincos" "implements"="llvm.sincos.f64" "implements2"="sincos" "prev_fixup"
declare void @__nv_sincos()
; check: @__nv_sincosf() noinline "enzyme_math"="sincosf" "implements"="llvm.sincos.f32" "implements2"="sincosf" "prev_fixup"
declare void @__nv_sincosf()
; check: @__nv_sincospi() noinline "enzyme_math"="sincospi" "implements"="llvm.sincospi.f64" "implements2"="sincospi" "prev_fixup"
declare void @__nv_sincospi()
; check: @__nv_sincospif() noinline "enzyme_math"="sincospif" "implements"="llvm.sincospi.f32" "implements2"="sincospif" "prev_fixup"
declare void @__nv_sincospif()
; not: declare

; CASE: rocm
; RUN-STABLE: --passes=preserve-nvvm
; check: @__ocml_acos_f64() noinline "enzyme_math"="acos" "implements"="llvm.acos.f64" "implements2"="acos" "prev_fixup"
declare void @__ocml_acos_f64()
; check: @__ocml_acos_f32() noinline "enzyme_math"="acosf" "implements"="llvm.acos.f32" "implements2"="acosf" "prev_fixup"
declare void @__ocml_acos_f32()
; check: @__ocml_acosh_f64() noinline "enzyme_math"="acosh" "implements"="llvm.acosh.f64" "implements2"="acosh" "prev_fixup"
declare void @__ocml_acosh_f64()
; check: @__ocml_acosh_f32() noinline "enzyme_math"="acoshf" "implements"="llvm.acosh.f32" "implements2"="acoshf" "prev_fixup"
declare void @__ocml_acosh_f32()
; check: @__ocml_asin_f64() noinline "enzyme_math"="asin" "implements"="llvm.asin.f64" "implements2"="asin" "prev_fixup"
declare void @__ocml_asin_f64()
; check: @__ocml_asin_f32() noinline "enzyme_math"="asinf" "implements"="llvm.asin.f32" "implements2"="asinf" "prev_fixup"
declare void @__ocml_asin_f32()
; check: @__ocml_asinh_f64() noinline "enzyme_math"="asinh" "implements"="llvm.asinh.f64" "implements2"="asinh" "prev_fixup"
declare void @__ocml_asinh_f64()
; check: @__ocml_asinh_f32() noinline "enzyme_math"="asinhf" "implements"="llvm.asinh.f32" "implements2"="asinhf" "prev_fixup"
declare void @__ocml_asinh_f32()
; check: @__ocml_atan_f64() noinline "enzyme_math"="atan" "implements"="llvm.atan.f64" "implements2"="atan" "prev_fixup"
declare void @__ocml_atan_f64()
; check: @__ocml_atan_f32() noinline "enzyme_math"="atanf" "implements"="llvm.atan.f32" "implements2"="atanf" "prev_fixup"
declare void @__ocml_atan_f32()
; check: @__ocml_atan2_f64() noinline "enzyme_math"="atan2" "implements"="llvm.atan2.f64" "implements2"="atan2" "prev_fixup"
declare void @__ocml_atan2_f64()
; check: @__ocml_atan2_f32() noinline "enzyme_math"="atan2f" "implements"="llvm.atan2.f32" "implements2"="atan2f" "prev_fixup"
declare void @__ocml_atan2_f32()
; check: @__ocml_atanh_f64() noinline "enzyme_math"="atanh" "implements"="llvm.atanh.f64" "implements2"="atanh" "prev_fixup"
declare void @__ocml_atanh_f64()
; check: @__ocml_atanh_f32() noinline "enzyme_math"="atanhf" "implements"="llvm.atanh.f32" "implements2"="atanhf" "prev_fixup"
declare void @__ocml_atanh_f32()
; check: @__ocml_cbrt_f64() noinline "enzyme_math"="cbrt" "implements"="llvm.cbrt.f64" "implements2"="cbrt" "prev_fixup"
declare void @__ocml_cbrt_f64()
; check: @__ocml_cbrt_f32() noinline "enzyme_math"="cbrtf" "implements"="llvm.cbrt.f32" "implements2"="cbrtf" "prev_fixup"
declare void @__ocml_cbrt_f32()
; check: @__ocml_ceil_f64() noinline "enzyme_math"="ceil" "implements"="llvm.ceil.f64" "implements2"="ceil" "prev_fixup"
declare void @__ocml_ceil_f64()
; check: @__ocml_ceil_f32() noinline "enzyme_math"="ceilf" "implements"="llvm.ceil.f32" "implements2"="ceilf" "prev_fixup"
declare void @__ocml_ceil_f32()
; check: @__ocml_copysign_f64() noinline "enzyme_math"="copysign" "implements"="llvm.copysign.f64" "implements2"="copysign" "prev_fixup"
declare void @__ocml_copysign_f64()
; check: @__ocml_copysign_f32() noinline "enzyme_math"="copysignf" "implements"="llvm.copysign.f32" "implements2"="copysignf" "prev_fixup"
declare void @__ocml_copysign_f32()
; check: @__ocml_cos_f64() noinline "enzyme_math"="cos" "implements"="llvm.cos.f64" "implements2"="cos" "prev_fixup"
declare void @__ocml_cos_f64()
; check: @__ocml_cos_f32() noinline "enzyme_math"="cosf" "implements"="llvm.cos.f32" "implements2"="cosf" "prev_fixup"
declare void @__ocml_cos_f32()
; check: @__ocml_cosh_f64() noinline "enzyme_math"="cosh" "implements"="llvm.cosh.f64" "implements2"="cosh" "prev_fixup"
declare void @__ocml_cosh_f64()
; check: @__ocml_cosh_f32() noinline "enzyme_math"="coshf" "implements"="llvm.cosh.f32" "implements2"="coshf" "prev_fixup"
declare void @__ocml_cosh_f32()
; check: @__ocml_cospi_f64() noinline "enzyme_math"="cospi" "implements"="llvm.cospi.f64" "implements2"="cospi" "prev_fixup"
declare void @__ocml_cospi_f64()
; check: @__ocml_cospi_f32() noinline "enzyme_math"="cospif" "implements"="llvm.cospi.f32" "implements2"="cospif" "prev_fixup"
declare void @__ocml_cospi_f32()
; check: @__ocml_erf_f64() noinline "enzyme_math"="erf" "implements"="llvm.erf.f64" "implements2"="erf" "prev_fixup"
declare void @__ocml_erf_f64()
; check: @__ocml_erf_f32() noinline "enzyme_math"="erff" "implements"="llvm.erf.f32" "implements2"="erff" "prev_fixup"
declare void @__ocml_erf_f32()
; check: @__ocml_erfc_f64() noinline "enzyme_math"="erfc" "implements"="llvm.erfc.f64" "implements2"="erfc" "prev_fixup"
declare void @__ocml_erfc_f64()
; check: @__ocml_erfc_f32() noinline "enzyme_math"="erfcf" "implements"="llvm.erfc.f32" "implements2"="erfcf" "prev_fixup"
declare void @__ocml_erfc_f32()
; check: @__ocml_erfcinv_f64() noinline "enzyme_math"="erfcinv" "implements"="llvm.erfcinv.f64" "implements2"="erfcinv" "prev_fixup"
declare void @__ocml_erfcinv_f64()
; check: @__ocml_erfcinv_f32() noinline "enzyme_math"="erfcinvf" "implements"="llvm.erfcinv.f32" "implements2"="erfcinvf" "prev_fixup"
declare void @__ocml_erfcinv_f32()
; check: @__ocml_erfcx_f64() noinline "enzyme_math"="erfcx" "implements"="llvm.erfcx.f64" "implements2"="erfcx" "prev_fixup"
declare void @__ocml_erfcx_f64()
; check: @__ocml_erfcx_f32() noinline "enzyme_math"="erfcxf" "implements"="llvm.erfcx.f32" "implements2"="erfcxf" "prev_fixup"
declare void @__ocml_erfcx_f32()
; check: @__ocml_erfinv_f64() noinline "enzyme_math"="erfinv" "implements"="llvm.erfinv.f64" "implements2"="erfinv" "prev_fixup"
declare void @__ocml_erfinv_f64()
; check: @__ocml_erfinv_f32() noinline "enzyme_math"="erfinvf" "implements"="llvm.erfinv.f32" "implements2"="erfinvf" "prev_fixup"
declare void @__ocml_erfinv_f32()
; check: @__ocml_exp_f64() noinline "enzyme_math"="exp" "implements"="llvm.exp.f64" "implements2"="exp" "prev_fixup"
declare void @__ocml_exp_f64()
; check: @__ocml_exp_f32() noinline "enzyme_math"="expf" "implements"="llvm.exp.f32" "implements2"="expf" "prev_fixup"
declare void @__ocml_exp_f32()
; check: @__ocml_exp10_f64() noinline "enzyme_math"="exp10" "implements"="llvm.exp10.f64" "implements2"="exp10" "prev_fixup"
declare void @__ocml_exp10_f64()
; check: @__ocml_exp10_f32() noinline "enzyme_math"="exp10f" "implements"="llvm.exp10.f32" "implements2"="exp10f" "prev_fixup"
declare void @__ocml_exp10_f32()
; check: @__ocml_exp2_f64() noinline "enzyme_math"="exp2" "implements"="llvm.exp2.f64" "implements2"="exp2" "prev_fixup"
declare void @__ocml_exp2_f64()
; check: @__ocml_exp2_f32() noinline "enzyme_math"="exp2f" "implements"="llvm.exp2.f32" "implements2"="exp2f" "prev_fixup"
declare void @__ocml_exp2_f32()
; check: @__ocml_expm1_f64() noinline "enzyme_math"="expm1" "implements"="llvm.expm1.f64" "implements2"="expm1" "prev_fixup"
declare void @__ocml_expm1_f64()
; check: @__ocml_expm1_f32() noinline "enzyme_math"="expm1f" "implements"="llvm.expm1.f32" "implements2"="expm1f" "prev_fixup"
declare void @__ocml_expm1_f32()
; check: @__ocml_fabs_f64() noinline "enzyme_math"="fabs" "implements"="llvm.fabs.f64" "implements2"="fabs" "prev_fixup"
declare void @__ocml_fabs_f64()
; check: @__ocml_fabs_f32() noinline "enzyme_math"="fabsf" "implements"="llvm.fabs.f32" "implements2"="fabsf" "prev_fixup"
declare void @__ocml_fabs_f32()
; check: @__ocml_fdim_f64() noinline "enzyme_math"="fdim" "implements"="llvm.fdim.f64" "implements2"="fdim" "prev_fixup"
declare void @__ocml_fdim_f64()
; check: @__ocml_fdim_f32() noinline "enzyme_math"="fdimf" "implements"="llvm.fdim.f32" "implements2"="fdimf" "prev_fixup"
declare void @__ocml_fdim_f32()
; check: @__ocml_floor_f64() noinline "enzyme_math"="floor" "implements"="llvm.floor.f64" "implements2"="floor" "prev_fixup"
declare void @__ocml_floor_f64()
; check: @__ocml_floor_f32() noinline "enzyme_math"="floorf" "implements"="llvm.floor.f32" "implements2"="floorf" "prev_fixup"
declare void @__ocml_floor_f32()
; check: @__ocml_fma_f64() noinline "enzyme_math"="fma" "implements"="llvm.fma.f64" "implements2"="fma" "prev_fixup"
declare void @__ocml_fma_f64()
; check: @__ocml_fma_f32() noinline "enzyme_math"="fmaf" "implements"="llvm.fma.f32" "implements2"="fmaf" "prev_fixup"
declare void @__ocml_fma_f32()
; check: @__ocml_fmax_f64() noinline "enzyme_math"="fmax" "implements"="llvm.fmax.f64" "implements2"="fmax" "prev_fixup"
declare void @__ocml_fmax_f64()
; check: @__ocml_fmax_f32() noinline "enzyme_math"="fmaxf" "implements"="llvm.fmax.f32" "implements2"="fmaxf" "prev_fixup"
declare void @__ocml_fmax_f32()
; check: @__ocml_fmin_f64() noinline "enzyme_math"="fmin" "implements"="llvm.fmin.f64" "implements2"="fmin" "prev_fixup"
declare void @__ocml_fmin_f64()
; check: @__ocml_fmin_f32() noinline "enzyme_math"="fminf" "implements"="llvm.fmin.f32" "implements2"="fminf" "prev_fixup"
declare void @__ocml_fmin_f32()
; check: @__ocml_fmod_f64() noinline "enzyme_math"="fmod" "implements"="llvm.fmod.f64" "implements2"="fmod" "prev_fixup"
declare void @__ocml_fmod_f64()
; check: @__ocml_fmod_f32() noinline "enzyme_math"="fmodf" "implements"="llvm.fmod.f32" "implements2"="fmodf" "prev_fixup"
declare void @__ocml_fmod_f32()
; check: @__ocml_frexp_f64() noinline "enzyme_math"="frexp" "implements"="llvm.frexp.f64" "implements2"="frexp" "prev_fixup"
declare void @__ocml_frexp_f64()
; check: @__ocml_frexp_f32() noinline "enzyme_math"="frexpf" "implements"="llvm.frexp.f32" "implements2"="frexpf" "prev_fixup"
declare void @__ocml_frexp_f32()
; check: @__ocml_hypot_f64() noinline "enzyme_math"="hypot" "implements"="llvm.hypot.f64" "implements2"="hypot" "prev_fixup"
declare void @__ocml_hypot_f64()
; check: @__ocml_hypot_f32() noinline "enzyme_math"="hypotf" "implements"="llvm.hypot.f32" "implements2"="hypotf" "prev_fixup"
declare void @__ocml_hypot_f32()
; check: @__ocml_i0_f64() noinline "enzyme_math"="i0" "implements"="llvm.i0.f64" "implements2"="i0" "prev_fixup"
declare void @__ocml_i0_f64()
; check: @__ocml_i0_f32() noinline "enzyme_math"="i0f" "implements"="llvm.i0.f32" "implements2"="i0f" "prev_fixup"
declare void @__ocml_i0_f32()
; check: @__ocml_i1_f64() noinline "enzyme_math"="i1" "implements"="llvm.i1.f64" "implements2"="i1" "prev_fixup"
declare void @__ocml_i1_f64()
; check: @__ocml_i1_f32() noinline "enzyme_math"="i1f" "implements"="llvm.i1.f32" "implements2"="i1f" "prev_fixup"
declare void @__ocml_i1_f32()
; check: @__ocml_ilogb_f64() noinline "enzyme_math"="ilogb" "implements"="llvm.ilogb.f64" "implements2"="ilogb" "prev_fixup"
declare void @__ocml_ilogb_f64()
; check: @__ocml_ilogb_f32() noinline "enzyme_math"="ilogbf" "implements"="llvm.ilogb.f32" "implements2"="ilogbf" "prev_fixup"
declare void @__ocml_ilogb_f32()
; check: @__ocml_isfinite_f64() noinline "enzyme_math"="isfinite" "implements"="llvm.isfinite.f64" "implements2"="isfinite" "prev_fixup"
declare void @__ocml_isfinite_f64()
; check: @__ocml_isfinite_f32() noinline "enzyme_math"="isfinitef" "implements"="llvm.isfinite.f32" "implements2"="isfinitef" "prev_fixup"
declare void @__ocml_isfinite_f32()
; check: @__ocml_isinf_f64() noinline "enzyme_math"="isinf" "implements"="llvm.isinf.f64" "implements2"="isinf" "prev_fixup"
declare void @__ocml_isinf_f64()
; check: @__ocml_isinf_f32() noinline "enzyme_math"="isinff" "implements"="llvm.isinf.f32" "implements2"="isinff" "prev_fixup"
declare void @__ocml_isinf_f32()
; check: @__ocml_isnan_f64() noinline "enzyme_math"="isnan" "implements"="llvm.isnan.f64" "implements2"="isnan" "prev_fixup"
declare void @__ocml_isnan_f64()
; check: @__ocml_isnan_f32() noinline "enzyme_math"="isnanf" "implements"="llvm.isnan.f32" "implements2"="isnanf" "prev_fixup"
declare void @__ocml_isnan_f32()
; check: @__ocml_j0_f64() noinline "enzyme_math"="j0" "implements"="llvm.j0.f64" "implements2"="j0" "prev_fixup"
declare void @__ocml_j0_f64()
; check: @__ocml_j0_f32() noinline "enzyme_math"="j0f" "implements"="llvm.j0.f32" "implements2"="j0f" "prev_fixup"
declare void @__ocml_j0_f32()
; check: @__ocml_j1_f64() noinline "enzyme_math"="j1" "implements"="llvm.j1.f64" "implements2"="j1" "prev_fixup"
declare void @__ocml_j1_f64()
; check: @__ocml_j1_f32() noinline "enzyme_math"="j1f" "implements"="llvm.j1.f32" "implements2"="j1f" "prev_fixup"
declare void @__ocml_j1_f32()
; check: @__ocml_ldexp_f64() noinline "enzyme_math"="ldexp" "implements"="llvm.ldexp.f64" "implements2"="ldexp" "prev_fixup"
declare void @__ocml_ldexp_f64()
; check: @__ocml_ldexp_f32() noinline "enzyme_math"="ldexpf" "implements"="llvm.ldexp.f32" "implements2"="ldexpf" "prev_fixup"
declare void @__ocml_ldexp_f32()
; check: @__ocml_len3_f64() noinline "enzyme_math"="len3" "implements"="llvm.len3.f64" "implements2"="len3" "prev_fixup"
declare void @__ocml_len3_f64()
; check: @__ocml_len3_f32() noinline "enzyme_math"="len3f" "implements"="llvm.len3.f32" "implements2"="len3f" "prev_fixup"
declare void @__ocml_len3_f32()
; check: @__ocml_len4_f64() noinline "enzyme_math"="len4" "implements"="llvm.len4.f64" "implements2"="len4" "prev_fixup"
declare void @__ocml_len4_f64()
; check: @__ocml_len4_f32() noinline "enzyme_math"="len4f" "implements"="llvm.len4.f32" "implements2"="len4f" "prev_fixup"
declare void @__ocml_len4_f32()
; check: @__ocml_lgamma_f64() noinline "enzyme_math"="lgamma" "implements"="llvm.lgamma.f64" "implements2"="lgamma" "prev_fixup"
declare void @__ocml_lgamma_f64()
; check: @__ocml_lgamma_f32() noinline "enzyme_math"="lgammaf" "implements"="llvm.lgamma.f32" "implements2"="lgammaf" "prev_fixup"
declare void @__ocml_lgamma_f32()
; check: @__ocml_log_f64() noinline "enzyme_math"="log" "implements"="llvm.log.f64" "implements2"="log" "prev_fixup"
declare void @__ocml_log_f64()
; check: @__ocml_log_f32() noinline "enzyme_math"="logf" "implements"="llvm.log.f32" "implements2"="logf" "prev_fixup"
declare void @__ocml_log_f32()
; check: @__ocml_log10_f64() noinline "enzyme_math"="log10" "implements"="llvm.log10.f64" "implements2"="log10" "prev_fixup"
declare void @__ocml_log10_f64()
; check: @__ocml_log10_f32() noinline "enzyme_math"="log10f" "implements"="llvm.log10.f32" "implements2"="log10f" "prev_fixup"
declare void @__ocml_log10_f32()
; check: @__ocml_log1p_f64() noinline "enzyme_math"="log1p" "implements"="llvm.log1p.f64" "implements2"="log1p" "prev_fixup"
declare void @__ocml_log1p_f64()
; check: @__ocml_log1p_f32() noinline "enzyme_math"="log1pf" "implements"="llvm.log1p.f32" "implements2"="log1pf" "prev_fixup"
declare void @__ocml_log1p_f32()
; check: @__ocml_log2_f64() noinline "enzyme_math"="log2" "implements"="llvm.log2.f64" "implements2"="log2" "prev_fixup"
declare void @__ocml_log2_f64()
; check: @__ocml_log2_f32() noinline "enzyme_math"="log2f" "implements"="llvm.log2.f32" "implements2"="log2f" "prev_fixup"
declare void @__ocml_log2_f32()
; check: @__ocml_logb_f64() noinline "enzyme_math"="logb" "implements"="llvm.logb.f64" "implements2"="logb" "prev_fixup"
declare void @__ocml_logb_f64()
; check: @__ocml_logb_f32() noinline "enzyme_math"="logbf" "implements"="llvm.logb.f32" "implements2"="logbf" "prev_fixup"
declare void @__ocml_logb_f32()
; check: @__ocml_modf_f64() noinline "enzyme_math"="modf" "implements"="llvm.modf.f64" "implements2"="modf" "prev_fixup"
declare void @__ocml_modf_f64()
; check: @__ocml_modf_f32() noinline "enzyme_math"="modff" "implements"="llvm.modf.f32" "implements2"="modff" "prev_fixup"
declare void @__ocml_modf_f32()
; check: @__ocml_native_cos_f64() noinline "enzyme_math"="native_cos" "implements"="llvm.native_cos.f64" "implements2"="native_cos" "prev_fixup"
declare void @__ocml_native_cos_f64()
; check: @__ocml_native_cos_f32() noinline "enzyme_math"="native_cosf" "implements"="llvm.native_cos.f32" "implements2"="native_cosf" "prev_fixup"
declare void @__ocml_native_cos_f32()
; check: @__ocml_native_exp_f64() noinline "enzyme_math"="native_exp" "implements"="llvm.native_exp.f64" "implements2"="native_exp" "prev_fixup"
declare void @__ocml_native_exp_f64()
; check: @__ocml_native_exp_f32() noinline "enzyme_math"="native_expf" "implements"="llvm.native_exp.f32" "implements2"="native_expf" "prev_fixup"
declare void @__ocml_native_exp_f32()
; check: @__ocml_native_exp10_f64() noinline "enzyme_math"="native_exp10" "implements"="llvm.native_exp10.f64" "implements2"="native_exp10" "prev_fixup"
declare void @__ocml_native_exp10_f64()
; check: @__ocml_native_exp10_f32() noinline "enzyme_math"="native_exp10f" "implements"="llvm.native_exp10.f32" "implements2"="native_exp10f" "prev_fixup"
declare void @__ocml_native_exp10_f32()
; check: @__ocml_native_log_f64() noinline "enzyme_math"="native_log" "implements"="llvm.native_log.f64" "implements2"="native_log" "prev_fixup"
declare void @__ocml_native_log_f64()
; check: @__ocml_native_log_f32() noinline "enzyme_math"="native_logf" "implements"="llvm.native_log.f32" "implements2"="native_logf" "prev_fixup"
declare void @__ocml_native_log_f32()
; check: @__ocml_native_log10_f64() noinline "enzyme_math"="native_log10" "implements"="llvm.native_log10.f64" "implements2"="native_log10" "prev_fixup"
declare void @__ocml_native_log10_f64()
; check: @__ocml_native_log10_f32() noinline "enzyme_math"="native_log10f" "implements"="llvm.native_log10.f32" "implements2"="native_log10f" "prev_fixup"
declare void @__ocml_native_log10_f32()
; check: @__ocml_native_sin_f64() noinline "enzyme_math"="native_sin" "implements"="llvm.native_sin.f64" "implements2"="native_sin" "prev_fixup"
declare void @__ocml_native_sin_f64()
; check: @__ocml_native_sin_f32() noinline "enzyme_math"="native_sinf" "implements"="llvm.native_sin.f32" "implements2"="native_sinf" "prev_fixup"
declare void @__ocml_native_sin_f32()
; check: @__ocml_native_sqrt_f64() noinline "enzyme_math"="native_sqrt" "implements"="llvm.native_sqrt.f64" "implements2"="native_sqrt" "prev_fixup"
declare void @__ocml_native_sqrt_f64()
; check: @__ocml_native_sqrt_f32() noinline "enzyme_math"="native_sqrtf" "implements"="llvm.native_sqrt.f32" "implements2"="native_sqrtf" "prev_fixup"
declare void @__ocml_native_sqrt_f32()
; check: @__ocml_ncdf_f64() noinline "enzyme_math"="ncdf" "implements"="llvm.ncdf.f64" "implements2"="ncdf" "prev_fixup"
declare void @__ocml_ncdf_f64()
; check: @__ocml_ncdf_f32() noinline "enzyme_math"="ncdff" "implements"="llvm.ncdf.f32" "implements2"="ncdff" "prev_fixup"
declare void @__ocml_ncdf_f32()
; check: @__ocml_ncdfinv_f64() noinline "enzyme_math"="ncdfinv" "implements"="llvm.ncdfinv.f64" "implements2"="ncdfinv" "prev_fixup"
declare void @__ocml_ncdfinv_f64()
; check: @__ocml_ncdfinv_f32() noinline "enzyme_math"="ncdfinvf" "implements"="llvm.ncdfinv.f32" "implements2"="ncdfinvf" "prev_fixup"
declare void @__ocml_ncdfinv_f32()
; check: @__ocml_nearbyint_f64() noinline "enzyme_math"="nearbyint" "implements"="llvm.nearbyint.f64" "implements2"="nearbyint" "prev_fixup"
declare void @__ocml_nearbyint_f64()
; check: @__ocml_nearbyint_f32() noinline "enzyme_math"="nearbyintf" "implements"="llvm.nearbyint.f32" "implements2"="nearbyintf" "prev_fixup"
declare void @__ocml_nearbyint_f32()
; check: @__ocml_nextafter_f64() noinline "enzyme_math"="nextafter" "implements"="llvm.nextafter.f64" "implements2"="nextafter" "prev_fixup"
declare void @__ocml_nextafter_f64()
; check: @__ocml_nextafter_f32() noinline "enzyme_math"="nextafterf" "implements"="llvm.nextafter.f32" "implements2"="nextafterf" "prev_fixup"
declare void @__ocml_nextafter_f32()
; check: @__ocml_pow_f64() noinline "enzyme_math"="pow" "implements"="llvm.pow.f64" "implements2"="pow" "prev_fixup"
declare void @__ocml_pow_f64()
; check: @__ocml_pow_f32() noinline "enzyme_math"="powf" "implements"="llvm.pow.f32" "implements2"="powf" "prev_fixup"
declare void @__ocml_pow_f32()
; check: @__ocml_pown_f64() noinline "enzyme_math"="pown" "implements"="llvm.pown.f64" "implements2"="pown" "prev_fixup"
declare void @__ocml_pown_f64()
; check: @__ocml_pown_f32() noinline "enzyme_math"="pownf" "implements"="llvm.pown.f32" "implements2"="pownf" "prev_fixup"
declare void @__ocml_pown_f32()
; check: @__ocml_rcbrt_f64() noinline "enzyme_math"="rcbrt" "implements"="llvm.rcbrt.f64" "implements2"="rcbrt" "prev_fixup"
declare void @__ocml_rcbrt_f64()
; check: @__ocml_rcbrt_f32() noinline "enzyme_math"="rcbrtf" "implements"="llvm.rcbrt.f32" "implements2"="rcbrtf" "prev_fixup"
declare void @__ocml_rcbrt_f32()
; check: @__ocml_remainder_f64() noinline "enzyme_math"="remainder" "implements"="llvm.remainder.f64" "implements2"="remainder" "prev_fixup"
declare void @__ocml_remainder_f64()
; check: @__ocml_remainder_f32() noinline "enzyme_math"="remainderf" "implements"="llvm.remainder.f32" "implements2"="remainderf" "prev_fixup"
declare void @__ocml_remainder_f32()
; check: @__ocml_remquo_f64() noinline "enzyme_math"="remquo" "implements"="llvm.remquo.f64" "implements2"="remquo" "prev_fixup"
declare void @__ocml_remquo_f64()
; check: @__ocml_remquo_f32() noinline "enzyme_math"="remquof" "implements"="llvm.remquo.f32" "implements2"="remquof" "prev_fixup"
declare void @__ocml_remquo_f32()
; check: @__ocml_rhypot_f64() noinline "enzyme_math"="rhypot" "implements"="llvm.rhypot.f64" "implements2"="rhypot" "prev_fixup"
declare void @__ocml_rhypot_f64()
; check: @__ocml_rhypot_f32() noinline "enzyme_math"="rhypotf" "implements"="llvm.rhypot.f32" "implements2"="rhypotf" "prev_fixup"
declare void @__ocml_rhypot_f32()
; check: @__ocml_rint_f64() noinline "enzyme_math"="rint" "implements"="llvm.rint.f64" "implements2"="rint" "prev_fixup"
declare void @__ocml_rint_f64()
; check: @__ocml_rint_f32() noinline "enzyme_math"="rintf" "implements"="llvm.rint.f32" "implements2"="rintf" "prev_fixup"
declare void @__ocml_rint_f32()
; check: @__ocml_rlen3_f64() noinline "enzyme_math"="rlen3" "implements"="llvm.rlen3.f64" "implements2"="rlen3" "prev_fixup"
declare void @__ocml_rlen3_f64()
; check: @__ocml_rlen3_f32() noinline "enzyme_math"="rlen3f" "implements"="llvm.rlen3.f32" "implements2"="rlen3f" "prev_fixup"
declare void @__ocml_rlen3_f32()
; check: @__ocml_rlen4_f64() noinline "enzyme_math"="rlen4" "implements"="llvm.rlen4.f64" "implements2"="rlen4" "prev_fixup"
declare void @__ocml_rlen4_f64()
; check: @__ocml_rlen4_f32() noinline "enzyme_math"="rlen4f" "implements"="llvm.rlen4.f32" "implements2"="rlen4f" "prev_fixup"
declare void @__ocml_rlen4_f32()
; check: @__ocml_round_f64() noinline "enzyme_math"="round" "implements"="llvm.round.f64" "implements2"="round" "prev_fixup"
declare void @__ocml_round_f64()
; check: @__ocml_round_f32() noinline "enzyme_math"="roundf" "implements"="llvm.round.f32" "implements2"="roundf" "prev_fixup"
declare void @__ocml_round_f32()
; check: @__ocml_rsqrt_f64() noinline "enzyme_math"="rsqrt" "implements"="llvm.rsqrt.f64" "implements2"="rsqrt" "prev_fixup"
declare void @__ocml_rsqrt_f64()
; check: @__ocml_rsqrt_f32() noinline "enzyme_math"="rsqrtf" "implements"="llvm.rsqrt.f32" "implements2"="rsqrtf" "prev_fixup"
declare void @__ocml_rsqrt_f32()
; check: @__ocml_scalb_f64() noinline "enzyme_math"="scalb" "implements"="llvm.scalb.f64" "implements2"="scalb" "prev_fixup"
declare void @__ocml_scalb_f64()
; check: @__ocml_scalb_f32() noinline "enzyme_math"="scalbf" "implements"="llvm.scalb.f32" "implements2"="scalbf" "prev_fixup"
declare void @__ocml_scalb_f32()
; check: @__ocml_scalbn_f64() noinline "enzyme_math"="scalbn" "implements"="llvm.scalbn.f64" "implements2"="scalbn" "prev_fixup"
declare void @__ocml_scalbn_f64()
; check: @__ocml_scalbn_f32() noinline "enzyme_math"="scalbnf" "implements"="llvm.scalbn.f32" "implements2"="scalbnf" "prev_fixup"
declare void @__ocml_scalbn_f32()
; check: @__ocml_signbit_f64() noinline "enzyme_math"="signbit" "implements"="llvm.signbit.f64" "implements2"="signbit" "prev_fixup"
declare void @__ocml_signbit_f64()
; check: @__ocml_signbit_f32() noinline "enzyme_math"="signbitf" "implements"="llvm.signbit.f32" "implements2"="signbitf" "prev_fixup"
declare void @__ocml_signbit_f32()
; check: @__ocml_sin_f64() noinline "enzyme_math"="sin" "implements"="llvm.sin.f64" "implements2"="sin" "prev_fixup"
declare void @__ocml_sin_f64()
; check: @__ocml_sin_f32() noinline "enzyme_math"="sinf" "implements"="llvm.sin.f32" "implements2"="sinf" "prev_fixup"
declare void @__ocml_sin_f32()
; check: @__ocml_sincos_f64() noinline "enzyme_math"="sincos" "implements"="llvm.sincos.f64" "implements2"="sincos" "prev_fixup"
declare void @__ocml_sincos_f64()
; check: @__ocml_sincos_f32() noinline "enzyme_math"="sincosf" "implements"="llvm.sincos.f32" "implements2"="sincosf" "prev_fixup"
declare void @__ocml_sincos_f32()
; check: @__ocml_sincospi_f64() noinline "enzyme_math"="sincospi" "implements"="llvm.sincospi.f64" "implements2"="sincospi" "prev_fixup"
declare void @__ocml_sincospi_f64()
; check: @__ocml_sincospi_f32() noinline "enzyme_math"="sincospif" "implements"="llvm.sincospi.f32" "implements2"="sincospif" "prev_fixup"
declare void @__ocml_sincospi_f32()
; check: @__ocml_sinh_f64() noinline "enzyme_math"="sinh" "implements"="llvm.sinh.f64" "implements2"="sinh" "prev_fixup"
declare void @__ocml_sinh_f64()
; check: @__ocml_sinh_f32() noinline "enzyme_math"="sinhf" "implements"="llvm.sinh.f32" "implements2"="sinhf" "prev_fixup"
declare void @__ocml_sinh_f32()
; check: @__ocml_sinpi_f64() noinline "enzyme_math"="sinpi" "implements"="llvm.sinpi.f64" "implements2"="sinpi" "prev_fixup"
declare void @__ocml_sinpi_f64()
; check: @__ocml_sinpi_f32() noinline "enzyme_math"="sinpif" "implements"="llvm.sinpi.f32" "implements2"="sinpif" "prev_fixup"
declare void @__ocml_sinpi_f32()
; check: @__ocml_sqrt_f64() noinline "enzyme_math"="sqrt" "implements"="llvm.sqrt.f64" "implements2"="sqrt" "prev_fixup"
declare void @__ocml_sqrt_f64()
; check: @__ocml_sqrt_f32() noinline "enzyme_math"="sqrtf" "implements"="llvm.sqrt.f32" "implements2"="sqrtf" "prev_fixup"
declare void @__ocml_sqrt_f32()
; check: @__ocml_tan_f64() noinline "enzyme_math"="tan" "implements"="llvm.tan.f64" "implements2"="tan" "prev_fixup"
declare void @__ocml_tan_f64()
; check: @__ocml_tan_f32() noinline "enzyme_math"="tanf" "implements"="llvm.tan.f32" "implements2"="tanf" "prev_fixup"
declare void @__ocml_tan_f32()
; check: @__ocml_tanh_f64() noinline "enzyme_math"="tanh" "implements"="llvm.tanh.f64" "implements2"="tanh" "prev_fixup"
declare void @__ocml_tanh_f64()
; check: @__ocml_tanh_f32() noinline "enzyme_math"="tanhf" "implements"="llvm.tanh.f32" "implements2"="tanhf" "prev_fixup"
declare void @__ocml_tanh_f32()
; check: @__ocml_tgamma_f64() noinline "enzyme_math"="tgamma" "implements"="llvm.tgamma.f64" "implements2"="tgamma" "prev_fixup"
declare void @__ocml_tgamma_f64()
; check: @__ocml_tgamma_f32() noinline "enzyme_math"="tgammaf" "implements"="llvm.tgamma.f32" "implements2"="tgammaf" "prev_fixup"
declare void @__ocml_tgamma_f32()
; check: @__ocml_trunc_f64() noinline "enzyme_math"="trunc" "implements"="llvm.trunc.f64" "implements2"="trunc" "prev_fixup"
declare void @__ocml_trunc_f64()
; check: @__ocml_trunc_f32() noinline "enzyme_math"="truncf" "implements"="llvm.trunc.f32" "implements2"="truncf" "prev_fixup"
declare void @__ocml_trunc_f32()
; check: @__ocml_y0_f64() noinline "enzyme_math"="y0" "implements"="llvm.y0.f64" "implements2"="y0" "prev_fixup"
declare void @__ocml_y0_f64()
; check: @__ocml_y0_f32() noinline "enzyme_math"="y0f" "implements"="llvm.y0.f32" "implements2"="y0f" "prev_fixup"
declare void @__ocml_y0_f32()
; check: @__ocml_y1_f64() noinline "enzyme_math"="y1" "implements"="llvm.y1.f64" "implements2"="y1" "prev_fixup"
declare void @__ocml_y1_f64()
; check: @__ocml_y1_f32() noinline "enzyme_math"="y1f" "implements"="llvm.y1.f32" "implements2"="y1f" "prev_fixup"
declare void @__ocml_y1_f32()
; check: @__ocml_native_log2_f64() noinline "enzyme_math"="native_log2" "implements"="llvm.native_log2.f64" "implements2"="native_log2" "prev_fixup"
declare void @__ocml_native_log2_f64()
; check: @__ocml_native_log2_f32() noinline "enzyme_math"="native_log2f" "implements"="llvm.native_log2.f32" "implements2"="native_log2f" "prev_fixup"
declare void @__ocml_native_log2_f32()
; not: declare

; CASE: metal
; RUN-STABLE: --passes=preserve-nvvm
; check: @air.acos.f64() noinline "enzyme_math"="acos" "implements"="llvm.acos.f64" "implements2"="acos" "prev_fixup"
declare void @air.acos.f64()
; check: @air.acos.f32() noinline "enzyme_math"="acosf" "implements"="llvm.acos.f32" "implements2"="acosf" "prev_fixup"
declare void @air.acos.f32()
; check: @air.asin.f64() noinline "enzyme_math"="asin" "implements"="llvm.asin.f64" "implements2"="asin" "prev_fixup"
declare void @air.asin.f64()
; check: @air.asin.f32() noinline "enzyme_math"="asinf" "implements"="llvm.asin.f32" "implements2"="asinf" "prev_fixup"
declare void @air.asin.f32()
; check: @air.atan.f64() noinline "enzyme_math"="atan" "implements"="llvm.atan.f64" "implements2"="atan" "prev_fixup"
declare void @air.atan.f64()
; check: @air.atan.f32() noinline "enzyme_math"="atanf" "implements"="llvm.atan.f32" "implements2"="atanf" "prev_fixup"
declare void @air.atan.f32()
; check: @air.atan2.f64() noinline "enzyme_math"="atan2" "implements"="llvm.atan2.f64" "implements2"="atan2" "prev_fixup"
declare void @air.atan2.f64()
; check: @air.atan2.f32() noinline "enzyme_math"="atan2f" "implements"="llvm.atan2.f32" "implements2"="atan2f" "prev_fixup"
declare void @air.atan2.f32()
; check: @air.cbrt.f64() noinline "enzyme_math"="cbrt" "implements"="llvm.cbrt.f64" "implements2"="cbrt" "prev_fixup"
declare void @air.cbrt.f64()
; check: @air.cbrt.f32() noinline "enzyme_math"="cbrtf" "implements"="llvm.cbrt.f32" "implements2"="cbrtf" "prev_fixup"
declare void @air.cbrt.f32()
; check: @air.cos.f64() noinline "enzyme_math"="cos" "implements"="llvm.cos.f64" "implements2"="cos" "prev_fixup"
declare void @air.cos.f64()
; check: @air.cos.f32() noinline "enzyme_math"="cosf" "implements"="llvm.cos.f32" "implements2"="cosf" "prev_fixup"
declare void @air.cos.f32()
; check: @air.exp.f64() noinline "enzyme_math"="exp" "implements"="llvm.exp.f64" "implements2"="exp" "prev_fixup"
declare void @air.exp.f64()
; check: @air.exp.f32() noinline "enzyme_math"="expf" "implements"="llvm.exp.f32" "implements2"="expf" "prev_fixup"
declare void @air.exp.f32()
; check: @air.exp2.f64() noinline "enzyme_math"="exp2" "implements"="llvm.exp2.f64" "implements2"="exp2" "prev_fixup"
declare void @air.exp2.f64()
; check: @air.exp2.f32() noinline "enzyme_math"="exp2f" "implements"="llvm.exp2.f32" "implements2"="exp2f" "prev_fixup"
declare void @air.exp2.f32()
; check: @air.expm1.f64() noinline "enzyme_math"="expm1" "implements"="llvm.expm1.f64" "implements2"="expm1" "prev_fixup"
declare void @air.expm1.f64()
; check: @air.expm1.f32() noinline "enzyme_math"="expm1f" "implements"="llvm.expm1.f32" "implements2"="expm1f" "prev_fixup"
declare void @air.expm1.f32()
; check: @air.fma.f64() noinline "enzyme_math"="fma" "implements"="llvm.fma.f64" "implements2"="fma" "prev_fixup"
declare void @air.fma.f64()
; check: @air.fma.f32() noinline "enzyme_math"="fmaf" "implements"="llvm.fma.f32" "implements2"="fmaf" "prev_fixup"
declare void @air.fma.f32()
; check: @air.log.f64() noinline "enzyme_math"="log" "implements"="llvm.log.f64" "implements2"="log" "prev_fixup"
declare void @air.log.f64()
; check: @air.log.f32() noinline "enzyme_math"="logf" "implements"="llvm.log.f32" "implements2"="logf" "prev_fixup"
declare void @air.log.f32()
; check: @air.log10.f64() noinline "enzyme_math"="log10" "implements"="llvm.log10.f64" "implements2"="log10" "prev_fixup"
declare void @air.log10.f64()
; check: @air.log10.f32() noinline "enzyme_math"="log10f" "implements"="llvm.log10.f32" "implements2"="log10f" "prev_fixup"
declare void @air.log10.f32()
; check: @air.log1p.f64() noinline "enzyme_math"="log1p" "implements"="llvm.log1p.f64" "implements2"="log1p" "prev_fixup"
declare void @air.log1p.f64()
; check: @air.log1p.f32() noinline "enzyme_math"="log1pf" "implements"="llvm.log1p.f32" "implements2"="log1pf" "prev_fixup"
declare void @air.log1p.f32()
; check: @air.log2.f64() noinline "enzyme_math"="log2" "implements"="llvm.log2.f64" "implements2"="log2" "prev_fixup"
declare void @air.log2.f64()
; check: @air.log2.f32() noinline "enzyme_math"="log2f" "implements"="llvm.log2.f32" "implements2"="log2f" "prev_fixup"
declare void @air.log2.f32()
; check: @air.pow.f64() noinline "enzyme_math"="pow" "implements"="llvm.pow.f64" "implements2"="pow" "prev_fixup"
declare void @air.pow.f64()
; check: @air.pow.f32() noinline "enzyme_math"="powf" "implements"="llvm.pow.f32" "implements2"="powf" "prev_fixup"
declare void @air.pow.f32()
; check: @air.sin.f64() noinline "enzyme_math"="sin" "implements"="llvm.sin.f64" "implements2"="sin" "prev_fixup"
declare void @air.sin.f64()
; check: @air.sin.f32() noinline "enzyme_math"="sinf" "implements"="llvm.sin.f32" "implements2"="sinf" "prev_fixup"
declare void @air.sin.f32()
; check: @air.sqrt.f64() noinline "enzyme_math"="sqrt" "implements"="llvm.sqrt.f64" "implements2"="sqrt" "prev_fixup"
declare void @air.sqrt.f64()
; check: @air.sqrt.f32() noinline "enzyme_math"="sqrtf" "implements"="llvm.sqrt.f32" "implements2"="sqrtf" "prev_fixup"
declare void @air.sqrt.f32()
; check: @air.tan.f64() noinline "enzyme_math"="tan" "implements"="llvm.tan.f64" "implements2"="tan" "prev_fixup"
declare void @air.tan.f64()
; check: @air.tan.f32() noinline "enzyme_math"="tanf" "implements"="llvm.tan.f32" "implements2"="tanf" "prev_fixup"
declare void @air.tan.f32()
; not: declare

; CASE: metal_fast
; RUN-STABLE: --passes=preserve-nvvm
; check: @air.fast_acos.f32() noinline "enzyme_math"="acosf" "implements"="llvm.acos.f32" "implements2"="acosf" "prev_fixup"
declare void @air.fast_acos.f32()
; check: @air.fast_acosh.f32() noinline "enzyme_math"="acoshf" "implements"="llvm.acosh.f32" "implements2"="acoshf" "prev_fixup"
declare void @air.fast_acosh.f32()
; check: @air.fast_asin.f32() noinline "enzyme_math"="asinf" "implements"="llvm.asin.f32" "implements2"="asinf" "prev_fixup"
declare void @air.fast_asin.f32()
; check: @air.fast_asinh.f32() noinline "enzyme_math"="asinhf" "implements"="llvm.asinh.f32" "implements2"="asinhf" "prev_fixup"
declare void @air.fast_asinh.f32()
; check: @air.fast_atan.f32() noinline "enzyme_math"="atanf" "implements"="llvm.atan.f32" "implements2"="atanf" "prev_fixup"
declare void @air.fast_atan.f32()
; check: @air.fast_atan2.f32() noinline "enzyme_math"="atan2f" "implements"="llvm.atan2.f32" "implements2"="atan2f" "prev_fixup"
declare void @air.fast_atan2.f32()
; check: @air.fast_cos.f32() noinline "enzyme_math"="cosf" "implements"="llvm.cos.f32" "implements2"="cosf" "prev_fixup"
declare void @air.fast_cos.f32()
; check: @air.fast_exp.f32() noinline "enzyme_math"="expf" "implements"="llvm.exp.f32" "implements2"="expf" "prev_fixup"
declare void @air.fast_exp.f32()
; check: @air.fast_log.f32() noinline "enzyme_math"="logf" "implements"="llvm.log.f32" "implements2"="logf" "prev_fixup"
declare void @air.fast_log.f32()
; check: @air.fast_sin.f32() noinline "enzyme_math"="sinf" "implements"="llvm.sin.f32" "implements2"="sinf" "prev_fixup"
declare void @air.fast_sin.f32()
; check: @air.fast_sqrt.f32() noinline "enzyme_math"="sqrtf" "implements"="llvm.sqrt.f32" "implements2"="sqrtf" "prev_fixup"
declare void @air.fast_sqrt.f32()
; check: @air.fast_tan.f32() noinline "enzyme_math"="tanf" "implements"="llvm.tan.f32" "implements2"="tanf" "prev_fixup"
declare void @air.fast_tan.f32()
; not: declare

; CASE: half_precision
; RUN-STABLE: --passes=preserve-nvvm
; check: @_ZL21__internal_float2halffRjS_() noinline "prev_fixup"
declare void @_ZL21__internal_float2halffRjS_()
; check: @_ZL12__half2float6__half() noinline "prev_fixup"
declare void @_ZL12__half2float6__half()
; check: @_ZL6__hadd6__halfS_() noinline "prev_fixup"
declare void @_ZL6__hadd6__halfS_()
; check: @_ZL6__hsub6__halfS_() noinline "prev_fixup"
declare void @_ZL6__hsub6__halfS_()
; check: @_ZL6__hmul6__halfS_() noinline "prev_fixup"
declare void @_ZL6__hmul6__halfS_()
; check: @_ZL6__hdiv6__halfS_() noinline "prev_fixup"
declare void @_ZL6__hdiv6__halfS_()
; check: @_ZL5__hlt6__halfS_() noinline "prev_fixup"
declare void @_ZL5__hlt6__halfS_()
; check: @_ZL6__hneg6__half() noinline "prev_fixup"
declare void @_ZL6__hneg6__half()
; check: @_ZL6__habs6__half() noinline "prev_fixup"
declare void @_ZL6__habs6__half()
; check: @_ZL4hexp6__half() noinline "prev_fixup"
declare void @_ZL4hexp6__half()
; check: @_ZL4hlog6__half() noinline "prev_fixup"
declare void @_ZL4hlog6__half()
; check: @_ZL5hsqrt6__half() noinline "prev_fixup"
declare void @_ZL5hsqrt6__half()
; check: @_ZL16__float2bfloat16f() noinline "prev_fixup"
declare void @_ZL16__float2bfloat16f()
; check: @_ZL25__internal_bfloat162floatt() noinline "prev_fixup"
declare void @_ZL25__internal_bfloat162floatt()
; check: @_ZL32__internal_device_bfloat162floatt() noinline "prev_fixup"
declare void @_ZL32__internal_device_bfloat162floatt()
; check: @_ZL22__internal_device_hadd13__nv_bfloat16S_() noinline "prev_fixup"
declare void @_ZL22__internal_device_hadd13__nv_bfloat16S_()
; check: @_ZL27__internal_sm80_device_hsub13__nv_bfloat16S_() noinline "prev_fixup"
declare void @_ZL27__internal_sm80_device_hsub13__nv_bfloat16S_()
; check: @_ZL27__internal_sm80_device_hmul13__nv_bfloat16S_() noinline "prev_fixup"
declare void @_ZL27__internal_sm80_device_hmul13__nv_bfloat16S_()
; check: @_ZL22__internal_device_hdiv13__nv_bfloat16S_() noinline "prev_fixup"
declare void @_ZL22__internal_device_hdiv13__nv_bfloat16S_()
; check: @_ZL22__internal_device_hneg13__nv_bfloat16() noinline "prev_fixup"
declare void @_ZL22__internal_device_hneg13__nv_bfloat16()

; CASE: names_outside_the_tables
; RUN-UNCHANGED: --passes=preserve-nvvm
declare void @air.sinh.f32()
declare void @air.cosh.f64()
declare void @air.tanh.f32()
declare void @air.fast_tanh.f32()
declare void @air.fast_sin.f64()
declare void @__nv_sinl()
declare void @__nv_()
declare void @__ocml_sin_f16()
declare void @sin()

; CASE: library_effects
; RUN-STABLE: --passes=preserve-nvvm
; check: @memcmp(ptr, ptr, i64) nofree nosync nounwind willreturn memory(argmem: read)
; check: @frexp(double, ptr) nofree nosync nounwind willreturn memory(argmem: readwrite)
; check: @omp_get_thread_num() nofree nosync nounwind willreturn memory(inaccessiblemem: read)
; RUN-UNCHANGED: --passes=preserve-nvvm-end
declare i32 @memcmp(ptr, ptr, i64)
declare double @frexp(double, ptr)
declare i32 @omp_get_thread_num()
