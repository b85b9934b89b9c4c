//! Armed agents: where a lost packet got to, captures, and their limits.

mod capture;
mod interface;
mod limits;
mod pcap;

use crate::support::Test;

pub fn tests() -> Vec<Test> {
    let modules = [capture::tests(), interface::tests(), limits::tests()];
    modules.into_iter().flatten().collect()
}
