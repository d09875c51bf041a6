//! Turning a crash into a message, in a process that may be lost: a command or a worker.
//!
//! LLVM trusts its input. Corrupt bitcode can make it crash, loop or ask for all memory, and its passes
//! abort on some valid modules. Nothing can go on after that, but the process can say what happened.

use std::{
    ffi::{CStr, c_char, c_int},
    fs::{self, File},
    io, mem,
    os::fd::{AsFd, AsRawFd, IntoRawFd, OwnedFd},
    ptr,
    sync::{
        OnceLock,
        atomic::{AtomicI32, AtomicU8, Ordering::Relaxed},
    },
};

/// Whose code is running, and so what a crash means.
#[derive(Clone, Copy)]
pub(super) enum Stage {
    Own,
    Reading,
    Passes,
}

const CAUSES: [&str; 3] = [
    "internal error: EnzymeRS crashed or ran out of memory",
    "LLVM cannot read the input, which is corrupt, too large or nested too deeply",
    "LLVM's own passes cannot process this module",
];

/// What a report starts with.
pub const CRASH_PREFIX: &str = "error: ";

/// Reading takes a fraction of a second for each megabyte.
const READING_SECONDS: u64 = 5;
const BYTES_READ_PER_SECOND: u64 = 100_000;
const SPARE_MEMORY: u64 = 2 << 30;
const MEMORY_PER_BYTE_READ: u64 = 1 << 12;

static STAGE: AtomicU8 = AtomicU8::new(Stage::Own as u8);
/// The descriptor that takes the report, or a negative number if crashes are not reported.
static REPORT: AtomicI32 = AtomicI32::new(-1);

fn is_reporting() -> bool {
    REPORT.load(Relaxed) >= 0
}

/// From now on a crash writes a line to `report` and ends the process with status 1. Reading a module
/// limits the memory of the process, in proportion to the module's size.
pub fn report_crashes(report: OwnedFd) {
    extern "C" fn on_signal(_: c_int) {
        end(b"");
    }
    extern "C" fn on_fatal_error(reason: *const c_char) {
        // SAFETY: LLVM passes a string that ends in a zero byte.
        end(unsafe { CStr::from_ptr(reason) }.to_bytes());
    }
    REPORT.store(report.into_raw_fd(), Relaxed);
    ffi!(error_handling::LLVMInstallFatalErrorHandler(Some(on_fatal_error)));
    // SAFETY: zeros are a valid `sigaction`, and the handler calls only `write` and `_exit`.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (on_signal as extern "C" fn(c_int) as usize, libc::SA_ONSTACK);
        libc::sigemptyset(&mut action.sa_mask);
        for signal in
            [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGABRT, libc::SIGPROF]
        {
            libc::sigaction(signal, &action, ptr::null_mut());
        }
        // A child of Julia starts with interrupts blocked.
        libc::pthread_sigmask(libc::SIG_SETMASK, &action.sa_mask, ptr::null_mut());
    }
}

fn end(reason: &[u8]) -> ! {
    let (cause, colon) = (CAUSES[usize::from(STAGE.load(Relaxed))], if reason.is_empty() { "" } else { ": " });
    for part in [CRASH_PREFIX.as_bytes(), cause.as_bytes(), colon.as_bytes(), reason.trim_ascii_end(), b"\n"] {
        // SAFETY: the bytes are passed with their length, to a descriptor that is never closed.
        unsafe { libc::write(REPORT.load(Relaxed), part.as_ptr().cast(), part.len()) };
    }
    // SAFETY: this runs no destructors, which could meet a damaged heap.
    unsafe { libc::_exit(1) }
}

/// Runs `work` with a second stack for the thread, on which an overflow of the first can be reported.
pub(super) fn with_signal_stack<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(libc::stack_t);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: this is what the thread had before.
            unsafe { libc::sigaltstack(&self.0, ptr::null_mut()) };
        }
    }
    if !is_reporting() {
        return work();
    }
    let mut memory = vec![0_u8; 1 << 17];
    let stack = libc::stack_t { ss_sp: memory.as_mut_ptr().cast(), ss_flags: 0, ss_size: memory.len() };
    let mut previous = Restore(stack);
    // SAFETY: `previous` is dropped before the memory is.
    unsafe { libc::sigaltstack(&stack, &mut previous.0) };
    work()
}

pub(super) fn during<T>(stage: Stage, work: impl FnOnce() -> T) -> T {
    let previous = STAGE.swap(stage as u8, Relaxed);
    let result = work();
    STAGE.store(previous, Relaxed);
    result
}

/// Reads an input of `size` bytes within limits.
pub(super) fn while_reading<T>(size: usize, read: impl FnOnce() -> T) -> T {
    if !is_reporting() {
        return read();
    }
    limit_growth(SPARE_MEMORY + MEMORY_PER_BYTE_READ * size as u64);
    limit_processor_time(READING_SECONDS + size as u64 / BYTES_READ_PER_SECOND);
    let result = during(Stage::Reading, read);
    limit_processor_time(0);
    result
}

/// Zero lifts the limit.
fn limit_processor_time(seconds: u64) {
    let time = |seconds| libc::timeval { tv_sec: seconds as libc::time_t, tv_usec: 0 };
    let timer = libc::itimerval { it_interval: time(0), it_value: time(seconds) };
    // SAFETY: the call only reads the timer.
    unsafe { libc::setitimer(libc::ITIMER_PROF, &timer, ptr::null_mut()) };
}

/// Does nothing on a system that does not say how much memory the process has.
fn limit_growth(bytes: u64) {
    static INHERITED: OnceLock<libc::rlim_t> = OnceLock::new();
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix("VmData:")?.strip_suffix("kB"));
    let Some(kilobytes) = line.and_then(|number| number.trim().parse::<u64>().ok()) else { return };
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls are given a live `rlimit`.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_DATA, &mut limit) == 0 {
            limit.rlim_cur =
                (*INHERITED.get_or_init(|| limit.rlim_cur)).min((1024 * kilobytes + bytes) as libc::rlim_t);
            libc::setrlimit(libc::RLIMIT_DATA, &limit);
        }
    }
}

/// Hides what LLVM and the C library print as they crash, since the report says it more clearly.
pub(super) fn quietly<T>(work: impl FnOnce() -> T) -> T {
    let redirect = |to: &dyn AsRawFd| {
        // SAFETY: both descriptors are open.
        unsafe { libc::dup2(to.as_raw_fd(), libc::STDERR_FILENO) };
    };
    let open = || Some((io::stderr().as_fd().try_clone_to_owned().ok()?, File::create("/dev/null").ok()?));
    let Some((original, sink)) = is_reporting().then(open).flatten() else { return work() };
    redirect(&sink);
    let result = work();
    redirect(&original);
    result
}
