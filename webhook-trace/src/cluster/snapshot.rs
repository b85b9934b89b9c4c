//! Reads the index once, for a client.

use std::fmt::Debug;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::{
    api::{
        admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
        core::v1::Service,
        discovery::v1::EndpointSlice,
    },
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use kube::{Api, Client, Resource, api::ListParams};
use serde::de::DeserializeOwned;

use super::{
    Index,
    index::{self, Resolved, ServiceKey},
    reference::{Reference, References},
};

const AT_ONCE: usize = 16;

#[derive(Debug, Default)]
pub struct Objects {
    pub references: Vec<Reference>,
    pub services: Vec<Service>,
    pub slices: Vec<EndpointSlice>,
}

impl Objects {
    /// All but conversion webhooks, whose CRDs are too large to read in passing.
    pub async fn read(client: &Client) -> kube::Result<Self> {
        let (mutating, validating, api_services) = futures::try_join!(
            references::<MutatingWebhookConfiguration>(client),
            references::<ValidatingWebhookConfiguration>(client),
            references::<APIService>(client),
        )?;
        let references = [mutating, validating, api_services].concat();
        let named = index::named_services(&references);
        let selected = ListParams::default().labels(&index::slice_selector(&named));
        let services = stream::iter(named).map(async |key| read_service(client, &key).await);
        let slices = Api::<EndpointSlice>::all(client.clone());
        let (services, slices): (Vec<_>, _) = futures::try_join!(
            services.buffer_unordered(AT_ONCE).try_collect(),
            slices.list(&selected)
        )?;
        Ok(Self {
            references,
            services: services.into_iter().flatten().collect(),
            slices: slices.items,
        })
    }

    /// Host names are left unresolved: a laptop's DNS is not the cluster's.
    pub fn index(&self) -> Index {
        Index::build(
            &self.references,
            &self.services,
            &self.slices,
            &Resolved::new(),
        )
    }
}

async fn references<K>(client: &Client) -> kube::Result<Vec<Reference>>
where
    K: Resource<DynamicType = ()> + References + Clone + DeserializeOwned + Debug,
{
    let list = Api::<K>::all(client.clone())
        .list(&ListParams::default())
        .await?;
    Ok(list.iter().flat_map(References::references).collect())
}

/// A list of one, because the agent's role has no `get`.
pub(super) async fn read_service(
    client: &Client,
    (namespace, name): &ServiceKey,
) -> kube::Result<Option<Service>> {
    let only = ListParams::default().fields(&format!("metadata.name={name}"));
    let list = Api::<Service>::namespaced(client.clone(), namespace)
        .list(&only)
        .await?;
    Ok(list.items.into_iter().next())
}
