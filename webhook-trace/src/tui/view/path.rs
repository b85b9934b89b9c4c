//! The way from the caller to the pod, with where it breaks and what no agent sees.

use ratatui::text::{Line, Span};

use super::paint::{BAD, BOLD, DOUBTFUL, FAINT, GOOD, PLAIN, cell, cut};
use crate::{
    diagnose::words::list,
    model::{Basis, Cause, Hop, Status},
    tui::snapshot::Backend,
};

pub fn lines(backend: &Backend, width: usize) -> Vec<Line<'static>> {
    let diagnosis = &backend.diagnosis;
    let broken = diagnosis
        .findings
        .iter()
        .find_map(|finding| Some((finding.hop?, finding)));
    let endpoints = || diagnosis.endpoints.iter();
    let is_affected = |cause: &Option<Cause>| {
        broken.is_some_and(|(_, finding)| cause.as_ref() == Some(&finding.cause))
    };
    let any_affected = endpoints().any(|endpoint| is_affected(&endpoint.cause));
    let endpoints = || endpoints().filter(|endpoint| !any_affected || is_affected(&endpoint.cause));
    let nodes = || endpoints().filter_map(|endpoint| endpoint.node.as_ref());
    let pods = endpoints().map(|endpoint| {
        endpoint
            .pod
            .clone()
            .unwrap_or_else(|| endpoint.address.to_string())
    });

    let sees_caller = !backend.caller_nodes.is_empty();
    let sees_webhook = !backend.webhook_nodes.is_empty()
        && nodes().all(|node| backend.webhook_nodes.contains(node));
    let hops = [
        (Hop::Caller, "caller", "API server".to_owned(), sees_caller),
        (
            Hop::CallerNode,
            "node",
            list(&backend.caller_nodes),
            sees_caller,
        ),
        (Hop::Network, "network", String::new(), false),
        (Hop::WebhookNode, "node", list(nodes()), sees_webhook),
        (Hop::Pod, "pod", list(pods), sees_webhook),
    ];
    let step = (width.saturating_sub(2) / 5).clamp(14, 22);
    let mut lines = [(); 3].map(|()| Line::from("  "));
    for (hop, role, name, is_seen) in hops {
        let here = broken
            .filter(|(at, _)| *at == hop)
            .map(|(_, finding)| finding);
        let (state, style) = match (here, &diagnosis.status) {
            (Some(_), Status::Recovered) => ("× broke here", DOUBTFUL),
            (Some(_), Status::AtRisk) => ("× would break", DOUBTFUL),
            (Some(finding), _) if finding.basis == Basis::Inferred => ("× likely here", BAD),
            (Some(_), _) => ("× breaks here", BAD),
            (None, _) if is_seen => ("seen", GOOD),
            (None, _) => ("? unseen", FAINT),
        };
        lines[0].push_span(Span::styled(
            format!("[{role}]"),
            if here.is_some() { style } else { BOLD },
        ));
        if hop == Hop::Pod {
            lines[1].push_span(cut(&name, width.saturating_sub(lines[1].width())));
        } else {
            let is_cut = diagnosis.status.is_failing() && broken.is_some_and(|(at, _)| at <= hop);
            let arrow = if is_cut { "╌" } else { "─" }.repeat(step.saturating_sub(role.len() + 5));
            lines[0].push_span(Span::styled(format!(" {arrow}▶ "), FAINT));
            lines[1].push_span(cell(&cut(&name, step - 1), step, PLAIN));
        }
        lines[2].push_span(cell(state, step, style));
    }
    let last_seen = broken.and_then(|(_, finding)| finding.last_seen.as_ref());
    let mark = last_seen.map(|it| {
        let text = format!(
            "{:1$}▲ last seen {2}",
            "",
            2 + step * it.hop as usize,
            it.how
        );
        Line::styled(cut(&text, width), DOUBTFUL)
    });
    lines.into_iter().chain(mark).collect()
}
