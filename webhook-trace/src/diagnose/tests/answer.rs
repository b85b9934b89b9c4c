//! Checks on the diagnosis of one backend.

use std::fmt;

use crate::{
    model::{BackendDiagnosis, Basis, FixStep},
    report::text,
};

pub struct Answer(pub BackendDiagnosis);

impl Answer {
    /// The status and the causes. An inferred cause has a question mark.
    pub fn in_short(&self) -> String {
        let causes = self.0.findings.iter().map(|finding| match finding.basis {
            Basis::Observed => format!(" {}", finding.cause),
            _ => format!(" {}?", finding.cause),
        });
        self.0.status.to_string() + &causes.collect::<String>()
    }

    /// Every command of a fix that is not known only to read.
    pub fn changes(&self) -> Vec<String> {
        let reads = |command: &&str| {
            let mut words = command.split(' ').take(4);
            words.any(|word| matches!(word, "get" | "describe" | "logs" | "webhook-trace"))
        };
        let steps = self
            .0
            .findings
            .iter()
            .flat_map(|it| FixStep::split(&it.fix).0);
        let commands = steps.filter_map(FixStep::command);
        commands
            .filter(|it| !reads(it))
            .map(str::to_owned)
            .collect()
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.findings().contains(text), "expected {text:?}: {self}");
        self
    }

    #[track_caller]
    pub fn never(self, text: &str) -> Self {
        assert!(
            !self.findings().contains(text),
            "unexpected {text:?}: {self}"
        );
        self
    }

    /// Requires a runner-up of the first finding.
    #[track_caller]
    pub fn or_else(self, cause: &str) -> Self {
        let mut alternatives = self.0.findings[0].alternatives.iter();
        assert!(alternatives.any(|it| it.cause.as_str() == cause), "{self}");
        self
    }

    fn findings(&self) -> String {
        serde_json::to_string(&self.0.findings).unwrap()
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n{}", self.0.status, text::body(&self.0, 120))
    }
}
