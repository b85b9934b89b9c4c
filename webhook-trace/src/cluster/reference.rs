//! The four kinds of object that make the API server call out, reduced to one.

use k8s_openapi::{
    api::admissionregistration::v1::{
        MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use kube::ResourceExt;

use crate::model::{DEFAULT_TIMEOUT_SECONDS, Destination, Webhook, WebhookKind};

/// Conversion webhooks get this from the API server. APIServices have no limit of their own.
const LONGEST_TIMEOUT_SECONDS: u32 = 30;

/// One webhook, and where it is served.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    pub destination: Destination,
    pub webhook: Webhook,
    pub timeout_seconds: u32,
}

pub trait References {
    /// Leaves out a webhook whose address makes no sense: nothing can be dialled for it.
    fn references(&self) -> Vec<Reference>;
}

/// The API has two copies of `WebhookClientConfig`, alike in all but their module.
macro_rules! destination {
    ($config:expr) => {
        match (&$config.service, &$config.url) {
            (Some(to), _) => service(&to.namespace, &to.name, to.port),
            (None, url) => url.as_deref().and_then(parse_url),
        }
    };
}

macro_rules! admission {
    ($configuration:ty, $kind:expr) => {
        impl References for $configuration {
            fn references(&self) -> Vec<Reference> {
                let webhooks = self.webhooks.iter().flatten();
                let references = webhooks.filter_map(|webhook| {
                    let timeout = webhook
                        .timeout_seconds
                        .and_then(|seconds| seconds.try_into().ok());
                    Some(Reference {
                        destination: destination!(webhook.client_config)?,
                        webhook: Webhook {
                            kind: $kind,
                            configuration: self.name_any(),
                            name: webhook.name.clone(),
                            failure_policy: webhook
                                .failure_policy
                                .as_deref()
                                .unwrap_or("Fail")
                                .to_owned(),
                        },
                        timeout_seconds: timeout.unwrap_or(DEFAULT_TIMEOUT_SECONDS),
                    })
                });
                references.collect()
            }
        }
    };
}

admission!(MutatingWebhookConfiguration, WebhookKind::Mutating);
admission!(ValidatingWebhookConfiguration, WebhookKind::Validating);

impl References for CustomResourceDefinition {
    fn references(&self) -> Vec<Reference> {
        let conversion = self
            .spec
            .conversion
            .as_ref()
            .filter(|conversion| conversion.strategy == "Webhook");
        let config =
            conversion.and_then(|conversion| conversion.webhook.as_ref()?.client_config.as_ref());
        sole(
            WebhookKind::Conversion,
            self.name_any(),
            config.and_then(|config| destination!(config)),
        )
    }
}

impl References for APIService {
    fn references(&self) -> Vec<Reference> {
        let to = self.spec.as_ref().and_then(|spec| spec.service.as_ref());
        let destination =
            to.and_then(|to| service(to.namespace.as_deref()?, to.name.as_deref()?, to.port));
        sole(WebhookKind::ApiService, self.name_any(), destination)
    }
}

fn sole(kind: WebhookKind, name: String, destination: Option<Destination>) -> Vec<Reference> {
    let reference = destination.map(|destination| Reference {
        destination,
        webhook: Webhook {
            kind,
            configuration: name.clone(),
            name,
            failure_policy: "Fail".to_owned(),
        },
        timeout_seconds: LONGEST_TIMEOUT_SECONDS,
    });
    reference.into_iter().collect()
}

pub fn service(namespace: &str, name: &str, port: Option<i32>) -> Option<Destination> {
    Some(Destination::Service {
        namespace: namespace.to_owned(),
        name: name.to_owned(),
        port: port.unwrap_or(443).try_into().ok()?,
    })
}

/// Only the authority is parsed: Go accepts paths that stricter parsers do not.
pub fn parse_url(url: &str) -> Option<Destination> {
    let (_, rest) = url.split_once("://")?;
    let authority: http::uri::Authority = rest.split(['/', '?', '#']).next()?.parse().ok()?;
    let port = match authority
        .as_str()
        .rsplit('@')
        .next()?
        .strip_prefix(authority.host())?
    {
        "" | ":" => 443,
        _ => authority.port_u16()?,
    };
    let host = authority.host().trim_matches(['[', ']']).to_owned();
    (!host.is_empty() && port != 0).then_some(Destination::Url { host, port })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_a_url_by_host_and_port() {
        for (url, name) in [
            ("https://hooks.example/a b", Some("hooks.example:443")),
            ("https://hooks.example:/", Some("hooks.example:443")),
            ("https://10.0.0.1:8443", Some("10.0.0.1:8443")),
            ("https://[fd00::1]:8443/x", Some("[fd00::1]:8443")),
            ("https://hooks.example:99999/", None),
            ("https:///path", None),
            ("nonsense", None),
        ] {
            assert_eq!(
                parse_url(url).map(|to| to.backend_name()).as_deref(),
                name,
                "{url}"
            );
        }
    }
}
