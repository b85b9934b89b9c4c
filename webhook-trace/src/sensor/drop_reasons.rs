//! The running kernel's own names for its drop reasons, and what each means to us.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use anyhow::Result;
use webhook_trace_common::settings::DropClass;

use super::btf::KernelTypes;

type Names = BTreeMap<u32, String>;

/// Clones share what is learnt later.
#[derive(Clone, Debug, Default)]
pub struct DropReasons {
    core: Names,
    open_vswitch: Arc<OnceLock<Names>>,
}

impl DropReasons {
    /// Empty before Linux 5.17.
    pub(super) fn of(types: &KernelTypes) -> Self {
        let short = |(value, name): (u32, String)| {
            let short = name.strip_prefix("SKB_DROP_REASON_").unwrap_or(&name);
            (value, short.to_owned())
        };
        Self {
            core: types
                .enumeration("skb_drop_reason")
                .into_iter()
                .map(short)
                .collect(),
            open_vswitch: Arc::default(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.core.is_empty()
    }

    /// Whether Open vSwitch gives reasons, as it does from Linux 6.6. Its module may be loaded after
    /// the agent starts, so ask only once it is in use. The first call reads the kernel's types.
    pub fn learn_open_vswitch(&self) -> bool {
        let read = || -> Result<Names> {
            let types = KernelTypes::read()?.with_module("openvswitch");
            Ok(types.enumeration("ovs_drop_reason"))
        };
        !self.is_empty()
            && !self
                .open_vswitch
                .get_or_init(|| read().unwrap_or_default())
                .is_empty()
    }

    pub fn name(&self, reason: u32) -> String {
        let known = self.core.get(&reason);
        known
            .or_else(|| self.open_vswitch.get()?.get(&reason))
            .cloned()
            .unwrap_or_else(|| format!("{reason:#x}"))
    }

    pub(super) fn classes(&self) -> impl Iterator<Item = (u32, DropClass)> {
        self.core
            .iter()
            .map(|(&reason, name)| (reason, class(name)))
    }
}

fn class(name: &str) -> DropClass {
    match name {
        "NO_SOCKET" => DropClass::NO_SOCKET,
        "NETFILTER_DROP" | "BPF_CGROUP_EGRESS" | "SOCKET_FILTER" | "SECURITY_HOOK" | "XDP" => {
            DropClass::FILTER
        }
        _ if name.starts_with("TC_") => DropClass::FILTER,
        // A bridge floods, a capture overflows, a socket closes with data queued.
        "SKB_NOT_DROPPED_YET"
        | "SKB_CONSUMED"
        | "OTHERHOST"
        | "PACKET_SOCK_ERROR"
        | "QUEUE_PURGE"
        | "BRIDGE_INGRESS_STP_STATE" => DropClass::HARMLESS,
        // What TCP discards has already passed the socket's hook.
        _ if name.starts_with("TCP_") => DropClass::HARMLESS,
        _ => DropClass::OTHER,
    }
}
