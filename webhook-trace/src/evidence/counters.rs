//! Reads the admission metrics of one API server replica.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::api::{Api, Unread};
use crate::model::{CallCounts, Latency, Reading, Stage, WebhookKind};

const PREFIXES: [&str; 2] = [
    "apiserver_admission_webhook_",
    "apiserver_conversion_webhook_",
];

pub async fn scrape(api: &Api) -> Result<(Timestamp, Reading), Unread> {
    let mut scrape = Scrape::default();
    api.metrics(|line| scrape.take(line)).await?;
    let unnamed = || Unread::Failed("they lack process_start_time_seconds".to_owned());
    scrape.finish().ok_or_else(unnamed)
}

#[derive(Default)]
struct Series {
    calls: u64,
    /// By the bound as it is written.
    buckets: BTreeMap<String, u64>,
    /// The same, and their sum, of the calls that admitted the request.
    admitted: BTreeMap<String, u64>,
    admitted_seconds: f64,
    codes: BTreeMap<u16, u64>,
    denials: BTreeMap<u16, u64>,
    failed_closed: u64,
    failed_open: u64,
}

#[derive(Default)]
struct Scrape {
    /// When the first line came. On a slow link the last comes long after the counts were taken.
    time: Option<Timestamp>,
    /// When the process started, which is all that names a replica.
    started: Option<Timestamp>,
    webhooks: BTreeMap<String, Series>,
}

impl Scrape {
    fn take(&mut self, line: &str) {
        self.time.get_or_insert_with(Timestamp::now);
        if let Some(value) = line.strip_prefix("process_start_time_seconds ") {
            let seconds = value.trim().parse().ok();
            let age = seconds.and_then(|it| jiff::SignedDuration::try_from_secs_f64(it).ok());
            self.started = age.and_then(|age| Timestamp::from_duration(age).ok());
        } else if let Some(sample) = PREFIXES.iter().find_map(|it| line.strip_prefix(it)) {
            add(&mut self.webhooks, sample);
        }
    }

    fn finish(self) -> Option<(Timestamp, Reading)> {
        let webhooks = self.webhooks.into_iter();
        let webhooks = webhooks.map(|(key, series)| (key, series.into())).collect();
        let time = self.time?;
        Some((self.started?, Reading { time, webhooks }))
    }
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
    match (metric, label("rejected"), label("le")) {
        ("admission_duration_seconds_sum", Some("false"), _) => {
            series.admitted_seconds += value.trim().parse::<f64>().ok()?;
        }
        ("admission_duration_seconds_bucket", Some("false"), Some(bound)) => {
            let total = series.admitted.entry(bound.to_owned()).or_default();
            *total = total.saturating_add(count);
        }
        _ => {}
    }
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

impl Series {
    /// A call that failed open is among the admitted, and is taken to be among the slowest.
    fn latency(&self) -> Option<Latency> {
        let count = self.admitted.get("+Inf")?.saturating_sub(self.failed_open);
        let buckets = self.admitted.iter().filter_map(|(bound, within)| {
            let bound = bound.parse().ok().filter(|it: &f64| it.is_finite())?;
            Some((bound, count.min(*within)))
        });
        let mut buckets: Vec<_> = buckets.collect();
        buckets.sort_by(|a, b| a.0.total_cmp(&b.0));
        let is_sum_known = self.failed_open == 0 && self.admitted_seconds.is_finite();
        Latency::sum([Latency {
            stage: Stage::Request,
            buckets,
            count,
            sum_seconds: if is_sum_known {
                self.admitted_seconds
            } else {
                0.0
            },
        }])
    }
}

impl From<Series> for CallCounts {
    fn from(mut series: Series) -> Self {
        let latency = series.latency();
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
            latency,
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

    fn parse(text: &str) -> Option<(Timestamp, Reading)> {
        let mut scrape = Scrape::default();
        text.lines().for_each(|line| scrape.take(line));
        scrape.finish()
    }

    #[test]
    fn tells_denials_and_cancellations_from_failures() {
        let (started, reading) = parse(SCRAPE).unwrap();
        assert_eq!(started.as_millisecond(), 1_798_182_500_250);
        let expected = CallCounts {
            worked: 1_200_004,
            failed_closed: 2,
            failed_open: 0,
            codes: [(503, 3)].into(),
            slower_than: vec![(2.5, 2)],
            latency: None,
        };
        assert_eq!(reading.webhooks["mutating/a.io"], expected);
        assert_eq!(reading.webhooks["validating/a.io"].failed_open, 9);
        let conversions = &reading.webhooks["conversion"];
        assert_eq!((conversions.worked, conversions.failed()), (8, 1));
    }

    #[test]
    fn calls_that_failed_open_are_no_part_of_the_latency() {
        let bucket = |bound, count| {
            format!(
                "apiserver_admission_webhook_admission_duration_seconds_bucket{{name=\"a.io\",rejected=\"false\",type=\"validating\",le=\"{bound}\"}} {count}\n"
            )
        };
        let text = bucket("0.1", 2) + &bucket("25", 11) + &bucket("+Inf", 11) + SCRAPE;
        let latency = &parse(&text).unwrap().1.webhooks["validating/a.io"].latency;
        assert_eq!(latency.as_ref().unwrap().worst(), Some(0.1));
    }

    #[test]
    fn refuses_a_scrape_that_names_no_process() {
        assert_eq!(parse("<html>sign in</html>"), None);
    }
}
