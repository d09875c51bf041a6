//! A second process, which does the work that bad input could crash, so that Julia survives it.
//!
//! It is a bare Julia that has loaded this library and with it the same LLVM. It starts on first use, is
//! replaced when it dies, and ends with its parent. Jobs and answers are records on a socket.

use std::{
    ffi::{CStr, OsStr},
    io::{self, Read, Write},
    mem,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{ffi::OsStrExt, net::UnixStream},
    },
    path::Path,
    process::{Child, Command},
    sync::{Mutex, PoisonError, mpsc},
    thread,
};

use enzymers_core::llvm::{self, CRASH_PREFIX};

use crate::{
    failure::{Failure, catch_panic},
    reply::Data,
    wire,
};

const FLAGS: [&str; 5] = ["--startup-file=no", "--handle-signals=no", "--compile=min", "--threads=1", "--gcthreads=1"];
const PROGRAM: &str = "ccall(Libc.Libdl.dlsym(Libc.Libdl.dlopen(ARGS[1]), :enzymers_serve), Cvoid, ())";

static WORKER: Mutex<Option<Worker>> = Mutex::new(None);

fn send(mut socket: &UnixStream, record: &Data) -> io::Result<()> {
    let mut bytes = Vec::new();
    wire::encode(record, &mut bytes);
    socket.write_all(&bytes)
}

/// The error is the report of a crash that the other side wrote in place of a record, or else empty.
fn receive(mut socket: &UnixStream) -> Result<Data, String> {
    let mut tag = [0];
    socket.read_exact(&mut tag).map_err(|_| String::new())?;
    let mut input = tag.as_slice().chain(socket);
    if tag == [wire::RECORD] {
        return wire::decode(&mut input).map_err(|_| String::new());
    }
    let mut report = Vec::new();
    input.read_to_end(&mut report).ok();
    Err(String::from_utf8_lossy(&report).trim_start_matches(CRASH_PREFIX).trim_end().to_owned())
}

fn library_path() -> io::Result<&'static OsStr> {
    // SAFETY: zeros are a valid `Dl_info`, and the name that it gets lives as long as this library.
    unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        let is_found = libc::dladdr((&raw const WORKER).cast(), &mut info) != 0;
        is_found
            .then(|| OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()))
            .ok_or(io::ErrorKind::NotFound.into())
    }
}

struct Worker {
    process: Child,
    socket: UnixStream,
}

impl Worker {
    fn start(julia: &Path) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let mut command = Command::new(julia);
        command.args(FLAGS).args(["-e", PROGRAM, "--"]).arg(library_path()?).env("OPENBLAS_NUM_THREADS", "1");
        Ok(Self { process: command.stdin(OwnedFd::from(theirs)).spawn()?, socket })
    }

    fn is_alive(&mut self) -> bool {
        matches!(self.process.try_wait(), Ok(None))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

/// Has the worker do a job. Its answer may be the record of a failure. `julia` is the executable that it runs on.
pub fn ask(julia: &Path, job: &Data) -> Result<Data, Failure> {
    let unavailable =
        |error| Failure::new(format!("cannot start {}: {error}", julia.display()), "Passes run in a second process.");
    let mut slot = WORKER.lock().unwrap_or_else(PoisonError::into_inner);
    loop {
        let used = slot.take().and_then(|mut worker| worker.is_alive().then_some(worker));
        let is_fresh = used.is_none();
        let mut worker = used.map_or_else(|| Worker::start(julia), Ok).map_err(unavailable)?;
        let is_sent = send(&worker.socket, job).is_ok();
        match receive(&worker.socket) {
            Ok(answer) => {
                *slot = Some(worker);
                return Ok(answer);
            }
            // An earlier input may have damaged it.
            Err(report) if !is_fresh && (!is_sent || !report.is_empty()) => {}
            Err(report) if report.is_empty() => {
                let status = worker.process.wait().map(|status| status.to_string()).unwrap_or_default();
                let message = format!("the process that runs the passes was stopped ({status})");
                return Err(Failure::new(message, "The next call starts another."));
            }
            Err(report) => {
                return Err(Failure::new(report, "Check the module with `opt` of LLVM 18, which Julia 1.12 uses."));
            }
        }
    }
}

/// The life of the worker, whose standard input is the socket.
pub fn serve(answer: fn(Data) -> Result<Data, Failure>) -> io::Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    // Julia has made its standard input non-blocking.
    socket.set_nonblocking(false)?;
    llvm::report_crashes(socket.try_clone()?.into());
    let ((sender, jobs), incoming) = (mpsc::channel(), socket.try_clone()?);
    // A thread of its own notices the parent's end even in the middle of a long pass.
    thread::Builder::new().spawn(move || {
        while receive(&incoming).is_ok_and(|job| sender.send(job).is_ok()) {}
        // SAFETY: the process has nothing to save.
        unsafe { libc::_exit(0) }
    })?;
    for job in jobs {
        send(&socket, &catch_panic(|| llvm::on_large_stack(|| answer(job))).unwrap_or_else(Data::from))?;
    }
    Ok(())
}
