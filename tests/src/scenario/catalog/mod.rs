//! Every scenario, by the stage at which the call fails.

mod connect;
mod healthy;
mod incidents;
mod request;
mod routes;
mod stacks;
mod tls;

use anyhow::{Context, Result};

use super::Scenario;

const REFUSED: &str = "connect: connection refused";
const DEADLINE: &str = "context deadline exceeded";
const RESET: &str = "read: connection reset by peer";
const EOF: &str = "\": EOF";
const UNKNOWN_AUTHORITY: &str = "x509: certificate signed by unknown authority";

pub fn all() -> Vec<Scenario> {
    [
        healthy::scenarios(),
        incidents::scenarios(),
        connect::scenarios(),
        tls::scenarios(),
        request::scenarios(),
        routes::scenarios(),
        stacks::scenarios(),
    ]
    .concat()
}

pub fn named(name: &str) -> Result<Scenario> {
    let found = all().into_iter().find(|scenario| scenario.name == name);
    found.with_context(|| format!("there is no scenario named {name}"))
}
