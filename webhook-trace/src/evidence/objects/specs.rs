//! Every webhook of the cluster, from the four kinds of object that define one.

use std::{collections::HashMap, fmt::Debug};

use k8s_openapi::{
    ByteString,
    api::admissionregistration::v1::{
        MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::LabelSelector,
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use kube::{Resource, api::ListParams};
use serde::de::DeserializeOwned;

use crate::{
    cluster::reference::{Reference, References},
    evidence::api::{Api, Unread},
    model::{CaBundle, WebhookSpec},
};

pub trait Defines:
    References + Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug
{
    /// Fills in what this kind of object says of one of its webhooks.
    fn describe(&self, spec: &mut WebhookSpec);
}

fn bundle(pem: Option<&ByteString>) -> CaBundle {
    CaBundle::parse(pem.map_or(&[], |pem| &pem.0))
}

macro_rules! admission {
    ($configuration:ty) => {
        impl Defines for $configuration {
            fn describe(&self, spec: &mut WebhookSpec) {
                let Some(webhook) = self
                    .webhooks
                    .iter()
                    .flatten()
                    .find(|webhook| webhook.name == spec.webhook.name)
                else {
                    return;
                };
                let config = &webhook.client_config;
                // A URL's path may be a secret, as with hosted services, so only a Service's is kept.
                spec.path = config
                    .service
                    .as_ref()
                    .and_then(|service| service.path.clone());
                spec.ca_bundle = bundle(config.ca_bundle.as_ref());
                spec.rules = webhook.rules.clone().unwrap_or_default();
                spec.namespace_selector = webhook.namespace_selector.clone().unwrap_or_default();
                spec.object_selector = webhook.object_selector.clone().unwrap_or_default();
                spec.exact_versions = webhook.match_policy.as_deref() == Some("Exact");
                spec.match_conditions = webhook.match_conditions.clone().unwrap_or_default();
            }
        }
    };
}

admission!(MutatingWebhookConfiguration);
admission!(ValidatingWebhookConfiguration);

impl Defines for APIService {
    fn describe(&self, spec: &mut WebhookSpec) {
        spec.ca_bundle = match &self.spec {
            Some(own) if own.insecure_skip_tls_verify != Some(true) => {
                bundle(own.ca_bundle.as_ref())
            }
            _ => CaBundle::NotChecked,
        };
        spec.availability = super::availability::of(self);
    }
}

impl Defines for CustomResourceDefinition {
    fn describe(&self, spec: &mut WebhookSpec) {
        let conversion = self.spec.conversion.as_ref();
        let config =
            conversion.and_then(|conversion| conversion.webhook.as_ref()?.client_config.as_ref());
        spec.ca_bundle = bundle(config.and_then(|config| config.ca_bundle.as_ref()));
    }
}

pub async fn read<K: Defines>(api: &Api) -> Result<Vec<(Reference, WebhookSpec)>, Unread> {
    let objects = api.list::<K>(None, &ListParams::default()).await?;
    Ok(objects.iter().flat_map(of).collect())
}

pub fn of<K: Defines>(object: &K) -> Vec<(Reference, WebhookSpec)> {
    let specs = object.references().into_iter().map(|reference| {
        let mut spec = WebhookSpec {
            webhook: reference.webhook.clone(),
            created: object.meta().creation_timestamp.as_ref().map(|time| time.0),
            timeout_seconds: reference.timeout_seconds,
            path: None,
            ca_bundle: CaBundle::Empty,
            rules: Vec::new(),
            namespace_selector: LabelSelector::default(),
            object_selector: LabelSelector::default(),
            match_conditions: Vec::new(),
            shares_name: false,
            exact_versions: false,
            availability: None,
        };
        object.describe(&mut spec);
        (reference, spec)
    });
    specs.collect()
}

pub fn mark_namesakes(specs: &mut [(Reference, WebhookSpec)]) {
    let mut destinations = HashMap::<_, Vec<_>>::new();
    for (reference, _) in &*specs {
        let key = (
            reference.webhook.kind.clone(),
            reference.webhook.name.clone(),
        );
        destinations
            .entry(key)
            .or_default()
            .push(reference.destination.clone());
    }
    for (reference, spec) in specs {
        let key = (
            reference.webhook.kind.clone(),
            reference.webhook.name.clone(),
        );
        spec.shares_name = destinations[&key]
            .iter()
            .any(|other| *other != reference.destination);
    }
}
