//! One word for a backend, and one for each of its endpoints.

use super::{facts::verdicts::Proof, failures::state::FailureState};
use crate::model::Status;

/// An endpoint that gets calls.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    /// Of its worst failure.
    pub state: Option<FailureState>,
    /// A call or a probe has got through to it.
    pub works: bool,
}

#[derive(Debug)]
pub struct Summary {
    pub places: Vec<Place>,
    /// The worst failure that no source can place, and that may be at any endpoint.
    pub anywhere: Option<FailureState>,
    /// The worst failure at an endpoint that has gone.
    pub elsewhere: Option<FailureState>,
    /// The API server itself says that an APIService is unavailable.
    pub is_unavailable: bool,
    /// Something that is no failure could make one last.
    pub has_risk: bool,
    pub proof: Proof,
}

pub fn of_backend(summary: &Summary) -> Status {
    use FailureState::{Certain, Failing, Intermittent, NotRetried, Over, Risk, Undated};
    let places = || summary.places.iter();
    let is_down = |place: &Place| matches!(place.state, Some(Failing | Certain));
    let all_down = matches!(summary.anywhere, Some(Failing | Certain))
        || (!summary.places.is_empty() && places().all(is_down));
    let states = places().filter_map(|place| place.state);
    let states = states.chain(summary.anywhere).chain(summary.elsewhere);
    let states: Vec<_> = states.collect();
    let has = |state| states.contains(&state);
    let rest_works = places().any(|place| place.works && !is_down(place));
    if summary.is_unavailable || all_down || (has(Failing) && !rest_works) {
        Status::Broken
    } else if has(Failing) || has(Intermittent) {
        Status::Degraded
    } else if has(Undated) {
        Status::Unknown
    } else if has(Certain) {
        Status::AtRisk
    } else if has(NotRetried) || has(Over) {
        Status::Recovered
    } else if has(Risk) || summary.has_risk {
        Status::AtRisk
    } else {
        of_proof(summary.proof)
    }
}

pub fn of_endpoint(state: Option<FailureState>, proof: Proof) -> Status {
    match state {
        Some(FailureState::Failing | FailureState::Certain) => Status::Broken,
        Some(FailureState::Intermittent) => Status::Degraded,
        Some(FailureState::Undated | FailureState::NotRetried) => Status::Unknown,
        Some(FailureState::Over) => Status::Recovered,
        Some(FailureState::Risk) => Status::AtRisk,
        None => of_proof(proof),
    }
}

fn of_proof(proof: Proof) -> Status {
    match proof {
        Proof::Works => Status::Healthy,
        Proof::NobodyCalled => Status::Idle,
        Proof::None => Status::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use FailureState::{Certain, Failing, Intermittent, NotRetried, Over, Risk, Undated};
    use Status::{AtRisk, Broken, Degraded, Healthy, Idle, Recovered, Unknown};

    use super::*;

    fn summary(places: &[Place], anywhere: Option<FailureState>) -> Summary {
        Summary {
            places: places.to_vec(),
            anywhere,
            elsewhere: None,
            is_unavailable: false,
            has_risk: false,
            proof: Proof::Works,
        }
    }

    #[test]
    fn the_endpoints_states_make_the_status() {
        let at = |state| Place {
            state: Some(state),
            works: false,
        };
        let [untried, working] = [false, true].map(|works| Place { state: None, works });
        for (places, anywhere, status) in [
            (&[working][..], None, Healthy),
            (&[at(Failing)], None, Broken),
            (&[at(Failing), untried], None, Broken),
            (&[at(Failing), working], None, Degraded),
            (&[at(Failing), at(Certain)], None, Broken),
            (&[at(Intermittent)], None, Degraded),
            (&[at(Certain)], None, Broken),
            (&[at(Certain), working], None, AtRisk),
            (&[at(Certain), at(Over)], None, AtRisk),
            (&[at(NotRetried), working], None, Recovered),
            (&[at(Over), at(Risk)], None, Recovered),
            (&[at(Risk)], None, AtRisk),
            (&[], Some(Failing), Broken),
            (&[working], Some(Failing), Broken),
            (&[working], Some(Intermittent), Degraded),
            (&[at(Over)], Some(Undated), Unknown),
        ] {
            let summary = summary(places, anywhere);
            assert_eq!(of_backend(&summary), status, "{summary:?}");
        }
    }

    #[test]
    fn without_a_failure_the_proof_decides() {
        for (proof, has_risk, is_unavailable, status) in [
            (Proof::Works, false, false, Healthy),
            (Proof::NobodyCalled, false, false, Idle),
            (Proof::None, false, false, Unknown),
            (Proof::Works, true, false, AtRisk),
            (Proof::Works, false, true, Broken),
        ] {
            let summary = Summary {
                is_unavailable,
                has_risk,
                proof,
                ..summary(&[], None)
            };
            assert_eq!(of_backend(&summary), status, "{summary:?}");
        }
    }
}
