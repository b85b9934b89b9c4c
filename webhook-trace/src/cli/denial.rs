//! Says where a denial came from.

use crate::{
    diagnose::words::{command, list, place},
    evidence::{Collector, Remote, Sources, names},
};

/// Lines about the configurations that hold `webhook`, and their pods.
pub(super) fn origin(webhook: &str, collector: &Collector<Remote>) -> Vec<String> {
    let (mut lines, flags) = (Vec::new(), collector.sources.kubectl_flags());
    let kubectl = |words: &[&str]| {
        let words = ["kubectl"].iter().chain(words).copied();
        format!(
            "  {}",
            command(words.chain(flags.iter().map(String::as_str)))
        )
    };
    let mut backends = collector.objects().backends;
    backends.retain(|facts| facts.backend.webhooks.iter().any(|it| it.name == webhook));
    for facts in backends {
        let backend = &facts.backend;
        let own = backend.webhooks.iter().filter(|it| it.name == webhook);
        let own = own.map(|it| format!("{} webhook configuration {}", it.kind, it.configuration));
        lines.push(format!(
            "It is in the {}, and served by {}.",
            list(own),
            backend.name
        ));
        let Some((namespace, _)) = names::service(backend) else {
            continue;
        };
        let ready = || backend.endpoints.iter().filter(|at| at.ready);
        if ready().any(|at| at.pod.is_some()) {
            lines.push(format!(
                "The log of {} may say more:",
                list(ready().map(place))
            ));
        }
        for pod in ready().flat_map(|at| &at.pod).take(3) {
            let pod = format!("pod/{pod}");
            lines.push(kubectl(&[
                "-n",
                namespace,
                "logs",
                &pod,
                "--all-containers",
                "--tail=50",
            ]));
        }
    }
    if lines.is_empty() {
        lines.push(
            "To find its configuration, and the Service whose pods' log may say more:".to_owned(),
        );
        lines.push(kubectl(&[
            "get",
            "mutatingwebhookconfigurations,validatingwebhookconfigurations",
            "-o=custom-columns=NAME:.metadata.name,WEBHOOKS:.webhooks[*].name,SERVICE:.webhooks[0].clientConfig.service",
        ]));
    }
    lines
}
