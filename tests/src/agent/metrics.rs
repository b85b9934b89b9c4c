//! A scrape of an agent, in Prometheus's text format.

use std::collections::BTreeMap;

pub struct Metrics(pub String);

impl Metrics {
    /// The series of `webhook_trace_<name>` that have all of `labels`, with their values.
    pub fn series(&self, name: &str, labels: &[(&str, &str)]) -> Vec<(&str, f64)> {
        let name = format!("webhook_trace_{name}");
        let named = |line: &&str| {
            line.strip_prefix(&name)
                .is_some_and(|r| r.starts_with(['{', ' ']))
        };
        (self.0.lines().filter(named))
            .filter(|line| {
                labels
                    .iter()
                    .all(|&(key, value)| label(line, key) == Some(value))
            })
            .filter_map(|line| line.rsplit_once(' '))
            .filter_map(|(series, value)| Some((series, value.parse().ok()?)))
            .collect()
    }

    /// The sum of the matching counters.
    pub fn count(&self, name: &str, labels: &[(&str, &str)]) -> u64 {
        self.series(name, labels)
            .iter()
            .map(|&(_, value)| whole(value))
            .sum()
    }

    /// How often each outcome of any stage was counted, without those that never were.
    pub fn outcomes(&self, labels: &[(&str, &str)]) -> BTreeMap<String, u64> {
        let mut counts = BTreeMap::new();
        for name in ["connection_outcomes_total", "request_outcomes_total"] {
            for (series, value) in self.series(name, labels) {
                if value > 0.0 {
                    let outcome = label(series, "outcome").unwrap_or_default();
                    *counts.entry(outcome.to_owned()).or_default() += whole(value);
                }
            }
        }
        counts
    }
}

fn label<'a>(series: &'a str, key: &str) -> Option<&'a str> {
    let mut pairs = series.split_once('{')?.1.split(',');
    let quoted = pairs.find_map(|pair| pair.strip_prefix(key)?.strip_prefix("=\""))?;
    quoted.split('"').next()
}

#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "counters are whole"
)]
fn whole(value: f64) -> u64 {
    value as u64
}
