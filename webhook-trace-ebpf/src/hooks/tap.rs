//! The taps that are attached only while a client has armed the agent: at each of the node's
//! devices, and where a packet is dropped.
//!
//! `netif_receive_skb` fires before tc, Open vSwitch and netfilter, and again on a tunnel's device.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use webhook_trace_common::settings::DropClass;

use crate::{kernel::Argument, tap};

#[btf_tracepoint(function = "netif_receive_skb")]
pub fn wt_tap_device(context: BtfTracePointContext) -> i32 {
    let argument = Argument(context.arg(0));
    if let Some(headers) = argument.arriving_headers() {
        tap::at_device(argument, headers);
    }
    0
}

#[btf_tracepoint(function = "kfree_skb")]
pub fn wt_tap_drop(context: BtfTracePointContext) -> i32 {
    let ((reason, class), argument) = (super::drop::reason(&context), Argument(context.arg(0)));
    if class != DropClass::HARMLESS {
        tap::at_drop(argument, reason);
    }
    0
}
