//! Why a node's interface says nothing of a failure.

use crate::diagnose::failures::passage::Unwatched;

/// A sentence with no full stop.
pub fn unwatched(why: &Unwatched, nodes: &str) -> String {
    let why = match why {
        Unwatched::NotArmed => String::new(),
        Unwatched::Refused(node, why) => format!(": the agent on {node} was not armed, as {why}"),
        Unwatched::Lossy(node) => format!(": the agent on {node} saw more than it could report"),
        Unwatched::NothingSent => ": none is known to have been sent while it was".to_owned(),
        Unwatched::Unclear => ": while it was, other packets arrived".to_owned(),
    };
    format!("The interface of {nodes} was not watched for these packets{why}")
}
