//! Armed agents: where a lost packet got to, captures, and their limits.

mod capture;
mod interface;
mod limits;
mod lone;
mod pcap;
mod whole;

use crate::support::Test;

pub fn tests() -> Vec<Test> {
    let modules = [
        capture::tests(),
        interface::tests(),
        limits::tests(),
        whole::tests(),
    ];
    modules.into_iter().flatten().collect()
}
