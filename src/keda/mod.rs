//! KEDA's objects, and the parts of Kubernetes' that they lead to, with only the fields in use.

mod authentication;
mod kind;
mod pod;
mod scalable;

pub(crate) use self::{
    authentication::{Authentication, AuthenticationRef, Parameter},
    kind::Kind,
    pod::{Container, DataKind, Template, Workload},
    scalable::{ObjectMeta, Scalable, ScalableSpec, ScaleTrigger},
};
