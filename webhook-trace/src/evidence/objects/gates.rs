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
    model::{CaBundle, Gate},
};

pub trait Defines:
    References + Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug
{
    /// Fills in what this kind of object says of one of its webhooks.
    fn describe(&self, gate: &mut Gate);
}

fn bundle(pem: Option<&ByteString>) -> CaBundle {
    CaBundle::parse(pem.map_or(&[], |pem| &pem.0))
}

macro_rules! admission {
    ($configuration:ty) => {
        impl Defines for $configuration {
            fn describe(&self, gate: &mut Gate) {
                let Some(webhook) = self
                    .webhooks
                    .iter()
                    .flatten()
                    .find(|webhook| webhook.name == gate.webhook.name)
                else {
                    return;
                };
                let config = &webhook.client_config;
                // A URL's path may be a secret, as with hosted services, so only a Service's is kept.
                gate.path = config
                    .service
                    .as_ref()
                    .and_then(|service| service.path.clone());
                gate.ca_bundle = bundle(config.ca_bundle.as_ref());
                gate.rules = webhook.rules.clone().unwrap_or_default();
                gate.namespace_selector = webhook.namespace_selector.clone().unwrap_or_default();
                gate.object_selector = webhook.object_selector.clone().unwrap_or_default();
                gate.match_conditions = webhook.match_conditions.clone().unwrap_or_default();
            }
        }
    };
}

admission!(MutatingWebhookConfiguration);
admission!(ValidatingWebhookConfiguration);

impl Defines for APIService {
    fn describe(&self, gate: &mut Gate) {
        gate.ca_bundle = match &self.spec {
            Some(spec) if spec.insecure_skip_tls_verify != Some(true) => {
                bundle(spec.ca_bundle.as_ref())
            }
            _ => CaBundle::NotChecked,
        };
    }
}

impl Defines for CustomResourceDefinition {
    fn describe(&self, gate: &mut Gate) {
        let conversion = self.spec.conversion.as_ref();
        let config =
            conversion.and_then(|conversion| conversion.webhook.as_ref()?.client_config.as_ref());
        gate.ca_bundle = bundle(config.and_then(|config| config.ca_bundle.as_ref()));
    }
}

pub async fn read<K: Defines>(api: &Api) -> Result<Vec<(Reference, Gate)>, Unread> {
    let objects = api.list::<K>(None, &ListParams::default()).await?;
    let gates = objects.iter().flat_map(|object| {
        object.references().into_iter().map(|reference| {
            let mut gate = Gate {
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
            };
            object.describe(&mut gate);
            (reference, gate)
        })
    });
    Ok(gates.collect())
}

pub fn mark_namesakes(gates: &mut [(Reference, Gate)]) {
    let mut destinations = HashMap::<_, Vec<_>>::new();
    for (reference, _) in &*gates {
        let key = (
            reference.webhook.kind.clone(),
            reference.webhook.name.clone(),
        );
        destinations
            .entry(key)
            .or_default()
            .push(reference.destination.clone());
    }
    for (reference, gate) in gates {
        let key = (
            reference.webhook.kind.clone(),
            reference.webhook.name.clone(),
        );
        gate.shares_name = destinations[&key]
            .iter()
            .any(|other| *other != reference.destination);
    }
}
