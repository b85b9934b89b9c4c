//! The workloads that are stuck, and which backend each waits for.

use super::Collector;
use crate::{
    evidence::{Sources, api::Unread, objects::stuck::Blocked, pasted},
    model::{Evidence, Stuck},
};

/// With what could not be read.
pub(super) struct Workloads(Vec<Blocked>, Option<String>);

impl Workloads {
    pub(super) fn add_to(&self, evidence: &mut Evidence) {
        let backends = &mut evidence.backends;
        for (stuck, error) in &self.0 {
            let is_unattributed =
                pasted::names_none(error) && error.reason.symptom.may_be_slowness();
            let own = if is_unattributed {
                (0..backends.len()).collect()
            } else {
                pasted::about(error, backends.iter().map(|it| &it.backend))
            };
            for index in own {
                backends[index].stuck.push(Stuck {
                    is_unattributed,
                    ..stuck.clone()
                });
            }
        }
        let gap = self.1.iter();
        (evidence.blind_spots).extend(gap.map(|why| format!("Which workloads are stuck: {why}")));
    }
}

impl<S: Sources> Collector<S> {
    pub async fn refresh_stuck(&self) {
        let is_first = self.stuck.borrow().is_none();
        if is_first {
            self.stuck.replace(Some(Workloads(
                Vec::new(),
                Some(Unread::Unanswered.to_string()),
            )));
        }
        let (all, gap) = self
            .awaiting("the stuck workloads", self.sources.stuck())
            .await;
        self.stuck.replace(Some(Workloads(all, gap)));
    }

    pub fn forget_stuck(&self) {
        self.stuck.take();
    }
}
