//! Arms the agents while calls go unanswered, until the packets have settled where they are lost.

use std::{convert::Infallible, future::pending, time::Duration};

use tokio::time::{Instant, sleep};

use crate::{
    diagnose::{Unanswered, unanswered},
    evidence::{Collector, Sources},
};

const GLANCE: Duration = Duration::from_millis(300);
/// Between two looks for unanswered calls, and at least between two armings.
const LOOK_INTERVAL: Duration = Duration::from_secs(2);
const SHORTEST_REST: Duration = Duration::from_secs(20);
/// So many times as long as it was armed, an agent then rests.
const REST: u32 = 3;

/// Returns whether there was a reason to.
pub async fn arm_if_unanswered<S: Sources>(collector: &Collector<S>) -> bool {
    let open = unanswered(&collector.snapshot());
    let backends: Vec<_> = open.iter().map(|it| it.backend.clone()).collect();
    let needs_counters = open.iter().any(|it| it.needs_counters);
    let rises = async {
        if needs_counters {
            collector.follow_rises().await
        } else {
            pending().await
        }
    };
    let settling = async {
        let (began, mut open) = (Instant::now(), open);
        let is_hopeful = |it: &Unanswered| {
            began.elapsed() < it.patience && backends.iter().any(|own| own.name == it.backend.name)
        };
        while open.iter().any(is_hopeful) && collector.is_armed() {
            sleep(GLANCE).await;
            open = unanswered(&collector.snapshot());
        }
    };
    let work = async {
        tokio::select! {
            never = rises => match never {},
            () = settling => {}
        }
    };
    collector.while_armed(&backends, Box::pin(work)).await;
    !backends.is_empty()
}

/// Does so again and again, for at most a quarter of the time.
pub async fn keep_arming<S: Sources>(collector: &Collector<S>) -> Infallible {
    loop {
        sleep(LOOK_INTERVAL).await;
        let began = Instant::now();
        if arm_if_unanswered(collector).await {
            sleep(SHORTEST_REST.max(began.elapsed() * REST)).await;
        }
    }
}
