//! The results of `--probe`.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};

use super::Collector;
use crate::{
    evidence::{Sources, api::Unread, path_probe::AT_ONCE},
    model::{BackendEvidence, PathProbe},
};

/// By backend, with what could not be probed.
#[derive(Default)]
pub(super) struct Probes(BTreeMap<String, (Vec<PathProbe>, Vec<String>)>);

impl Probes {
    pub(super) fn add_to(&self, facts: &mut BackendEvidence) {
        if let Some((probes, spots)) = self.0.get(&facts.backend.name) {
            facts.probes.clone_from(probes);
            facts.blind_spots.extend_from_slice(spots);
        }
    }
}

impl<S: Sources> Collector<S> {
    /// Probes the backends that have not been probed yet, with their agents armed.
    pub async fn refresh_probes(&self) {
        let mut backends =
            self.with_picked(|all| all.iter().map(|it| it.backend.clone()).collect::<Vec<_>>());
        backends.retain(|backend| !self.probes.borrow().0.contains_key(&backend.name));
        let unanswered = (
            Vec::new(),
            vec![format!("The path probe: {}", Unread::Unanswered)],
        );
        let pending = backends
            .iter()
            .map(|it| (it.name.clone(), unanswered.clone()));
        self.probes.borrow_mut().0.extend(pending);
        let probes = stream::iter(&backends).for_each_concurrent(AT_ONCE, async |backend| {
            let probed = self.sources.probe(backend).await;
            (self.probes.borrow_mut().0).insert(backend.name.clone(), probed);
        });
        let probing = async {
            self.note_probing();
            self.awaiting("the path probe", probes).await;
        };
        self.while_armed(&backends, probing).await;
    }
}
