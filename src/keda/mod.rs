//! KEDA's objects, and the parts of Kubernetes' that they lead to, with only the fields in use.

mod authentication;
mod identity;
mod job;
mod kind;
mod lenient;
mod meta;
mod pod;
mod scalable;
mod status;
mod stores;

pub(crate) use self::{
    authentication::{Authentication, AuthenticationRef, Parameter},
    identity::PodIdentity,
    job::{BatchJob, JobTimes},
    kind::Kind,
    meta::ObjectMeta,
    pod::{Container, ScaleTarget, Template, Workload},
    scalable::{JobTarget, Scalable, ScaleTrigger},
    status::KedaStatus,
    stores::{CloudStoreSpec, ParameterRef, StoreCaller, StoreRef, VaultSpec},
};
