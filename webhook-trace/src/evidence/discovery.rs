//! The resources that the API server serves.

use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResource;
use tokio::time::timeout;

use super::api::{Api, Unread};
use crate::admission::write::Resource;

const AT_ONCE: usize = 16;
/// An APIService that is down leaves its group unanswered.
const GROUP_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Served {
    pub resource: Resource,
    pub is_namespaced: bool,
    /// All that kubectl takes for it.
    pub names: Vec<String>,
}

/// Of the groups that are wanted, in the order in which kubectl prefers them.
pub async fn read(api: &Api, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<Served>, Unread> {
    let mut versions = vec![(String::new(), "v1".to_owned())];
    for group in api.client.list_api_groups().await?.groups {
        let own = group.versions.into_iter();
        versions.extend(own.map(|it| (group.name.clone(), it.version)));
    }
    versions.retain(|(group, _)| is_wanted(group));
    let lists = stream::iter(versions).map(async |(group, version)| {
        let list = async {
            match group.as_str() {
                "" => api.client.list_core_api_resources(&version).await,
                _ => {
                    api.client
                        .list_api_group_resources(&format!("{group}/{version}"))
                        .await
                }
            }
        };
        let list = timeout(GROUP_TIMEOUT, list).await.into_iter().flatten();
        let resources = list.flat_map(|it| it.resources);
        resources
            .map(|it| served(&group, &version, it))
            .collect::<Vec<_>>()
    });
    let all = lists.buffered(AT_ONCE).concat().await;
    let whole = all.iter().map(|one| {
        let (mut one, own) = (one.clone(), &one.resource);
        let others = all.iter().map(|it| &it.resource).filter(|it| {
            (&it.name, &it.subresource, &it.group) == (&own.name, &own.subresource, &own.group)
                && it.version != own.version
        });
        one.resource.other_versions = others.map(|it| it.version.clone()).collect();
        one
    });
    Ok(whole.collect())
}

fn served(group: &str, version: &str, found: APIResource) -> Served {
    let (name, subresource) = found.name.split_once('/').unwrap_or((&found.name, ""));
    let mut names = found.short_names.unwrap_or_default();
    names.extend([
        name.to_owned(),
        found.singular_name,
        found.kind.to_lowercase(),
    ]);
    Served {
        resource: Resource {
            group: group.to_owned(),
            version: version.to_owned(),
            name: name.to_owned(),
            subresource: subresource.to_owned(),
            kind: found.kind,
            other_versions: Vec::new(),
        },
        is_namespaced: found.namespaced,
        names,
    }
}
