//! Compiles and runs a program.

use std::{ffi::CStr, ptr::null_mut, sync::Once};

use llvm_sys::{
    core::LLVMCreateMemoryBufferWithMemoryRangeCopy,
    error::{LLVMErrorRef, LLVMGetErrorMessage},
    ir_reader::LLVMParseIRInContext,
    orc2::{lljit::*, *},
    target::*,
};

fn check(error: LLVMErrorRef) {
    // SAFETY: the message is read only if there is an error, and it ends in a zero byte.
    assert!(error.is_null(), "{:?}", unsafe { CStr::from_ptr(LLVMGetErrorMessage(error)) });
}

fn initialize_target() {
    // SAFETY: these only register the host's back end, and `run` calls them once.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        {
            LLVMInitializeX86TargetInfo();
            LLVMInitializeX86Target();
            LLVMInitializeX86TargetMC();
            LLVMInitializeX86AsmPrinter();
        }
        #[cfg(target_arch = "aarch64")]
        {
            LLVMInitializeAArch64TargetInfo();
            LLVMInitializeAArch64Target();
            LLVMInitializeAArch64TargetMC();
            LLVMInitializeAArch64AsmPrinter();
        }
    }
}

/// Calls `void @main(ptr, i64)` on each part of `words` of this length, with the part's number.
/// The program must stay within that part.
pub fn run(program: &str, words: &mut [u64], length: usize) {
    static TARGET: Once = Once::new();
    TARGET.call_once(initialize_target);
    // SAFETY: each handle is checked before it is used and is given to its one owner. The tests
    // generate `@main` with this signature, and give it all the words that it touches.
    unsafe {
        let context = LLVMOrcCreateNewThreadSafeContext();
        let text = LLVMCreateMemoryBufferWithMemoryRangeCopy(program.as_ptr().cast(), program.len(), c"".as_ptr());
        let (mut module, mut jit, mut address) = (null_mut(), null_mut(), 0);
        let failed = LLVMParseIRInContext(LLVMOrcThreadSafeContextGetContext(context), text, &mut module, null_mut());
        assert_eq!(failed, 0);
        check(LLVMOrcCreateLLJIT(&mut jit, null_mut()));
        let module = LLVMOrcCreateNewThreadSafeModule(module, context);
        check(LLVMOrcLLJITAddLLVMIRModule(jit, LLVMOrcLLJITGetMainJITDylib(jit), module));
        check(LLVMOrcLLJITLookup(jit, &mut address, c"main".as_ptr()));
        let main = std::mem::transmute::<usize, extern "C" fn(*mut u64, u64)>(address as usize);
        for (flag, report) in (0..).zip(words.chunks_mut(length)) {
            main(report.as_mut_ptr(), flag);
        }
        check(LLVMOrcDisposeLLJIT(jit));
        LLVMOrcDisposeThreadSafeContext(context);
    }
}
