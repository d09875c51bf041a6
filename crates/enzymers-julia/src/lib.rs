//! The library that the Julia package loads. Every entry point runs inside [`reply::guard`].

mod annotate;
mod device;
mod differentiate;
mod layouts;
mod logging;
mod objects;
mod passes;
mod reply;
mod signature;
mod stamp;
mod worker;
