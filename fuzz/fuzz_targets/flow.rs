//! Any packets, drops, closes and pauses, in any order, on both sides of one connection.
#![no_main]

#[path = "../../webhook-trace-common/tests/flow/noise.rs"]
mod noise;
#[path = "../../webhook-trace-common/tests/flow/observer.rs"]
mod observer;

libfuzzer_sys::fuzz_target!(|input: &[u8]| noise::play(input));
