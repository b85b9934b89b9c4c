//! Every webhook of the cluster, from the four kinds of object that define one.

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::{
    ByteString,
    api::admissionregistration::v1::{
        MutatingWebhook, MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::{
        CustomResourceConversion, CustomResourceDefinition,
    },
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta},
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use kube::Resource;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    cluster::{
        index::bare_backend,
        reference::{Reference, References},
    },
    evidence::api::{Api, List, Unread},
    model::{BackendEvidence, CaBundle, KnownFrom, WebhookKind, WebhookSpec},
};

/// All but CRDs, which can take a hundred megabytes.
pub const SMALL_KINDS: [WebhookKind; 3] = [
    WebhookKind::Mutating,
    WebhookKind::Validating,
    WebhookKind::ApiService,
];
/// The annotation that lists the checks of `audit` to leave out.
const MUTE: &str = "webhook-trace/skip";
/// One CRD can take a megabyte.
const CRDS_ON_A_PAGE: u32 = 20;

/// One webhook: where it is served, and what it gates.
pub type Defined = (Reference, WebhookSpec);

pub trait Defines: References + Resource {
    /// Fills in what this kind of object says of one of its webhooks.
    fn describe(&self, spec: &mut WebhookSpec);
}

fn bundle(pem: Option<&ByteString>) -> CaBundle {
    CaBundle::parse(pem.map_or(&[], |pem| &pem.0))
}

macro_rules! admission {
    ($configuration:ty, $is_reinvoked:expr) => {
        impl Defines for $configuration {
            fn describe(&self, spec: &mut WebhookSpec) {
                let mut all = self.webhooks.iter().flatten().enumerate();
                let Some((position, webhook)) = all.find(|it| it.1.name == spec.webhook.name)
                else {
                    return;
                };
                spec.position = position;
                spec.is_reinvoked = $is_reinvoked(webhook);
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
                spec.keepers = super::keepers::of(&self.metadata);
                spec.match_conditions = webhook.match_conditions.clone().unwrap_or_default();
            }
        }
    };
}

admission!(MutatingWebhookConfiguration, is_reinvoked);
admission!(ValidatingWebhookConfiguration, |_| false);

fn is_reinvoked(webhook: &MutatingWebhook) -> bool {
    webhook.reinvocation_policy.as_deref() == Some("IfNeeded")
}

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

/// A CRD without its schemas, which are nearly all of it.
#[derive(Deserialize)]
struct Definition {
    metadata: ObjectMeta,
    spec: DefinitionSpec,
}

#[derive(Deserialize)]
struct DefinitionSpec {
    conversion: Option<CustomResourceConversion>,
}

fn of_definition(definition: &Definition) -> Vec<Defined> {
    let mut whole = CustomResourceDefinition::default();
    whole.metadata.clone_from(&definition.metadata);
    whole
        .spec
        .conversion
        .clone_from(&definition.spec.conversion);
    of(&whole)
}

/// The objects that define this kind of webhook.
pub fn list(kind: &WebhookKind) -> List {
    match kind {
        WebhookKind::Mutating => List::of::<MutatingWebhookConfiguration>(None),
        WebhookKind::Validating => List::of::<ValidatingWebhookConfiguration>(None),
        WebhookKind::ApiService => List::of::<APIService>(None).page_size(1000),
        _ => List::of::<CustomResourceDefinition>(None).page_size(CRDS_ON_A_PAGE),
    }
}

pub async fn read(
    api: &Api,
    kind: &WebhookKind,
    name: Option<&str>,
) -> Result<Vec<Defined>, Unread> {
    let list = name.into_iter().fold(list(kind), List::named);
    let objects = match kind {
        WebhookKind::Mutating => api.list(list, of::<MutatingWebhookConfiguration>).await,
        WebhookKind::Validating => api.list(list, of::<ValidatingWebhookConfiguration>).await,
        WebhookKind::ApiService => api.list(list, of::<APIService>).await,
        _ => api.list(list, of_definition).await,
    };
    Ok(objects?.into_iter().flatten().collect())
}

/// From a manifest.
pub fn parse(kind: &WebhookKind, object: &Value) -> serde_json::Result<Vec<Defined>> {
    Ok(match kind {
        WebhookKind::Mutating => of(&MutatingWebhookConfiguration::deserialize(object)?),
        WebhookKind::Validating => of(&ValidatingWebhookConfiguration::deserialize(object)?),
        WebhookKind::ApiService => of(&APIService::deserialize(object)?),
        _ => of_definition(&Definition::deserialize(object)?),
    })
}

fn muted(object: &ObjectMeta) -> Vec<String> {
    let listed = object.annotations.iter().filter_map(|all| all.get(MUTE));
    let names = listed.flat_map(|text| text.split([',', ' ', '\n']));
    names
        .filter(|it| !it.is_empty())
        .map(str::to_owned)
        .collect()
}

pub fn of<K: Defines>(object: &K) -> Vec<Defined> {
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
            keepers: Vec::new(),
            position: 0,
            is_reinvoked: false,
            is_platforms: super::keepers::is_platform(object.meta()),
            muted: muted(object.meta()),
        };
        object.describe(&mut spec);
        (reference, spec)
    });
    specs.collect()
}

/// Groups webhooks into backends, of which nothing else is known yet.
pub fn backends<'a>(all: impl Iterator<Item = &'a Defined>) -> Vec<BackendEvidence> {
    let (mut served, mut named) = (BTreeMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
    let key = |it: &'a Reference| (&it.webhook.kind, &it.webhook.name);
    for defined @ (reference, _) in all {
        served
            .entry(&reference.destination)
            .or_default()
            .push(defined);
        named
            .entry(key(reference))
            .or_default()
            .push(&reference.destination);
    }
    let backends = served.into_iter().map(|(destination, own)| {
        let references = own
            .iter()
            .map(|(reference, _)| reference)
            .collect::<Vec<_>>();
        let specs = own.iter().map(|(reference, spec)| WebhookSpec {
            shares_name: named[&key(reference)].iter().any(|it| *it != destination),
            ..spec.clone()
        });
        BackendEvidence {
            specs: specs.collect(),
            ..BackendEvidence::new(
                bare_backend(destination, &references),
                KnownFrom::Configuration,
            )
        }
    });
    backends.collect()
}
