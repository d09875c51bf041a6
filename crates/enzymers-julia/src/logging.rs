//! `ENZYMERS_LOG`: the time of each stage, on standard error.

use std::time::Duration;

use jlrs::data::managed::string::JuliaString;
use tracing::Level;
use tracing_subscriber::fmt::{format::FmtSpan, time::Uptime};

use crate::reply::{Reply, guard, text};

/// Starts logging at a level such as `debug`. Any other word means `info`.
///
/// # Safety
/// Julia calls this through `ccall`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn enzymers_start_logging(level: JuliaString) -> Reply {
    let body = || {
        let level = text(level).parse().unwrap_or(Level::INFO).max(Level::INFO);
        let subscriber = tracing_subscriber::fmt()
            .with_writer(std::io::stderr)
            .with_max_level(level)
            .with_span_events(FmtSpan::CLOSE)
            .with_timer(Uptime::default())
            .with_target(false);
        // This fails only if logging has started already.
        subscriber.try_init().ok();
        Ok("")
    };
    // SAFETY: the caller is `ccall`.
    unsafe { guard(body) }
}

/// Reports a stage that ran in Julia.
///
/// # Safety
/// Julia calls this through `ccall`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn enzymers_log_stage(stage: JuliaString, nanoseconds: u64) -> Reply {
    let body = || {
        tracing::info!(time = ?Duration::from_nanos(nanoseconds), "{}", text(stage));
        Ok("")
    };
    // SAFETY: the caller is `ccall`.
    unsafe { guard(body) }
}
