//! When the certificates that this node's pods serve expire.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    time::{Duration, Instant},
};

use jiff::Timestamp;

use crate::model::Certificate;

/// A pod that has just begun to listen may have no certificate yet.
const FIRST_LOOK: Duration = Duration::from_mins(1);
const INTERVAL: Duration = Duration::from_mins(10);

/// A backend, and one of its endpoints.
pub(super) type Place = (String, SocketAddr);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Expiry {
    pub time: Timestamp,
    pub renews_itself: bool,
}

/// Each place with the time of its next look.
#[derive(Default)]
pub(super) struct Expiries(BTreeMap<Place, (Instant, Option<Expiry>)>);

impl Expiries {
    /// Forgets all but these places, and returns those that are due.
    pub(super) fn due(&mut self, places: Vec<Place>, now: Instant) -> Vec<Place> {
        let kept = places.into_iter().map(|place| {
            let known = self.0.get(&place).copied();
            (place, known.unwrap_or((now + FIRST_LOOK, None)))
        });
        self.0 = kept.collect();
        let due = self.0.iter().filter(|(_, (next, _))| *next <= now);
        due.map(|(place, _)| place.clone()).collect()
    }

    /// A handshake that failed leaves what was known.
    pub(super) fn note(&mut self, place: Place, chain: &[Certificate], now: Instant) {
        // A served root is not the one that the API server trusts.
        let links = chain
            .iter()
            .enumerate()
            .filter(|(depth, it)| *depth == 0 || !it.is_self_issued());
        let expiries = links.map(|(_, it)| Expiry {
            time: it.not_after,
            renews_itself: it.renews_itself(),
        });
        let earlier = self.0.get(&place).and_then(|it| it.1);
        self.0
            .insert(place, (now + INTERVAL, expiries.min().or(earlier)));
    }

    /// The soonest of each backend.
    pub(super) fn by_backend(&self) -> BTreeMap<String, Expiry> {
        let mut soonest = BTreeMap::new();
        for ((backend, _), (_, expiry)) in &self.0 {
            if let Some(expiry) = *expiry {
                let known = soonest.entry(backend.clone()).or_insert(expiry);
                *known = expiry.min(*known);
            }
        }
        soonest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_is_looked_at_seldom_and_forgotten_when_it_goes() {
        let (mut expiries, began) = (Expiries::default(), Instant::now());
        let place = ("a/b:443".to_owned(), "10.0.0.1:9443".parse().unwrap());
        let made = rcgen::generate_simple_self_signed(["a".to_owned()]).unwrap();
        let chain = [Certificate::parse(made.cert.der()).unwrap()];
        let mut looks = Vec::new();
        for minute in 0..25 {
            let now = began + Duration::from_mins(minute);
            for due in expiries.due(vec![place.clone()], now) {
                expiries.note(due, if looks.is_empty() { &chain } else { &[] }, now);
                looks.push(minute);
            }
        }
        assert_eq!(looks, [1, 11, 21]);
        assert_eq!(expiries.by_backend()[&place.0].time, chain[0].not_after);
        expiries.due(Vec::new(), began);
        assert!(expiries.by_backend().is_empty());
    }
}
