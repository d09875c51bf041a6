//! The library that the Julia package loads.
//!
//! Julia calls one function, [`enzymers_ask`], with a request, and gets a reply or an `EnzymeRSError`. Requests and
//! replies are Julia structs, defined in `julia/src/native/records.jl`. [`request`] reads them and [`reply`] builds
//! them, both by the names of their fields.
//!
//! No panic crosses into Julia, and no Julia exception crosses a Rust frame: the library calls no Julia method, checks
//! each type before it reads or stores a value, and runs with interrupts deferred.

mod annotate;
mod device;
mod differentiate;
mod failure;
mod layouts;
mod logging;
mod objects;
mod passes;
mod reply;
mod request;
mod signature;
mod stamp;
mod wire;
mod worker;

use enzymers_core::facts::abi;
use jlrs::{data::managed::value::ValueRet, prelude::*, weak_handle_unchecked};

use crate::{
    failure::{Failure, catch_panic},
    layouts::JuliaType,
    reply::Data,
    request::Record,
};

fn answer(request: Record) -> Result<Data, Failure> {
    match request.name() {
        "StartLogging" => logging::start(request),
        "LogStage" => logging::log_stage(request),
        "RuntimeSymbols" => Ok(abi::runtime_symbols().map(str::to_owned).collect::<Vec<_>>().into()),
        "OpenModule" => annotate::open_module(request),
        "Annotate" => annotate::annotate(request),
        "VerifiedText" => annotate::verified_text(request),
        "Differentiate" => differentiate::differentiate(request),
        "DifferentiateKernel" => device::differentiate(request),
        "RunPasses" => passes::run(request),
        "RunPassesInPlace" => passes::run_in_place(request),
        other => Err(Failure::internal(format!("there is no request {other}"))),
    }
}

/// Answers a request with an instance of `expected`, which is the union of its reply's type and `EnzymeRSError`.
/// The result is `nothing` if not even the error can be built.
///
/// # Safety
/// Julia calls this through `ccall`, which roots both arguments. The request meets the terms of [`Record::new`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn enzymers_ask(request: Value<'_, 'static>, expected: JuliaType) -> ValueRet {
    // SAFETY: this is a Julia thread inside a `ccall`, and the caller vouches for the request.
    let (julia, request) = unsafe { (weak_handle_unchecked!(), Record::new(request)) };
    catch_panic(|| answer(request)?.to_julia(expected))
        .or_else(|failure| catch_panic(|| Data::from(failure).to_julia(expected)))
        .unwrap_or_else(|_| Value::nothing(&julia).leak())
}
