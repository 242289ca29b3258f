//! A container's variables, as the kubelet would set them. Only the Secrets and ConfigMaps that the
//! wanted variable can come from are read.

use secrecy::ExposeSecret;

use super::{Reader, access::KeyLookup};
use crate::{
    base::{ErrorKind, Result, quote},
    keda::Container,
    trigger::ResolvedText,
};

/// The most `$(OTHER)` references that one variable may follow. Each can double its length.
const MAX_REFERENCES: u32 = 64;

pub(crate) enum Variable {
    Set(ResolvedText),
    /// Holds a clause for an error, which says where the variable was looked for.
    Unset(String),
}

impl Variable {
    pub(crate) fn required(self) -> Result<ResolvedText> {
        match self {
            Self::Set(text) => Ok(text),
            Self::Unset(why) => Err(ErrorKind::Unresolved
                .error(format!("{why}; set the variable or use another form of the key"))),
        }
    }
}

impl Reader<'_> {
    /// Finds a variable in `container`. An empty name means the first container, and `None` means
    /// the object's `envSourceContainerName`.
    pub(crate) async fn variable(self, container: Option<&str>, name: &str) -> Result<Variable> {
        match self.container_variable(container, name).await {
            Ok(Variable::Set(found)) => Ok(Variable::Set(found)),
            absent => {
                self.cluster().objects.variable(&self.matched.object, name).map_or(absent, Ok)
            }
        }
    }

    async fn container_variable(self, container: Option<&str>, name: &str) -> Result<Variable> {
        let (template, owner) = self.template().await?;
        let wanted = container.unwrap_or(self.matched.object.env_source_container());
        let containers = &template.spec.containers;
        if containers.is_empty() {
            return Ok(Variable::Unset(format!("{owner} has no pod template")));
        }
        let container =
            containers.iter().find(|container| wanted.is_empty() || container.name == wanted);
        let container = container.ok_or_else(|| {
            ErrorKind::Unresolved
                .error(format!("{owner} has no container {}; correct its name", quote(wanted)))
        })?;
        let mut search = Search { reader: self, container, references_left: MAX_REFERENCES };
        let found = search.find(name, container.env.len()).await?;
        let unset = || {
            Variable::Unset(format!(
                "container {} of {owner} has no variable {}",
                quote(&container.name),
                quote(name)
            ))
        };
        Ok(found.map_or_else(unset, Variable::Set))
    }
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
        let reader = self.reader;
        let container = self.container;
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
            match reader.lookup(kind, reader.namespace(), &selector.name, &selector.key).await? {
                KeyLookup::NoKey(_) | KeyLookup::NoObject(_) if selector.optional => {}
                lookup => return lookup.required(&selector.key).map(Some),
            }
        }
        for import in container.env_from.iter().rev() {
            let (Some(key), Some((kind, selector))) =
                (name.strip_prefix(&import.prefix), import.source.selector())
            else {
                continue;
            };
            match reader.lookup(kind, reader.namespace(), &selector.name, key).await? {
                KeyLookup::Value(found) => return Ok(Some(found)),
                KeyLookup::NoObject(location) if !selector.optional => {
                    return Err(location.missing());
                }
                KeyLookup::NoKey(_) | KeyLookup::NoObject(_) => {}
            }
        }
        Ok(None)
    }

    /// Expands a value as the kubelet does. `$(OTHER)` becomes the value of an earlier variable, or
    /// stays as it is if there is none. `$$` is a dollar sign.
    async fn expand(&mut self, value: &str, defined: usize) -> Result<ResolvedText> {
        let mut text = String::new();
        let mut confidential = false;
        let mut rest = value;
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
