//! `why`, against real faults.

pub mod ask;
mod catalog;
mod certificates;
mod counters;
mod deadline;
mod deadlock;
mod endpoints;
mod incidents;
mod matcher;
mod recorded;
pub mod sources;

use crate::support::Test;

pub fn tests() -> Vec<Test> {
    let modules = [
        catalog::tests(),
        certificates::tests(),
        counters::tests(),
        deadline::tests(),
        deadlock::tests(),
        endpoints::tests(),
        incidents::tests(),
        matcher::tests(),
        recorded::tests(),
        sources::tests(),
    ];
    modules.into_iter().flatten().collect()
}
