//! Kernel records with their attribution. Each becomes an event only when somebody reads it.

use std::sync::Arc;

use jiff::Timestamp;
use nix::errno::Errno;
use webhook_trace_common::{
    caller as kernel_caller,
    outcome::{self as kernel, Verdict},
    record::{self, OutcomeRecord},
    tunnel::Tunnel,
};

use crate::{
    model::{
        Caller, CallerKind, DatapathKind, Detail, Event, EventEndpoint, FORMAT_VERSION, Outcome,
        OutcomeResult, Side, Stage, Transfer, Webhook, is_named,
    },
    sensor::DropReasons,
};

/// What every event of a backend repeats.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Identity {
    pub(super) name: Arc<str>,
    pub(super) webhooks: Arc<[Webhook]>,
}

impl Identity {
    pub(super) fn is_named(&self, name: &str) -> bool {
        is_named(name, &self.name, &self.webhooks)
    }
}

/// Who had an endpoint's address at the time.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Placement {
    pub(super) pod: Option<String>,
    pub(super) node: Option<String>,
}

/// Records that came one after the other with one verdict, for one endpoint. A storm is thus
/// attributed and allocated by the hundred.
pub(super) struct Observation {
    /// At least one.
    pub(super) records: Box<[OutcomeRecord]>,
    pub(super) identity: Arc<Identity>,
    pub(super) placement: Option<Arc<Placement>>,
    /// No packet showed an address other than the ClusterIP.
    pub(super) is_untranslated: bool,
    /// All the backends at that address, if there are several.
    pub(super) sharing: Option<Arc<[Arc<str>]>>,
}

impl Observation {
    pub(super) const MOST_RECORDS: usize = 128;

    pub(super) fn are_alike(a: &OutcomeRecord, b: &OutcomeRecord) -> bool {
        let (of_a, of_b) = (&a.origin, &b.origin);
        a.verdict == b.verdict && of_a.slot == of_b.slot && of_a.destination == of_b.destination
    }

    pub(super) fn is_failure(&self) -> bool {
        Verdict::from_code(self.records[0].verdict).is_some_and(|verdict| {
            Outcome::from(verdict.outcome).result() == OutcomeResult::Failure
        })
    }
}

pub(super) struct Narrator {
    pub(super) node: String,
    pub(super) drop_reasons: DropReasons,
}

impl Narrator {
    pub(super) fn event(
        &self,
        time: Timestamp,
        observation: &Observation,
        index: usize,
    ) -> Option<Event> {
        let (identity, placement) = (&observation.identity, &observation.placement);
        let record = observation.records.get(index)?;
        let origin = &record.origin;
        let verdict = Verdict::from_code(record.verdict)?;
        let outcome = Outcome::from(verdict.outcome);
        let is_caller = origin.side == kernel::Side::Caller;
        let endpoint = origin
            .destination
            .to_socket_addr()
            .filter(|_| !observation.is_untranslated);
        let endpoint = endpoint.map(|address| EventEndpoint {
            address,
            pod: placement.as_ref().and_then(|placed| placed.pod.clone()),
            node: (placement.as_ref().and_then(|placed| placed.node.clone()))
                .or_else(|| (!is_caller).then(|| self.node.clone())),
        });
        let others = observation
            .sharing
            .iter()
            .flat_map(|names| names.iter())
            .filter(|name| **name != identity.name);
        let reason = record.clues.drop_reason;
        Some(Event {
            version: FORMAT_VERSION,
            time,
            node: self.node.clone(),
            side: origin.side.into(),
            stage: verdict.stage.into(),
            result: outcome.result(),
            connection: format!("{:08x}", origin.connection),
            backend: identity.name.to_string(),
            webhooks: identity.webhooks.clone(),
            caller: Caller {
                kind: origin.kind.into(),
                address: origin.caller.to_socket_addr(),
                process: process_name(origin.process),
                translated_address: origin
                    .translated
                    .to_socket_addr()
                    .filter(|_| origin.translated != origin.caller),
            },
            dialed: origin.dialed.to_socket_addr(),
            endpoint,
            duration_ms: f64::from(record.took_us) / 1000.0,
            retransmits: u32::from(record.from_caller.retransmits)
                + u32::from(record.from_webhook.retransmits),
            drop_reason: (reason != 0 && observation.is_failure())
                .then(|| self.drop_reasons.name(reason)),
            shared_with: others.map(ToString::to_string).collect(),
            detail: detail(record, verdict, observation.is_failure()),
            outcome,
            newer: serde_json::Map::new(),
        })
    }
}

fn process_name(words: kernel_caller::ProcessName) -> Option<String> {
    let bytes: Vec<_> = words
        .iter()
        .flat_map(|word| word.to_le_bytes())
        .take_while(|byte| *byte != 0)
        .collect();
    (!bytes.is_empty()).then(|| String::from_utf8_lossy(&bytes).into_owned())
}

fn detail(record: &OutcomeRecord, verdict: Verdict, is_failure: bool) -> Detail {
    let clues = &record.clues;
    let has_data = is_failure && verdict.stage != kernel::Stage::Connect;
    let is_alert = verdict.outcome == kernel::Outcome::TlsAlert;
    Detail {
        error: (verdict.outcome == kernel::Outcome::Unreachable && clues.errno != 0)
            .then(|| format!("{:?}", Errno::from_raw(clues.errno.into()))),
        tls_version: (clues.tls_version != 0).then(|| format!("1.{}", clues.tls_version)),
        alert: (clues.alert != 0).then_some(clues.alert),
        alert_from: (is_alert || clues.alert != 0).then(|| clues.alert_from.into()),
        client_cert_requested: clues.client_auth,
        no_server_name: clues.nameless,
        tunnel: tunnel_kind(clues.tunnel).filter(|_| is_failure),
        from_caller: has_data.then(|| record.from_caller.into()),
        from_webhook: has_data.then(|| record.from_webhook.into()),
    }
}

pub(super) fn tunnel_kind(tunnel: Tunnel) -> Option<DatapathKind> {
    match tunnel {
        Tunnel::Vxlan => Some(DatapathKind::Vxlan),
        Tunnel::Geneve => Some(DatapathKind::Geneve),
        Tunnel::Ipip => Some(DatapathKind::Ipip),
        Tunnel::WireGuard | Tunnel::None => None,
    }
}

impl From<record::Transfer> for Transfer {
    fn from(transfer: record::Transfer) -> Self {
        Self {
            bytes: transfer.sent,
            unacked_bytes: transfer.unacked,
            retransmits: transfer.retransmits.into(),
            largest_retransmit_bytes: transfer.largest_retransmit.into(),
            gap: transfer.gap != 0,
        }
    }
}

/// The kernel's enumerations are closed and the model's are open, under the same names.
macro_rules! same_names {
    ($from:path => $to:ident: $($variant:ident),+ $(; $unused:ident)?) => {
        impl From<$from> for $to {
            fn from(value: $from) -> Self {
                use $from as Kernel;
                match value {
                    $(Kernel::$variant => Self::$variant,)+
                    $(Kernel::$unused => Self::Unrecognised(String::new()),)?
                }
            }
        }
    };
}

same_names!(kernel::Side => Side: Caller, Webhook);
same_names!(kernel::Stage => Stage: Connect, Tls, Request);
same_names!(kernel_caller::CallerKind => CallerKind: Unknown, ApiServer, Other);
same_names!(kernel::Outcome => Outcome:
    Refused, Unreachable, SynTimeout, SynDropped, SynIgnored, SynackTimeout, Established, TlsReset,
    TlsEof, TlsTimeout, TlsCertRejected, TlsAlert, NotTls, Answered, RequestCancelled,
    RequestTimeout, RequestAborted, RequestUnacked, PacketDropped; Pending
);
