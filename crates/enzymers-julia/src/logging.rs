//! `ENZYMERS_LOG`: the time of each stage, on standard error.

use std::time::Duration;

use tracing::Level;
use tracing_subscriber::fmt::{format::FmtSpan, time::Uptime};

use crate::{failure::Failure, reply::Data, request::Record};

pub fn start(request: Record) -> Result<Data, Failure> {
    let level = request.get::<String>("level")?.parse().unwrap_or(Level::INFO).max(Level::INFO);
    let subscriber = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(level)
        .with_span_events(FmtSpan::CLOSE)
        .with_timer(Uptime::default())
        .with_target(false);
    // This fails only if logging has started already.
    subscriber.try_init().ok();
    Ok(Data::Nothing)
}

pub fn log_stage(request: Record) -> Result<Data, Failure> {
    let (stage, time) = (request.get::<String>("stage")?, Duration::from_nanos(request.get("nanoseconds")?));
    tracing::info!(?time, "{stage}");
    Ok(Data::Nothing)
}
