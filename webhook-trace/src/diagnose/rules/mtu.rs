//! Large packets are lost, and small ones pass.

use super::{
    explanation::Explanation,
    rule::{Claim, Entry, Rule, Section, Specificity},
    scope::Scope,
};
use crate::{
    admission::recovery::Repair,
    diagnose::{
        facts::{backend::Facts, connections::is_stuck},
        failures::failure::Failure,
        words::count,
    },
    model::{Cause, Hop, Side, Transfer},
};

pub struct MtuBlackhole {
    /// What each side could not get acknowledged.
    stuck: Vec<(Side, Transfer)>,
    /// Each node that saw a gap, and in whose data.
    gaps: Vec<(String, Side)>,
}

impl Rule for MtuBlackhole {
    const ENTRY: &Entry = &Entry {
        cause: Cause("mtu_blackhole"),
        specificity: Specificity::Specific,
        hop: Some(Hop::Network),
        section: Section::Network,
        symptom: "`context deadline exceeded`, for all calls or for large objects only.",
        known_by: "Small packets pass, while large segments are retransmitted or leave a gap. \
                   Always `inferred`.",
        fix: "Lower the network plugin's MTU, and allow ICMP \"fragmentation needed\" between the \
              nodes.",
    };

    fn detect(_: &Facts, failure: &Failure) -> Option<Claim<Self>> {
        let connection = failure.connection()?;
        if !connection.loses_large_segments() || failure.discard().is_some() {
            return None;
        }
        let (mut stuck, mut gaps) = (Vec::new(), Vec::new());
        for (event, sender, transfer) in connection.transfers() {
            if is_stuck(transfer) && sender == event.side {
                stuck.push((sender, transfer));
            } else if transfer.gap {
                gaps.push((event.node.clone(), sender));
            }
        }
        Some(Claim::inferred(Self { stuck, gaps }))
    }

    fn explain(&self, scope: &Scope) -> Explanation {
        let stuck = self.stuck.iter().map(|(sender, transfer)| {
            format!(
                "The {sender} made {} of up to {} bytes, and {} bytes were never acknowledged",
                count(transfer.retransmits, "retransmission"),
                transfer.largest_retransmit_bytes,
                transfer.unacked_bytes
            )
        });
        let gaps = self.gaps.iter().map(|(node, sender)| {
            format!(
                "Seen from {node}: some of the {sender}'s packets arrived, and the data between \
                 them never did"
            )
        });
        Explanation::new(format!(
            "Small packets pass between the API server and {}, and large ones are lost: typically \
             an MTU that is too high for the path.",
            scope.places()
        ))
        .observed(stuck.chain(gaps))
        .advise(
            "Allow ICMP \"fragmentation needed\" (ICMPv6 \"packet too big\") between the nodes. A \
             longer timeout will not help.",
        )
        .advise(
            "Lower the network plugin's MTU to the smallest on the path, less its tunnel's \
             overhead (50 bytes for VXLAN). Pods get the new MTU when they are created again.",
        )
        .needs(&[Repair::RestartPods])
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        diagnose::tests::scene::Scene,
        model::{Outcome::TlsTimeout, Transfer},
    };

    #[test]
    fn only_large_segments_that_are_stuck_make_an_mtu_hole() {
        let stuck = |largest_retransmit_bytes| {
            Scene::new().on_both(TlsTimeout).last(|event| {
                event.detail.from_webhook = Some(Transfer {
                    unacked_bytes: 3000,
                    retransmits: 4,
                    largest_retransmit_bytes,
                    ..Transfer::default()
                });
            })
        };
        stuck(1448)
            .is("broken mtu_blackhole?")
            .says("up to 1448 bytes")
            .or_else("tls_stalled");
        stuck(200).is("broken tls_stalled");
    }
}
