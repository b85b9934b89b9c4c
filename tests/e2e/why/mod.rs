//! `why`, against real faults.

pub mod ask;
mod catalog;
mod certificates;
mod cluster;
mod counters;
mod deadline;
mod deadlock;
mod endpoints;
mod incidents;
mod matcher;
mod past;
mod recorded;
pub mod sources;
mod writes;

use crate::support::Test;

pub fn tests() -> Vec<Test> {
    let modules = [
        catalog::tests(),
        certificates::tests(),
        cluster::tests(),
        counters::tests(),
        deadline::tests(),
        deadlock::tests(),
        endpoints::tests(),
        incidents::tests(),
        matcher::tests(),
        past::tests(),
        recorded::tests(),
        sources::tests(),
        writes::tests(),
    ];
    modules.into_iter().flatten().collect()
}
