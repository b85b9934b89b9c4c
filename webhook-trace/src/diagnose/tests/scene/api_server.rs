//! What the API server told in a scene: its errors, probes and counters.

use super::{CLUSTER_IP, DAY, Scene, ago};
use crate::{
    evidence::pasted::read_reason,
    model::{CallCounts, PastedError, PathProbe, Reading, Replica, Subject},
};

impl Scene {
    pub fn pasted(self, text: &str) -> Self {
        let subject = Subject::Admission {
            webhook: "a.shop.io".into(),
        };
        let address = text
            .contains(CLUSTER_IP)
            .then(|| CLUSTER_IP.parse().unwrap());
        self.objects(|it| {
            it.errors.push(PastedError {
                subject,
                host: None,
                address,
                reason: read_reason(text),
            });
        })
    }

    pub fn probe_passes(self) -> Self {
        let endpoint = self.endpoint().address;
        self.objects(|it| {
            it.probes.push(PathProbe {
                endpoint,
                failure: None,
            });
        })
    }

    /// Counters that began within the window. `failed` has statuses, and how often each was given.
    pub fn counted(mut self, worked: u64, failed: &[(u16, u64)]) -> Self {
        let counts = CallCounts {
            worked,
            failed_closed: failed.iter().map(|it| it.1).sum(),
            codes: failed.iter().copied().collect(),
            ..CallCounts::default()
        };
        let webhooks = [("validating/a.shop.io".to_owned(), counts)].into();
        let latest = Reading {
            time: ago(0),
            webhooks,
        };
        self.evidence.replicas = vec![Replica {
            started: ago(600),
            latest,
            earlier: None,
        }];
        self
    }

    pub fn counted_for_a_day(mut self) -> Self {
        self.evidence.replicas[0].started = ago(DAY);
        self
    }

    pub fn counts(mut self, edit: impl FnMut(&mut CallCounts)) -> Self {
        self.evidence.replicas[0]
            .latest
            .webhooks
            .values_mut()
            .for_each(edit);
        self
    }

    pub fn timed_out(self, calls: u64) -> Self {
        (self.counted(0, &[(503, calls)]))
            .counts(|it| it.slower_than = vec![(2.5, calls), (10.0, calls)])
    }

    /// So many of the counted calls were in the last second.
    pub fn rising(mut self, worked: u64, failed: u64) -> Self {
        let replica = &mut self.evidence.replicas[0];
        let mut earlier = Reading {
            time: ago(1),
            ..replica.latest.clone()
        };
        for counts in earlier.webhooks.values_mut() {
            counts.worked -= worked;
            counts.failed_closed -= failed;
            counts.codes.values_mut().for_each(|it| *it -= failed);
            counts.slower_than.iter_mut().for_each(|it| it.1 -= failed);
        }
        replica.earlier = Some(earlier);
        self
    }
}
