//! The client as people really run it: far away, with their own kubeconfig and their own words.

mod front;
mod kubeconfigs;
mod links;
mod names;

use crate::support::Test;

pub fn tests() -> Vec<Test> {
    let modules = [kubeconfigs::tests(), links::tests(), names::tests()];
    modules.into_iter().flatten().collect()
}
