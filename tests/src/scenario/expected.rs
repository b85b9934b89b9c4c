//! What a scenario expects, from the API server and from each side's agent.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use crate::workload::Reply;

#[derive(Clone, Copy, Debug)]
pub enum ExpectedReply {
    Allowed,
    FailedOpen,
    HungUp,
    /// An error that holds this text. `|` separates alternatives.
    Error(&'static str),
}

impl ExpectedReply {
    pub fn matches(self, reply: &Reply) -> bool {
        match (self, reply) {
            (Self::Error(texts), Reply::Error(error)) => {
                texts.split('|').any(|t| error.contains(t))
            }
            (Self::Allowed, Reply::Allowed(_))
            | (Self::FailedOpen, Reply::FailedOpen)
            | (Self::HungUp, Reply::HungUp) => true,
            _ => false,
        }
    }
}

/// All the outcomes that one side must count, as words between spaces. Any other is an error.
///
/// | Word | Meaning |
/// |---|---|
/// | `refused` | exactly once; written twice, exactly twice |
/// | `unreachable\|syn_timeout` | either, once |
/// | `syn_dropped?` | at most once |
/// | `refused+` | at least once |
#[derive(Clone, Copy, Debug)]
pub struct Outcomes(pub &'static str);

impl Outcomes {
    pub fn check(self, counted: &BTreeMap<String, u64>) -> Result<()> {
        let mut left = counted.clone();
        let mut complete = true;
        for word in self.0.split_whitespace() {
            let mut names = word.trim_end_matches(['?', '+']).split('|');
            let found = names.find(|name| left.get(*name).is_some_and(|&count| count > 0));
            match found.and_then(|name| left.get_mut(name)) {
                Some(count) if word.ends_with('+') => *count = 0,
                Some(count) => *count -= 1,
                None => complete &= word.ends_with('?'),
            }
        }
        ensure!(
            complete && left.values().all(|&count| count == 0),
            "expected [{}], and the agent counted {counted:?}",
            self.0
        );
        Ok(())
    }
}
