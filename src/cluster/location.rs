//! Where an object is in the API, and what messages call it.

use std::fmt;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;

use crate::{
    base::{Error, ErrorKind, Result, quote},
    keda::{Kind, ObjectMeta},
    trigger::is_name,
};

impl Kind {
    pub(crate) fn object(self, namespace: Option<&str>, name: &str) -> Result<Location> {
        self.locate(namespace, Some(name))
    }

    /// The location of one object or, without a name, of all objects of this kind.
    pub(crate) fn locate(self, namespace: Option<&str>, name: Option<&str>) -> Result<Location> {
        let description = match name {
            Some(name) => Location::describe(&self.name, namespace, name),
            None => {
                format!(
                    "the {}s in {}",
                    self.name,
                    namespace.map_or("all namespaces".into(), quote)
                )
            }
        };
        let scope = namespace.into_iter().flat_map(|namespace| ["namespaces", namespace]);
        let segments: Vec<&str> = scope.chain([&*self.plural]).chain(name).collect();
        if !segments.iter().copied().all(is_name) {
            return Err(ErrorKind::Invalid.error(format!("{description} is not a Kubernetes name; use lower-case letters, digits, '-' and '.'")));
        }
        let path = format!("{}/{}", Location::group(&self.api_version)?.path, segments.join("/"));
        let namespace = namespace.unwrap_or_default().into();
        Ok(Location { path, description, namespace, resource: self.resource() })
    }
}

/// Something to fetch. It displays as, for example, `Secret "shop/bus"`.
#[derive(Clone)]
pub(crate) struct Location {
    pub(crate) path: String,
    description: String,
    /// Empty for what is not in a namespace.
    pub(super) namespace: String,
    /// The resource as RBAC names it.
    pub(super) resource: String,
}

impl Location {
    pub(crate) fn describe(kind: &str, namespace: Option<&str>, name: &str) -> String {
        match namespace {
            Some(namespace) => format!("{kind} {}", quote(&format!("{namespace}/{name}"))),
            None => format!("{kind} {}", quote(name)),
        }
    }

    /// The list of the kinds in a group's version.
    pub(crate) fn group(api_version: &str) -> Result<Self> {
        let description = format!("apiVersion {}", quote(api_version));
        let path = match api_version.split_once('/') {
            Some((group, version)) if is_name(group) && is_name(version) => {
                format!("/apis/{api_version}")
            }
            None if is_name(api_version) => format!("/api/{api_version}"),
            _ => {
                return Err(ErrorKind::Invalid.error(format!("{description} is not GROUP/VERSION")));
            }
        };
        Ok(Self { description, namespace: String::new(), resource: path.clone(), path })
    }

    /// A ScaledObject's metric, as the HPA asks KEDA for it.
    pub(crate) fn external_metric(object: &ObjectMeta, metric: &str) -> Self {
        let [namespace, name, metric] = [&*object.namespace, &*object.name, metric]
            .map(|text| utf8_percent_encode(text, NON_ALPHANUMERIC));
        Self {
            path: format!(
                "/apis/external.metrics.k8s.io/v1beta1/namespaces/{namespace}/{metric}?labelSelector=scaledobject.keda.sh%2Fname%3D{name}"
            ),
            description: "KEDA's metric".into(),
            namespace: object.namespace.clone(),
            resource: "*.external.metrics.k8s.io".into(),
        }
    }

    pub(super) fn subresource(&self, name: &str) -> Self {
        let path = format!("{}/{name}", self.path);
        let resource = format!("{}/{name}", self.resource);
        Self { path, resource, ..self.clone() }
    }

    /// Only the objects of this collection that a label selector matches.
    pub(super) fn labelled(self, selector: &str) -> Self {
        let selector = utf8_percent_encode(selector, NON_ALPHANUMERIC);
        Self { path: self.path_with(&format!("labelSelector={selector}")), ..self }
    }

    /// The path with more parameters, which are escaped already.
    pub(super) fn path_with(&self, parameters: &str) -> String {
        let separator = if self.path.contains('?') { '&' } else { '?' };
        format!("{}{separator}{parameters}", self.path)
    }

    /// The path of a list that holds this one object. A name has nothing that needs escaping.
    pub(super) fn path_as_list(&self) -> String {
        let (collection, name) = self.path.rsplit_once('/').unwrap_or_default();
        format!("{collection}?fieldSelector=metadata.name%3D{name}")
    }

    /// Parses the object. The error leaves out serde's own message, which could quote a Secret.
    pub(super) fn parse<T: DeserializeOwned>(&self, object: serde_json::Value) -> Result<T> {
        serde_json::from_value(object).map_err(|_| self.malformed())
    }

    pub(super) fn malformed(&self) -> Error {
        ErrorKind::Unresolved
            .error(format!("{self} has an unexpected shape; check it against its schema"))
    }

    pub(crate) fn missing(&self) -> Error {
        ErrorKind::Unresolved.error(format!("{self} does not exist; create it or correct the name"))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)
    }
}
