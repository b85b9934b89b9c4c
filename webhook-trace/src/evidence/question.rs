//! What the user asked about.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, bail};

use super::pasted;
use crate::model::{Backend, Evidence, PastedError};

#[derive(Clone, Debug, Default)]
pub struct Question {
    /// A webhook, a configuration or a backend.
    pub name: Option<String>,
    pub errors: Vec<PastedError>,
    pub window: Duration,
    /// Send the path probe, and fetch certificates whether or not one was rejected.
    pub probe: bool,
}

impl Question {
    /// A mistyped NAME must not pass for a quiet webhook.
    pub fn ensure_found(&self, evidence: &Evidence) -> Result<()> {
        match &self.name {
            Some(name) if evidence.backends.is_empty() => bail!(
                "there is no webhook, configuration or backend named {name:?}. Leave the name out \
                 to see all that there are"
            ),
            _ => Ok(()),
        }
    }

    /// The indices of the backends that it is about. NAME narrows the errors down.
    pub fn picks(&self, backends: &[&Backend]) -> BTreeSet<usize> {
        match &self.name {
            Some(name) => (0..backends.len())
                .filter(|&index| backends[index].is_named(name))
                .collect(),
            None if self.errors.is_empty() => (0..backends.len()).collect(),
            None => self
                .errors
                .iter()
                .flat_map(|error| pasted::about(error, backends.iter().copied()))
                .collect(),
        }
    }
}
