//! An event on one line.

use crate::model::{CallerKind, Event};

/// All but its time, node, side and outcome. Not escaped.
pub fn story(event: &Event) -> String {
    let mut parts = vec![event.backend.clone()];
    if let Some(endpoint) = &event.endpoint {
        parts.push(match &endpoint.pod {
            Some(pod) => format!("-> {pod} ({})", endpoint.address),
            None => format!("-> {}", endpoint.address),
        });
    }
    parts.push(format!("{:.1}ms", event.duration_ms));
    parts.extend(
        event
            .drop_reason
            .iter()
            .map(|reason| format!("reason={reason}")),
    );
    parts.extend(
        event
            .detail
            .error
            .iter()
            .map(|error| format!("error={error}")),
    );
    parts.extend(
        event
            .detail
            .tunnel
            .iter()
            .map(|kind| format!("tunnel={kind}")),
    );
    parts.extend(event.detail.alert.map(|code| format!("alert={code}")));
    parts.extend((event.retransmits > 0).then(|| format!("retransmits={}", event.retransmits)));
    if let Some(first) = event.webhooks.first() {
        let more = if event.webhooks.len() > 1 {
            format!("+{}", event.webhooks.len() - 1)
        } else {
            String::new()
        };
        parts.push(format!(
            "webhook={}/{}{more}",
            first.configuration, first.name
        ));
    }
    if event.caller.kind != CallerKind::ApiServer {
        let who = event
            .caller
            .process
            .clone()
            .or(event.caller.address.map(|address| address.ip().to_string()));
        parts.push(format!(
            "caller={}({})",
            event.caller.kind,
            who.unwrap_or_default()
        ));
    }
    parts.push(format!("conn={}", event.connection));
    parts.join(" ")
}
