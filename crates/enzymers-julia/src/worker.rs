//! A second process, which does the work that bad input could crash, so that Julia survives it.
//!
//! It is a bare Julia that has loaded this library and with it the same LLVM. It starts on first use, is
//! replaced when it dies, and ends with its parent. A message is a list of byte strings on a socket.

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

use crate::reply::{Failure, catch_panic};

pub type Message = Vec<Vec<u8>>;

/// What a message starts with, and a crash report does not.
const MESSAGE: u8 = 0;

const FLAGS: [&str; 5] = ["--startup-file=no", "--handle-signals=no", "--compile=min", "--threads=1", "--gcthreads=1"];
const PROGRAM: &str = "ccall(Libc.Libdl.dlsym(Libc.Libdl.dlopen(ARGS[1]), :enzymers_serve), Cvoid, ())";

static WORKER: Mutex<Option<Worker>> = Mutex::new(None);

fn send(mut socket: &UnixStream, fields: &[&[u8]]) -> io::Result<()> {
    socket.write_all(&[MESSAGE, fields.len() as u8])?;
    fields
        .iter()
        .try_for_each(|field| socket.write_all(&field.len().to_ne_bytes()).and_then(|()| socket.write_all(field)))
}

/// The error is what the other side wrote in place of a message before it ended, if anything.
fn receive(mut socket: &UnixStream) -> Result<Message, String> {
    let mut head = [0; 2];
    socket.read_exact(&mut head).map_err(|_| String::new())?;
    if head[0] != MESSAGE {
        let mut report = head.to_vec();
        socket.read_to_end(&mut report).ok();
        return Err(String::from_utf8_lossy(&report).trim_start_matches(CRASH_PREFIX).trim_end().to_owned());
    }
    let field = |_| {
        let mut length = 0_usize.to_ne_bytes();
        socket.read_exact(&mut length)?;
        let mut bytes = vec![0; usize::from_ne_bytes(length)];
        socket.read_exact(&mut bytes).map(|()| bytes)
    };
    (0..head[1]).map(field).collect::<io::Result<_>>().map_err(|_| String::new())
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

/// Has the worker answer a request. `julia` is the executable that it runs on.
pub fn ask(julia: &Path, request: &[&[u8]]) -> Result<Vec<u8>, Failure> {
    let failure = |message: String, hint: &str| Failure { message, hint: hint.to_owned(), frames: Vec::new() };
    let unavailable =
        |error| failure(format!("cannot start {}: {error}", julia.display()), "Passes run in a second process.");
    let mut slot = WORKER.lock().unwrap_or_else(PoisonError::into_inner);
    loop {
        let used = slot.take().and_then(|mut worker| worker.is_alive().then_some(worker));
        let is_fresh = used.is_none();
        let mut worker = used.map_or_else(|| Worker::start(julia), Ok).map_err(unavailable)?;
        let is_sent = send(&worker.socket, request).is_ok();
        match receive(&worker.socket) {
            Ok(mut answer) => {
                *slot = Some(worker);
                let text = |field: &[u8]| String::from_utf8_lossy(field).into_owned();
                return match &answer[..] {
                    [message, hint] => Err(failure(text(message), &text(hint))),
                    _ => Ok(answer.pop().unwrap_or_default()),
                };
            }
            // An earlier input may have damaged it.
            Err(report) if !is_fresh && (!is_sent || !report.is_empty()) => {}
            Err(report) if report.is_empty() => {
                let status = worker.process.wait().map(|status| status.to_string()).unwrap_or_default();
                let message = format!("the process that runs the passes was stopped ({status})");
                return Err(failure(message, "The next call starts another."));
            }
            Err(report) => {
                return Err(failure(report, "Check the module with `opt` of LLVM 18, which Julia 1.12 uses."));
            }
        }
    }
}

/// The life of the worker, whose standard input is the socket.
pub fn serve(answer: fn(Message) -> Result<Vec<u8>, Failure>) -> io::Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    // Julia has made its standard input non-blocking.
    socket.set_nonblocking(false)?;
    llvm::report_crashes(socket.try_clone()?.into());
    let ((sender, requests), incoming) = (mpsc::channel(), socket.try_clone()?);
    // A thread of its own notices the parent's end even in the middle of a long pass.
    thread::Builder::new().spawn(move || {
        while receive(&incoming).is_ok_and(|request| sender.send(request).is_ok()) {}
        // SAFETY: the process has nothing to save.
        unsafe { libc::_exit(0) }
    })?;
    requests.into_iter().try_for_each(|request| match catch_panic(|| llvm::on_large_stack(|| answer(request))) {
        Ok(result) => send(&socket, &[&result]),
        Err(failure) => send(&socket, &[failure.message.as_bytes(), failure.hint.as_bytes()]),
    })
}
