//! What a page says of a diagnosis, and in which order: the cluster, a line for each backend, and
//! then only what is failing.

use crate::{
    diagnose::words::{count, date, list, seconds, span},
    model::{BackendDiagnosis, Diagnosis, Finding, Outage, Pace, SharedCause, Status},
};

pub struct Layout<'a> {
    pub diagnosis: &'a Diagnosis,
    /// Unset where one backend was asked about, and now.
    pub headline: Option<String>,
    /// Each with its remark.
    pub rows: Vec<(&'a BackendDiagnosis, String)>,
    pub incidents: Vec<Incident<'a>>,
    pub details: Vec<Detail<'a>>,
    /// Nothing is left out for want of room.
    pub is_whole: bool,
}

pub struct Incident<'a> {
    pub shared: &'a SharedCause,
    /// The most urgent of its backends, whose evidence stands for them all.
    pub example: (&'a BackendDiagnosis, &'a Finding),
    pub stuck: Vec<&'a String>,
}

pub struct Detail<'a> {
    pub backend: &'a BackendDiagnosis,
    pub findings: Vec<&'a Finding>,
    /// Those that get a line each.
    pub asides: Vec<&'a Finding>,
}

impl<'a> Layout<'a> {
    /// `is_named` says that a name or an error picked the backends.
    pub fn new(diagnosis: &'a Diagnosis, is_named: bool) -> Self {
        let mut backends: Vec<_> = diagnosis.backends.iter().collect();
        backends.sort_by_key(|it| it.urgency());
        let is_alone = matches!(backends[..], [it] if is_named || it.status != Status::AtRisk);
        let any_failing = backends.iter().any(|it| it.status.is_failing());
        let is_listed = |it: &&&BackendDiagnosis| {
            let is_well = matches!(it.status, Status::Healthy | Status::Idle);
            !is_alone && (is_named || !any_failing || !is_well)
        };
        let rows = backends
            .iter()
            .filter(is_listed)
            .map(|it| (*it, remark(it)));
        let incidents = diagnosis.shared_causes.iter();
        let details = backends
            .iter()
            .map(|it| detail(diagnosis, it, is_named || is_alone));
        let is_needed = |it: &Detail| is_alone || !it.findings.is_empty();
        Self {
            diagnosis,
            headline: (!is_alone || diagnosis.as_of.is_some()).then(|| headline(diagnosis)),
            rows: rows.collect(),
            incidents: incidents.filter_map(|it| incident(it, &backends)).collect(),
            details: details.filter(is_needed).collect(),
            is_whole: is_named || is_alone,
        }
    }
}

fn headline(diagnosis: &Diagnosis) -> String {
    let backends = &diagnosis.backends;
    let alike = backends.chunk_by(|a, b| a.status == b.status);
    let counts: Vec<_> = alike
        .map(|it| format!("{} {}", it.len(), it[0].status))
        .collect();
    let blocking = backends.iter().filter(|it| !it.blocks.is_empty()).count();
    let is_sure = backends.iter().all(|it| it.status != Status::Unknown);
    let verdict = match (blocking, diagnosis.as_of) {
        (1.., Some(_)) => format!(" {blocking} blocked writes."),
        (1, None) => " 1 blocks writes.".to_owned(),
        (2.., None) => format!(" {blocking} block writes."),
        (0, None) if is_sure => " No write is blocked.".to_owned(),
        _ => String::new(),
    };
    let has_brief = backends
        .iter()
        .any(|it| !it.findings.is_empty() && !it.status.is_failing());
    let hint = if has_brief && backends.len() > 1 {
        " `why NAME` tells more."
    } else {
        ""
    };
    let when = diagnosis
        .as_of
        .map(|time| format!("As of {}, ", date(time)));
    let all = count(backends.len(), "backend");
    format!(
        "{}{all}: {}.{verdict}{hint}",
        when.unwrap_or_default(),
        counts.join(", ")
    )
}

fn remark(backend: &BackendDiagnosis) -> String {
    let Some(finding) = backend.findings.first() else {
        return backend.latency.map(pace).unwrap_or_default();
    };
    let more = match finding.outages.last() {
        _ if !backend.blocks.is_empty() => {
            let some = if backend.status == Status::Degraded {
                "some "
            } else {
                ""
            };
            format!("blocks {some}{}", list(&backend.blocks))
        }
        _ if backend.status.is_failing() && fails_open(backend) => "fails open".to_owned(),
        _ if backend.status.is_failing() => return finding.cause.to_string(),
        Some(last) => outage(last),
        None => return aside(finding),
    };
    format!("{}, {more}", finding.cause)
}

fn fails_open(backend: &BackendDiagnosis) -> bool {
    let mut policies = backend.webhooks.iter().map(|it| &it.failure_policy);
    !backend.webhooks.is_empty() && policies.all(|it| it == "Ignore")
}

pub fn aside(finding: &Finding) -> String {
    let first = finding.summary.split_inclusive(". ").next();
    format!(
        "{}: {}",
        finding.cause,
        first.unwrap_or_default().trim_end()
    )
}

pub fn pace(pace: Pace) -> String {
    let [typical, worst] = [pace.typical_ms, pace.worst_ms].map(|it| seconds(it / 1e3));
    format!("typically {typical}, at worst {worst}")
}

pub fn outage(outage: &Outage) -> String {
    let [start, end] = [outage.start, outage.end].map(date);
    let (day, _) = start.split_once(' ').unwrap_or_default();
    format!(
        "{} to {} ({}), {}{}",
        start.trim_end_matches(" UTC"),
        end.trim_start_matches(day).trim_start(),
        span(outage.end.duration_since(outage.start)),
        if outage.at_least { "at least " } else { "" },
        count(outage.failures, "failure")
    )
}

fn incident<'a>(
    shared: &'a SharedCause,
    backends: &[&'a BackendDiagnosis],
) -> Option<Incident<'a>> {
    let members = || {
        backends
            .iter()
            .filter(|it| shared.backends.contains(&it.backend))
    };
    let first = *members().next()?;
    let finding = first.findings.iter().find(|it| it.cause == shared.cause)?;
    let mut stuck: Vec<_> = members().flat_map(|it| &it.stuck).collect();
    let mut seen = std::collections::HashSet::new();
    stuck.retain(|it| seen.insert(*it));
    Some(Incident {
        shared,
        example: (first, finding),
        stuck,
    })
}

fn detail<'a>(diagnosis: &Diagnosis, backend: &'a BackendDiagnosis, is_named: bool) -> Detail<'a> {
    let is_shared = |finding: &Finding| {
        let mut all = diagnosis.shared_causes.iter();
        all.any(|it| it.cause == finding.cause && it.backends.contains(&backend.backend))
    };
    let own = backend.findings.iter().filter(|it| !is_shared(it));
    let is_told = |it: &&Finding| is_named || (it.is_current && backend.status.is_failing());
    let (findings, asides) = own.partition(is_told);
    Detail {
        backend,
        findings,
        asides,
    }
}
