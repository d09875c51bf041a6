//! The mathematical functions of CUDA, ROCm and Metal.

use super::marks::Edit;
use crate::llvm::Module;

const CUDA: &str = "acos acosh asin asinh atan atan2 atanh cbrt copysign cos cosh cospi erf erfc erfcinv erfcx \
    erfinv exp exp10 exp2 expm1 fabs fdim finite fma fmax fmin fmod frexp hypot ilogb isinf j0 j1 jn \
    ldexp lgamma log log10 log1p log2 logb modf norm norm3d norm4d normcdf normcdfinv pow powi rcbrt \
    remainder remquo rhypot rnorm rnorm3d rnorm4d round rsqrt scalbn sin sincos sincospi sinh sinpi \
    sqrt tan tanh tgamma y0 y1 yn";
const ROCM: &str = "acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh cospi erf erfc erfcinv erfcx \
    erfinv exp exp10 exp2 expm1 fabs fdim floor fma fmax fmin fmod frexp hypot i0 i1 ilogb isfinite \
    isinf isnan j0 j1 ldexp len3 len4 lgamma log log10 log1p log2 logb modf native_cos native_exp \
    native_exp10 native_log native_log10 native_log2 native_sin native_sqrt ncdf ncdfinv nearbyint \
    nextafter pow pown rcbrt remainder remquo rhypot rint rlen3 rlen4 round rsqrt scalb scalbn \
    signbit sin sincos sincospi sinh sinpi sqrt tan tanh tgamma trunc y0 y1";
/// The hyperbolic functions are missing on purpose: their derivatives must stay in the `air.` family.
const METAL: &str = "acos asin atan atan2 cbrt cos exp exp2 expm1 fma log log10 log1p log2 pow sin sqrt tan";
const METAL_FAST: &str = "acos acosh asin asinh atan atan2 cos exp log sin sqrt tan";

/// The text before and after the stem, whether the function has 32 bits, and the stems.
const FAMILIES: [(&str, &str, bool, &str); 7] = [
    ("__nv_", "", false, CUDA),
    ("__nv_", "f", true, CUDA),
    ("__ocml_", "_f64", false, ROCM),
    ("__ocml_", "_f32", true, ROCM),
    ("air.", ".f64", false, METAL),
    ("air.", ".f32", true, METAL),
    ("air.fast_", ".f32", true, METAL_FAST),
];

const HALF_PRECISION: [&str; 20] = [
    "_ZL21__internal_float2halffRjS_",
    "_ZL12__half2float6__half",
    "_ZL6__hadd6__halfS_",
    "_ZL6__hsub6__halfS_",
    "_ZL6__hmul6__halfS_",
    "_ZL6__hdiv6__halfS_",
    "_ZL5__hlt6__halfS_",
    "_ZL6__hneg6__half",
    "_ZL6__habs6__half",
    "_ZL4hexp6__half",
    "_ZL4hlog6__half",
    "_ZL5hsqrt6__half",
    "_ZL16__float2bfloat16f",
    "_ZL25__internal_bfloat162floatt",
    "_ZL32__internal_device_bfloat162floatt",
    "_ZL22__internal_device_hadd13__nv_bfloat16S_",
    "_ZL27__internal_sm80_device_hsub13__nv_bfloat16S_",
    "_ZL27__internal_sm80_device_hmul13__nv_bfloat16S_",
    "_ZL22__internal_device_hdiv13__nv_bfloat16S_",
    "_ZL22__internal_device_hneg13__nv_bfloat16",
];

pub fn plan(module: &Module, edits: &mut Vec<Edit>) {
    for function in module.functions() {
        let name = function.name();
        if let Some((stem, is_single)) = stem(&name) {
            let (math, bits) = if is_single { (format!("{stem}f"), 32) } else { (stem.to_owned(), 64) };
            // A label only: many of these intrinsics do not exist.
            edits.push(Edit::Text(function, "implements", format!("llvm.{stem}.f{bits}")));
            edits.push(Edit::Text(function, "implements2", math.clone()));
            edits.push(Edit::Alias(function, math));
        } else if HALF_PRECISION.contains(&name.as_str()) {
            edits.push(Edit::Pin(function));
        }
    }
}

fn stem(name: &str) -> Option<(&str, bool)> {
    FAMILIES.into_iter().find_map(|(prefix, suffix, is_single, stems)| {
        let stem = name.strip_prefix(prefix)?.strip_suffix(suffix)?;
        stems.split(' ').any(|known| known == stem).then_some((stem, is_single))
    })
}
