//! Numbers in at most five columns.

use super::snapshot::{Failures, Traffic};

pub const HEADINGS: [&str; 8] = [
    "CONN/S", "REQ/S", "REFUSED", "DROPPED", "TLS", "REQUEST", "P50", "P99",
];
/// Where the counts of failures are among them.
pub const FAILURES: std::ops::Range<usize> = 2..6;
pub const UNKNOWN: &str = "-";

pub fn of(traffic: &Traffic) -> [String; 8] {
    let failures = |column| traffic.failures.map(|failures| count(failures, column));
    [
        traffic.attempts.map(rate),
        traffic.requests.map(rate),
        failures(0),
        failures(1),
        failures(2),
        failures(3),
        traffic.quantile(0.5).map(seconds),
        traffic.quantile(0.99).map(seconds),
    ]
    .map(|figure| figure.unwrap_or_else(|| UNKNOWN.to_owned()))
}

fn rate(rate: f64) -> String {
    match rate {
        ..=0.0 => "0".to_owned(),
        ..9.95 => format!("{rate:.1}"),
        ..9_999.5 => format!("{rate:.0}"),
        _ => format!("{:.0}k", rate / 1e3),
    }
}

fn count(failures: Failures, column: usize) -> String {
    let more = if failures.at_least { "+" } else { "" };
    match failures.counts[column] {
        0 => "0".to_owned(),
        count @ ..10_000 => format!("{count}{more}"),
        count @ ..1_000_000 => format!("{}k{more}", count / 1_000),
        count => format!("{}M{more}", count / 1_000_000),
    }
}

fn seconds(seconds: f64) -> String {
    match seconds {
        ..=0.001 => "<1ms".to_owned(),
        ..0.9995 => format!("{:.0}ms", seconds * 1e3),
        _ => format!("{seconds:.1}s"),
    }
}

/// Bars for answers, and a cross wherever a call failed.
pub fn sparkline(traffic: &Traffic) -> impl Iterator<Item = char> {
    const BARS: [char; 7] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇'];
    let most = traffic.pulses.iter().map(|pulse| pulse.answered).max();
    traffic
        .pulses
        .iter()
        .map(move |pulse| match pulse.answered {
            _ if pulse.failed > 0 => '×',
            0 => '·',
            answered => {
                let height = (answered * 7).div_ceil(most.unwrap_or(answered));
                BARS[usize::try_from(height).unwrap_or(7) - 1]
            }
        })
}

/// For a row that has little room.
pub const FEW_HEADINGS: [&str; 3] = ["REQ/S", "FAIL", "P99"];

pub fn few(traffic: &Traffic) -> [String; 3] {
    let [_, requests, .., slowest] = of(traffic);
    let failed = traffic.failures.map(|it| {
        let counts = [it.total(); 4];
        count(Failures { counts, ..it }, 0)
    });
    [
        requests,
        failed.unwrap_or_else(|| UNKNOWN.to_owned()),
        slowest,
    ]
}
