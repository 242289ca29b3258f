//! A container's variables, as the kubelet would set them. Only the Secrets and ConfigMaps that the
//! wanted variable can come from are read.

use std::sync::Arc;

use secrecy::ExposeSecret;
use serde::Deserialize;

use super::{
    Reader,
    access::{DataKind, KeyLookup},
};
use crate::{
    base::{
        error::{ErrorKind, Result},
        text::quote,
    },
    trigger::ResolvedText,
};

/// `$(OTHER)` references that one variable may follow. Each can double its length.
const MAX_REFERENCES: u32 = 64;

/// Any kind of scale target.
#[derive(Deserialize)]
pub(super) struct Workload {
    #[serde(default)]
    spec: WorkloadSpec,
}

#[derive(Default, Deserialize)]
struct WorkloadSpec {
    template: Option<MaybeTemplate>,
}

/// A custom kind's `spec.template` may be anything.
#[derive(Deserialize)]
#[serde(untagged)]
enum MaybeTemplate {
    Pod(Arc<Template>),
    Other(serde::de::IgnoredAny),
}

impl Workload {
    pub(super) fn template(&self) -> Arc<Template> {
        match &self.spec.template {
            Some(MaybeTemplate::Pod(template)) => template.clone(),
            _ => Arc::default(),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Template {
    pub(super) spec: PodSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PodSpec {
    pub(super) containers: Vec<Container>,
    pub(super) service_account_name: String,
    /// The older name of the field above.
    pub(super) service_account: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Container {
    name: String,
    env: Vec<Variable>,
    env_from: Vec<Import>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Variable {
    name: String,
    value: String,
    value_from: Option<Source>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Import {
    prefix: String,
    #[serde(flatten)]
    source: Source,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Source {
    #[serde(rename = "secretKeyRef", alias = "secretRef")]
    secret: Option<Selector>,
    #[serde(rename = "configMapKeyRef", alias = "configMapRef")]
    config_map: Option<Selector>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Selector {
    name: String,
    key: String,
    optional: bool,
}

impl Source {
    fn selector(&self) -> Option<(DataKind, &Selector)> {
        let secret = self.secret.as_ref().map(|selector| (DataKind::Secret, selector));
        secret.or_else(|| self.config_map.as_ref().map(|selector| (DataKind::ConfigMap, selector)))
    }
}

impl Reader<'_> {
    /// A variable of the named container, of the first if that name is empty, or of the object's
    /// `envSourceContainerName` with `None`. The inner error is a clause about its absence.
    pub(crate) async fn variable(
        self,
        container: Option<&str>,
        name: &str,
    ) -> Result<Result<ResolvedText, String>> {
        if let Some(variable) = self.callers_variable(name) {
            return Ok(variable);
        }
        let (template, owner) = self.template().await?;
        let spec = &self.matched.object.spec;
        let default = if self.matched.is_job() {
            &spec.env_source_container_name
        } else {
            &spec.scale_target_ref.env_source_container_name
        };
        let wanted = container.unwrap_or(default);
        let containers = &template.spec.containers;
        if containers.is_empty() {
            return Ok(Err(format!("{owner} has no pod template")));
        }
        let container =
            containers.iter().find(|container| wanted.is_empty() || container.name == wanted);
        let container = container.ok_or_else(|| {
            ErrorKind::Unresolved
                .error(format!("{owner} has no container {}; correct its name", quote(wanted)))
        })?;
        let mut search = Search { reader: self, container, references_left: MAX_REFERENCES };
        let found = search.find(name, container.env.len()).await?;
        Ok(found.ok_or_else(|| {
            format!(
                "container {} of {owner} has no variable {}",
                quote(&container.name),
                quote(name)
            )
        }))
    }

    pub(crate) async fn required_variable(
        self,
        container: Option<&str>,
        name: &str,
    ) -> Result<ResolvedText> {
        required(self.variable(container, name).await?)
    }
}

pub(super) fn required(variable: Result<ResolvedText, String>) -> Result<ResolvedText> {
    variable.map_err(|absence| {
        ErrorKind::Unresolved
            .error(format!("{absence}; set the variable or use another form of the key"))
    })
}

struct Search<'a> {
    reader: Reader<'a>,
    container: &'a Container,
    references_left: u32,
}

impl Search<'_> {
    /// The value that `name` has after `envFrom` and the first `defined` entries of `env`. The last
    /// definition wins, so the search runs backwards.
    async fn find(&mut self, name: &str, defined: usize) -> Result<Option<ResolvedText>> {
        let (reader, container) = (self.reader, self.container);
        for index in (0..defined).rev() {
            let variable = &container.env[index];
            if variable.name != name {
                continue;
            }
            let Some(source) = &variable.value_from else {
                return self.expand(&variable.value, index).await.map(Some);
            };
            let Some((kind, selector)) = source.selector() else {
                return Err(ErrorKind::Unresolved.error(format!(
                    "variable {} has a value only inside a pod; give it a value, secretKeyRef or configMapKeyRef",
                    quote(name)
                )));
            };
            match reader.held(kind, reader.namespace(), &selector.name, &selector.key).await? {
                KeyLookup::NoKey(_) | KeyLookup::NoObject(_) if selector.optional => {}
                held => return held.required(&selector.key).map(Some),
            }
        }
        for import in container.env_from.iter().rev() {
            let (Some(key), Some((kind, selector))) =
                (name.strip_prefix(&import.prefix), import.source.selector())
            else {
                continue;
            };
            match reader.held(kind, reader.namespace(), &selector.name, key).await? {
                KeyLookup::Value(found) => return Ok(Some(found)),
                KeyLookup::NoObject(location) if !selector.optional => {
                    return Err(location.missing());
                }
                KeyLookup::NoKey(_) | KeyLookup::NoObject(_) => {}
            }
        }
        Ok(None)
    }

    /// `$(OTHER)` is an earlier variable, or stays as it is; `$$` is a dollar sign.
    async fn expand(&mut self, value: &str, defined: usize) -> Result<ResolvedText> {
        let (mut text, mut confidential, mut rest) = (String::new(), false, value);
        while let Some((before, after)) = rest.split_once('$') {
            text.push_str(before);
            let Some((name, tail)) =
                after.strip_prefix('(').and_then(|inner| inner.split_once(')'))
            else {
                text.push('$');
                rest = after.strip_prefix('$').unwrap_or(after);
                continue;
            };
            self.references_left = self.references_left.checked_sub(1).ok_or_else(|| {
                ErrorKind::Limit.error(format!(
                    "the variable follows over {MAX_REFERENCES} $(…) references; simplify it"
                ))
            })?;
            match Box::pin(self.find(name, defined)).await? {
                Some(found) => {
                    text.push_str(found.text.expose_secret());
                    confidential |= found.confidential;
                }
                None => text.extend(["$(", name, ")"]),
            }
            rest = tail;
        }
        text.push_str(rest);
        Ok(ResolvedText { text: text.into(), confidential })
    }
}
