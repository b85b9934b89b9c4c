//! Reads the admission metrics of every API server replica that can be reached.

use std::collections::BTreeMap;

use futures::future::join_all;
use jiff::Timestamp;

use super::api::{Api, Unread};
use crate::model::{CallCounts, Reading, Replica, WebhookKind};

/// A scrape reaches whichever replica the load balancer picks, so each look makes several.
const SCRAPES_AT_ONCE: usize = 3;
const MOST_ROUNDS: usize = 3;
const PREFIXES: [&str; 2] = [
    "apiserver_admission_webhook_",
    "apiserver_conversion_webhook_",
];

/// Adds a reading to each replica that is reached. `expected` is how many there are known to be.
pub async fn look(api: &Api, replicas: &mut Vec<Replica>, expected: usize) -> Result<(), Unread> {
    let expected = expected.max(replicas.len()).max(1);
    let api = api.with_one_deadline();
    let mut reached = BTreeMap::new();
    let mut failure = None;
    for _ in 0..MOST_ROUNDS {
        for scrape in join_all((0..SCRAPES_AT_ONCE).map(|_| scrape(&api))).await {
            match scrape {
                Ok((started, reading)) => drop(reached.insert(started, reading)),
                Err(error) => failure = Some(error),
            }
        }
        if reached.len() >= expected || failure.is_some() {
            break;
        }
    }
    if let Some(failure) = failure.filter(|_| reached.is_empty()) {
        return Err(failure);
    }
    for (started, latest) in reached {
        add_reading(replicas, started, latest);
    }
    Ok(())
}

/// Reads whichever replica answers. Returns when it started, and its counts.
pub async fn scrape(api: &Api) -> Result<(Timestamp, Reading), Unread> {
    let unnamed = || Unread::Failed("they lack process_start_time_seconds".to_owned());
    parse(&api.metrics().await?, Timestamp::now()).ok_or_else(unnamed)
}

pub fn add_reading(replicas: &mut Vec<Replica>, started: Timestamp, latest: Reading) {
    match replicas.iter_mut().find(|known| known.started == started) {
        Some(replica) => replica.earlier = Some(std::mem::replace(&mut replica.latest, latest)),
        None => replicas.push(Replica {
            started,
            latest,
            earlier: None,
        }),
    }
}

pub fn blind_spot(why: &Unread) -> String {
    format!("The API server's counters at /metrics: {why}")
}

#[derive(Default)]
struct Series {
    calls: u64,
    /// By the bound as it is written.
    buckets: BTreeMap<String, u64>,
    codes: BTreeMap<u16, u64>,
    denials: BTreeMap<u16, u64>,
    failed_closed: u64,
    failed_open: u64,
}

/// Returns when the process started, which is all that names a replica, and its counts.
fn parse(text: &str, time: Timestamp) -> Option<(Timestamp, Reading)> {
    let mut started = None;
    let mut webhooks = BTreeMap::<String, Series>::new();
    for line in text.lines() {
        if let Some(value) = line.strip_prefix("process_start_time_seconds ") {
            let since_epoch = jiff::SignedDuration::try_from_secs_f64(value.trim().parse().ok()?);
            started = Timestamp::from_duration(since_epoch.ok()?).ok();
        } else if let Some(sample) = PREFIXES.iter().find_map(|it| line.strip_prefix(it)) {
            add(&mut webhooks, sample);
        }
    }
    let webhooks = webhooks
        .into_iter()
        .map(|(key, series)| (key, series.into()))
        .collect();
    Some((started?, Reading { time, webhooks }))
}

fn add(webhooks: &mut BTreeMap<String, Series>, sample: &str) -> Option<()> {
    let (metric, rest) = sample.split_once('{')?;
    let (labels, value) = rest.rsplit_once("} ")?;
    // A webhook's name is a DNS name, so no value holds a comma or a quote.
    let label = |name: &str| {
        let mut pairs = labels.split(',').filter_map(|pair| pair.split_once('='));
        pairs
            .find(|(key, _)| *key == name)
            .map(|(_, value)| value.trim_matches('"'))
    };
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "counts are whole, and written as floats from a million up"
    )]
    let count = value.trim().parse::<f64>().ok()? as u64;
    if let ("request_total", Some(result)) = (metric, label("result")) {
        let key = Reading::key(&WebhookKind::Conversion, "");
        let series = webhooks.entry(key).or_default();
        series.calls = series.calls.saturating_add(count);
        if result != "success" {
            series.failed_closed = series.failed_closed.saturating_add(count);
        }
        return Some(());
    }
    let kind = match label("type")? {
        "admit" => WebhookKind::Mutating,
        _ => WebhookKind::Validating,
    };
    let series = webhooks
        .entry(Reading::key(&kind, label("name")?))
        .or_default();
    let total = match (metric, label("error_type")) {
        ("admission_duration_seconds_count", _) => &mut series.calls,
        ("admission_duration_seconds_bucket", _) => {
            series.buckets.entry(label("le")?.to_owned()).or_default()
        }
        ("request_total", _) => series
            .codes
            .entry(label("code")?.parse().ok()?)
            .or_default(),
        ("rejection_count", Some("no_error")) => series
            .denials
            .entry(label("rejection_code")?.parse().ok()?)
            .or_default(),
        ("rejection_count", Some("calling_webhook_error")) => &mut series.failed_closed,
        ("fail_open_count", _) => &mut series.failed_open,
        _ => return None,
    };
    *total = total.saturating_add(count);
    Some(())
}

impl From<Series> for CallCounts {
    fn from(mut series: Series) -> Self {
        let worked = if series.codes.is_empty() {
            // Before Kubernetes 1.23 there are no codes.
            series.calls.saturating_sub(series.failed_closed)
        } else {
            series.codes.remove(&200).unwrap_or(0) + series.denials.values().sum::<u64>()
        };
        series.codes.retain(|code, count| {
            *count = count.saturating_sub(series.denials.get(code).copied().unwrap_or(0));
            *count > 0
        });
        let slower = |(bound, count): (String, u64)| {
            let bound = bound
                .parse()
                .ok()
                .filter(|bound: &f64| bound.is_finite() && *bound >= 1.0);
            Some((bound?, series.calls.saturating_sub(count)))
        };
        let mut slower_than: Vec<_> = series.buckets.into_iter().filter_map(slower).collect();
        slower_than.sort_by(|a, b| a.0.total_cmp(&b.0));
        Self {
            worked,
            failed_closed: series.failed_closed,
            failed_open: series.failed_open,
            codes: series.codes,
            slower_than,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SCRAPE: &str = r#"# TYPE apiserver_admission_webhook_request_total counter
apiserver_admission_webhook_admission_duration_seconds_bucket{name="a.io",operation="CREATE",rejected="false",type="admit",le="2.5"} 1.2e+06
apiserver_admission_webhook_admission_duration_seconds_bucket{name="a.io",operation="CREATE",rejected="true",type="admit",le="2.5"} 5
apiserver_admission_webhook_admission_duration_seconds_bucket{name="a.io",operation="CREATE",rejected="true",type="admit",le="+Inf"} 7
apiserver_admission_webhook_admission_duration_seconds_count{name="a.io",operation="CREATE",rejected="false",type="admit"} 1.2e+06
apiserver_admission_webhook_admission_duration_seconds_count{name="a.io",operation="CREATE",rejected="true",type="admit"} 7
apiserver_admission_webhook_fail_open_count{name="a.io",type="validating"} 9
apiserver_admission_webhook_rejection_count{error_type="calling_webhook_error",name="a.io",operation="CREATE",rejection_code="503",type="admit"} 2
apiserver_admission_webhook_rejection_count{error_type="no_error",name="a.io",operation="CREATE",rejection_code="500",type="admit"} 4
apiserver_admission_webhook_request_total{code="200",name="a.io",operation="CREATE",rejected="false",type="admit"} 1.2e+06
apiserver_admission_webhook_request_total{code="500",name="a.io",operation="CREATE",rejected="true",type="admit"} 4
apiserver_admission_webhook_request_total{code="503",name="a.io",operation="CREATE",rejected="true",type="admit"} 3
apiserver_conversion_webhook_request_total{failure_type="",result="success"} 8
apiserver_conversion_webhook_request_total{failure_type="conversion_webhook_call_failure",result="failure"} 1
process_start_time_seconds 1.79818250025e+09
"#;

    #[test]
    fn tells_denials_and_cancellations_from_failures() {
        let (started, reading) = parse(SCRAPE, Timestamp::UNIX_EPOCH).unwrap();
        assert_eq!(started.as_millisecond(), 1_798_182_500_250);
        let expected = CallCounts {
            worked: 1_200_004,
            failed_closed: 2,
            failed_open: 0,
            codes: [(503, 3)].into(),
            slower_than: vec![(2.5, 2)],
        };
        assert_eq!(reading.webhooks["mutating/a.io"], expected);
        assert_eq!(reading.webhooks["validating/a.io"].failed_open, 9);
        let conversions = &reading.webhooks["conversion"];
        assert_eq!((conversions.worked, conversions.failed()), (8, 1));
    }

    #[test]
    fn refuses_a_scrape_that_names_no_process() {
        assert_eq!(parse("<html>sign in</html>", Timestamp::UNIX_EPOCH), None);
    }
}
