//! The listener is there, and its process accepts nothing.

use super::{
    explanation::Explanation,
    rule::{Claim, Entry, Rule, Section, Specificity},
    scope::Scope,
};
use crate::{
    admission::recovery::Repair,
    diagnose::{facts::backend::Facts, failures::failure::Failure},
    model::{Cause, Hop, Outcome, Side},
};

pub struct QueueFull;

impl Rule for QueueFull {
    const ENTRY: &Entry = &Entry {
        cause: Cause("accept_queue_full"),
        specificity: Specificity::Specific,
        hop: Some(Hop::Pod),
        section: Section::Listener,
        symptom: "`context deadline exceeded`.",
        known_by: "The SYN reached a listener whose queue was full.",
        fix: "The process is hung, starved of CPU or out of descriptors. Restart it, then raise \
              its limits.",
    };

    fn detect(_: &Facts, failure: &Failure) -> Option<Claim<Self>> {
        let is_full = failure
            .connection()?
            .saw(&Side::Webhook, &Outcome::SynIgnored);
        is_full.then(|| Claim::observed(Self))
    }

    fn explain(&self, scope: &Scope) -> Explanation {
        Explanation::new(format!(
            "The listener in {} has a full queue: the process is not accepting connections.",
            scope.places()
        ))
        .inspect(
            "The process is hung, starved of CPU or out of file descriptors. Restart it, then \
             raise its limits or add replicas. Read its log first",
            scope.logs(),
        )
        .needs(&[Repair::RestartPods])
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        diagnose::tests::scene::Scene,
        model::Outcome::{SynIgnored, SynTimeout, SynackTimeout},
    };

    #[test]
    fn an_ignored_syn_is_a_full_queue_and_an_answered_one_is_not() {
        Scene::new()
            .fails(SynTimeout, SynIgnored)
            .is("broken accept_queue_full");
        Scene::new()
            .fails(SynTimeout, SynackTimeout)
            .is("broken reply_dropped");
    }
}
