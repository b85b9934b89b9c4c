//! Which rows the main view has, and in what order.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::snapshot::{Backend, Snapshot, Traffic};
use crate::model::{Cause, EndpointDiagnosis, Finding, Status, Webhook};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Order {
    #[default]
    Worst,
    Name,
    Failures,
    Requests,
    Slowest,
}

impl Order {
    pub fn next(self) -> Self {
        match self {
            Self::Worst => Self::Name,
            Self::Name => Self::Failures,
            Self::Failures => Self::Requests,
            Self::Requests => Self::Slowest,
            Self::Slowest => Self::Worst,
        }
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::Worst => "worst first",
            Self::Name => "by name",
            Self::Failures => "by failures",
            Self::Requests => "by requests",
            Self::Slowest => "by p99",
        }
    }
}

/// What the user has chosen to see.
#[derive(Default)]
pub struct Choice {
    pub by_configuration: bool,
    pub failures_only: bool,
    pub filter: String,
    pub order: Order,
    /// By the name of a row.
    pub expanded: HashSet<String>,
}

impl Choice {
    pub fn matches(&self, texts: impl IntoIterator<Item = impl AsRef<str>>) -> bool {
        let filter = self.filter.to_lowercase();
        filter.is_empty()
            || texts
                .into_iter()
                .any(|text| text.as_ref().to_lowercase().contains(&filter))
    }
}

pub struct Row<'a> {
    /// The name of the row that this one is listed under.
    pub parent: Option<String>,
    pub name: String,
    pub status: &'a Status,
    /// A backend's configurations, a configuration's backends, or an endpoint's place.
    pub related: String,
    pub policy: String,
    pub traffic: Traffic,
    pub cause: Option<&'a Cause>,
    pub finding: Option<&'a Finding>,
    /// The one whose diagnosis tells most about this row.
    pub backend: &'a Backend,
    /// How many rows it expands to.
    pub children: usize,
}

/// Names a row from one snapshot to the next.
pub type RowKey = (Option<String>, String);

fn joined<'a>(texts: impl Iterator<Item = &'a String>) -> String {
    Vec::from_iter(texts.map(String::as_str).collect::<BTreeSet<_>>()).join(",")
}

fn policy<'a>(webhooks: impl Iterator<Item = &'a Webhook>) -> String {
    joined(webhooks.map(|webhook| &webhook.failure_policy))
}

impl<'a> Row<'a> {
    pub fn key(&self) -> RowKey {
        (self.parent.clone(), self.name.clone())
    }

    pub fn of_backend(backend: &'a Backend) -> Self {
        let diagnosis = &backend.diagnosis;
        let finding = diagnosis.findings.first();
        Self {
            parent: None,
            name: diagnosis.backend.clone(),
            status: &diagnosis.status,
            related: joined(
                diagnosis
                    .webhooks
                    .iter()
                    .map(|webhook| &webhook.configuration),
            ),
            policy: policy(diagnosis.webhooks.iter()),
            traffic: backend.traffic.clone(),
            cause: finding.map(|finding| &finding.cause),
            finding,
            backend,
            children: diagnosis.endpoints.len(),
        }
    }

    /// `backends` has the worst first.
    fn of_configuration(name: &str, backends: &[&'a Backend]) -> Self {
        let webhooks = backends
            .iter()
            .flat_map(|backend| &backend.diagnosis.webhooks);
        let mut row = Self {
            name: name.to_owned(),
            related: joined(backends.iter().map(|backend| &backend.diagnosis.backend)),
            policy: policy(webhooks.filter(|webhook| webhook.configuration == name)),
            children: backends.len(),
            ..Self::of_backend(backends[0])
        };
        backends[1..]
            .iter()
            .for_each(|backend| row.traffic.add(&backend.traffic));
        row
    }

    fn of_endpoint(
        backend: &'a Backend,
        endpoint: &'a EndpointDiagnosis,
        traffic: &Traffic,
    ) -> Self {
        let place = [
            endpoint.pod.as_ref().map(|_| endpoint.address.to_string()),
            endpoint.node.as_ref().map(|node| format!("on {node}")),
            (!endpoint.ready).then(|| "(gone or not ready)".to_owned()),
        ];
        Self {
            parent: Some(backend.diagnosis.backend.clone()),
            name: endpoint
                .pod
                .clone()
                .unwrap_or_else(|| endpoint.address.to_string()),
            status: &endpoint.status,
            related: place.into_iter().flatten().collect::<Vec<_>>().join(" "),
            policy: String::new(),
            traffic: traffic.clone(),
            cause: endpoint.cause.as_ref(),
            finding: None,
            backend,
            children: 0,
        }
    }
}

pub fn is_chosen(backend: &Backend, choice: &Choice) -> bool {
    let diagnosis = &backend.diagnosis;
    let webhooks = diagnosis
        .webhooks
        .iter()
        .flat_map(|webhook| [&webhook.configuration, &webhook.name]);
    let places = diagnosis
        .endpoints
        .iter()
        .flat_map(|endpoint| endpoint.pod.iter().chain(&endpoint.node));
    let names = webhooks
        .chain(places)
        .chain([&diagnosis.backend])
        .map(String::as_str);
    let causes = diagnosis
        .findings
        .iter()
        .map(|finding| finding.cause.as_str());
    let has_failed = diagnosis.status <= Status::Recovered
        || backend
            .traffic
            .failures
            .is_some_and(|failures| failures.total() > 0);
    (has_failed || !choice.failures_only)
        && choice.matches(names.chain(causes).chain([diagnosis.status.as_str()]))
}

pub fn list<'a>(snapshot: &'a Snapshot, choice: &Choice) -> Vec<Row<'a>> {
    let chosen = || {
        snapshot
            .backends
            .iter()
            .filter(|backend| is_chosen(backend, choice))
    };
    let mut configurations = BTreeMap::<&str, Vec<&Backend>>::new();
    let mut rows: Vec<_> = if choice.by_configuration {
        for backend in chosen() {
            let diagnosis = &backend.diagnosis;
            let names = diagnosis
                .webhooks
                .iter()
                .map(|webhook| &webhook.configuration);
            let names = names.chain(diagnosis.webhooks.is_empty().then_some(&diagnosis.backend));
            for name in names.collect::<BTreeSet<_>>() {
                configurations.entry(name).or_default().push(backend);
            }
        }
        configurations
            .iter()
            .map(|(name, backends)| Row::of_configuration(name, backends))
            .collect()
    } else {
        chosen().map(Row::of_backend).collect()
    };
    sort(&mut rows, choice.order);

    let with_children = |row: Row<'a>| {
        let (backend, mut children) = (row.backend, Vec::new());
        match configurations.get(row.name.as_str()) {
            _ if !choice.expanded.contains(&row.name) => {}
            Some(backends) => children.extend(backends.iter().map(|backend| Row {
                parent: Some(row.name.clone()),
                children: 0,
                ..Row::of_backend(backend)
            })),
            None => {
                let endpoints = backend.diagnosis.endpoints.iter().zip(&backend.endpoints);
                children.extend(
                    endpoints
                        .map(|(endpoint, traffic)| Row::of_endpoint(backend, endpoint, traffic)),
                );
            }
        }
        sort(&mut children, choice.order);
        [row].into_iter().chain(children)
    };
    rows.into_iter().flat_map(with_children).collect()
}

fn sort(rows: &mut [Row], order: Order) {
    let failures = |row: &Row| row.traffic.failures.map(|failures| failures.total());
    let most = |a: Option<f64>, b: Option<f64>| b.unwrap_or(-1.0).total_cmp(&a.unwrap_or(-1.0));
    rows.sort_by(|a, b| {
        let first = match order {
            Order::Worst => a.status.cmp(b.status),
            Order::Name => std::cmp::Ordering::Equal,
            Order::Failures => failures(b).cmp(&failures(a)),
            Order::Requests => most(a.traffic.requests, b.traffic.requests),
            Order::Slowest => most(a.traffic.quantile(0.99), b.traffic.quantile(0.99)),
        };
        first.then_with(|| a.name.cmp(&b.name))
    });
}
