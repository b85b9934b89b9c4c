//! Medians, spreads and tables.

use std::fmt::{self, Display};

/// One measurement from each round.
#[derive(Clone, Default)]
pub struct Rounds(pub Vec<f64>);

impl Rounds {
    pub fn median(&self) -> f64 {
        self.sorted()[self.0.len() / 2]
    }

    fn sorted(&self) -> Vec<f64> {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted
    }

    /// Round by round, so that what disturbs both cancels out.
    pub fn against(&self, other: &Self, compare: fn(f64, f64) -> f64) -> Self {
        Self(
            self.0
                .iter()
                .zip(&other.0)
                .map(|(a, b)| compare(*a, *b))
                .collect(),
        )
    }

    pub fn over(&self, other: &Self) -> Self {
        self.against(other, |a, b| a / b)
    }
}

impl Display for Rounds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sorted, digits) = (self.sorted(), f.precision().unwrap_or(0));
        let (median, least, most) = (self.median(), sorted[0], sorted[sorted.len() - 1]);
        write!(f, "{median:.digits$} ({least:.digits$} to {most:.digits$})")
    }
}

pub fn table(title: &str, headings: &[&str]) {
    println!(
        "\n### {title}\n\n| {} |\n|{}",
        headings.join(" | "),
        "---|".repeat(headings.len())
    );
}
