//! Room for recursion. LLVM follows nested types, constants and metadata on the stack.

use std::{panic, thread};

use super::crashes::with_signal_stack;

/// Only the part that is used takes memory.
const STACK_BYTES: usize = 256 << 20;

/// Lets handles and borrowed modules go to a thread that their owner waits for.
struct Lent<T>(T);

// SAFETY: the two threads never run at the same time, and LLVM ties no object to a thread.
unsafe impl<T> Send for Lent<T> {}

impl<T> Lent<T> {
    /// A closure that named the field would capture the field alone.
    fn into_inner(self) -> T {
        self.0
    }
}

/// Runs `work` on a thread with a large stack, or on this one if there is no memory for that.
/// It must not call Julia, nor use thread-local variables.
pub fn on_large_stack<T>(work: impl FnOnce() -> T) -> T {
    let mut work = Some(work);
    let lent = Lent(&mut work);
    let run = move || Lent(lent.into_inner().take().map(with_signal_stack));
    let ended = thread::scope(|scope| {
        thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, run).map(|thread| thread.join())
    });
    match ended {
        Ok(Ok(Lent(result))) => result,
        Ok(Err(panic)) => panic::resume_unwind(panic),
        Err(_) => work.map(with_signal_stack),
    }
    .expect("the work is taken once")
}
