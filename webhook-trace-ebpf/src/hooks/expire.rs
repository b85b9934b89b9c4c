//! Attached to nothing. A stall fires no hook, so the agent runs this on each flow that is due.
//! Timeouts are thus claimed and counted by the same code as every other verdict.

use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};

use crate::{
    flows,
    kernel::{Sock, now},
    report,
};

#[raw_tracepoint]
pub fn wt_expire(context: RawTracePointContext) -> i32 {
    let key: u64 = context.arg(0);
    let Some(flow) = flows::get(key) else {
        return 0;
    };
    let (sock, now) = (Sock(flow.socket), now());
    // The cookie proves that the memory is still that socket.
    if flow.socket != 0 && sock.cookie() == key {
        flow.on_socket_error(sock.dial_errno(), now);
    }
    flow.on_time(now);
    report::publish(flow);
    if now >= flow.schedule.forget && flow.schedule.due == 0 {
        flows::remove(key, flow);
    }
    0
}
