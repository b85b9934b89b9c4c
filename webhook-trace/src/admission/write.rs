//! A request, as far as admission looks at it.

use std::fmt;

use serde_json::Value;

use crate::model::Labels;

#[derive(Clone, Debug, Default)]
#[cfg_attr(test, derive(serde::Deserialize), serde(default))]
pub struct Write {
    /// `CREATE`, `UPDATE`, `DELETE` or `CONNECT`.
    pub operation: String,
    pub resource: Resource,
    /// Unset for what belongs to no namespace. A Namespace belongs to itself.
    pub namespace: Option<String>,
    /// Unset if they could not be read.
    pub namespace_labels: Option<Labels>,
    /// Null for a deletion. It may hold only some of the fields.
    pub object: Value,
    /// Null for a creation.
    pub old_object: Value,
    /// Unset if it could be anybody.
    pub user: Option<User>,
    pub known: Known,
    pub old_known: Known,
}

/// How much of an object may be judged by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(test, derive(serde::Deserialize))]
pub enum Known {
    #[default]
    Fields,
    Labels,
    Nothing,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(test, derive(serde::Deserialize), serde(default))]
pub struct Resource {
    pub group: String,
    pub version: String,
    /// The plural, such as `pods`.
    pub name: String,
    pub subresource: String,
    pub kind: String,
    /// The other versions in which the API server serves it.
    pub other_versions: Vec<String>,
}

#[derive(Clone, Debug, Default)]
#[cfg_attr(test, derive(serde::Deserialize))]
pub struct User {
    pub name: String,
    pub groups: Vec<String>,
}

impl Write {
    /// The new object and the old one, where there is one.
    pub fn objects(&self) -> impl Iterator<Item = (&Value, Known)> {
        let both = [
            (&self.object, self.known),
            (&self.old_object, self.old_known),
        ];
        both.into_iter().filter(|(object, _)| !object.is_null())
    }

    pub fn is_namespaced(&self) -> bool {
        let is_namespace = self.resource.group.is_empty() && self.resource.name == "namespaces";
        self.namespace.is_some() && !is_namespace
    }
}

impl Resource {
    /// From `GROUP/KIND/PLURAL[/SUBRESOURCE]`, in version `v1`.
    pub fn built_in(text: &str) -> Self {
        let mut parts = text.split('/').map(str::to_owned);
        let mut part = || parts.next().unwrap_or_default();
        Self {
            group: part(),
            kind: part(),
            name: part(),
            subresource: part(),
            version: "v1".to_owned(),
            other_versions: Vec::new(),
        }
    }
}

/// As a rule names it, such as `pods/status`.
impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.subresource.as_str() {
            "" => f.write_str(&self.name),
            subresource => write!(f, "{}/{subresource}", self.name),
        }
    }
}
