//! Which backend a pasted error is about.

use crate::model::{Backend, Destination, PastedError, Subject, Webhook, WebhookKind};

/// The indices of the backends that `error` is about. Several configurations may use one
/// webhook name, and then the URL tells them apart.
pub fn about<'a>(error: &PastedError, backends: impl Iterator<Item = &'a Backend>) -> Vec<usize> {
    let is_of = |webhook: &Webhook, kind, group: &str| {
        webhook.kind == kind && webhook.name.split_once('.').is_some_and(|it| it.1 == group)
    };
    let is_subject = |webhook: &Webhook| match &error.subject {
        Subject::Admission { webhook: name } => webhook.name == *name,
        Subject::Conversion { group, .. } => is_of(webhook, WebhookKind::Conversion, group),
        Subject::ApiService { group: Some(group) } => {
            is_of(webhook, WebhookKind::ApiService, group)
        }
        Subject::ApiService { group: None } | Subject::Unnamed => false,
    };
    let destination = destination(error);
    let is_called = |backend: &Backend| match (&error.subject, &error.host) {
        // These errors leave the port out.
        (Subject::ApiService { .. }, Some((host, _))) => {
            backend.destination.server_name().as_ref() == Some(host)
                && backend
                    .webhooks
                    .iter()
                    .any(|it| it.kind == WebhookKind::ApiService)
        }
        (_, Some(_)) => Some(&backend.destination) == destination.as_ref(),
        (_, None) => {
            let pods = backend.endpoints.iter().map(|at| &at.address);
            let mut addresses = pods.chain(&backend.service_addresses);
            names_none(error) && addresses.any(|it| Some(*it) == error.address)
        }
    };
    let score = |backend: &Backend| {
        2 * u8::from(backend.webhooks.iter().any(is_subject)) + u8::from(is_called(backend))
    };
    let scores: Vec<_> = backends.map(score).collect();
    let best = scores.iter().copied().max().filter(|&best| best > 0);
    (0..scores.len())
        .filter(|&index| Some(scores[index]) == best)
        .collect()
}

pub fn names(error: &PastedError, name: &str) -> bool {
    matches!(&error.subject, Subject::Admission { webhook } if webhook == name)
}

/// Whether it has neither a name nor a URL.
pub fn names_none(error: &PastedError) -> bool {
    error.host.is_none()
        && matches!(
            error.subject,
            Subject::Unnamed | Subject::ApiService { group: None }
        )
}

fn destination(error: &PastedError) -> Option<Destination> {
    let (host, port) = error.host.clone()?;
    Some(match host.split('.').collect::<Vec<_>>()[..] {
        [name, namespace, "svc"] => Destination::Service {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            port,
        },
        _ => Destination::Url { host, port },
    })
}

/// As much of a backend as the error alone tells.
pub fn backend_of(error: &PastedError) -> Backend {
    Backend::bare(destination(error).unwrap_or_else(|| Destination::Target {
        name: match &error.subject {
            Subject::Admission { webhook } => webhook.clone(),
            Subject::Conversion { group, kind } => format!("{kind}.{group}"),
            Subject::ApiService { group: Some(group) } => group.clone(),
            Subject::ApiService { group: None } | Subject::Unnamed => "unnamed".to_owned(),
        },
    }))
}
