//! Kubernetes Events on a ScaledObject or ScaledJob.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use k8s_openapi::{
    api::core::v1::{Event as CoreEvent, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
    jiff::Timestamp,
};
use kube::{
    api::{Api, PostParams},
    runtime::events::{Event, EventType, Recorder, Reporter},
};
use tokio::time::timeout;

use super::{ApiServer, Match, Objects};
use crate::{
    base::{ErrorKind, Result, root_cause},
    keda::Kind,
};

const CONTROLLER: &str = "queue-scaler";
const TIMEOUT: Duration = Duration::from_secs(10);
/// The longest note that the API server accepts.
const MAX_NOTE_BYTES: usize = 1024;

pub(crate) struct ObjectEvent {
    /// In CamelCase.
    pub(crate) reason: &'static str,
    pub(crate) is_warning: bool,
    pub(crate) note: String,
}

pub(crate) struct EventRecorder {
    api: Arc<ApiServer>,
    reporter: Reporter,
    /// Whether the last Event was written in the core API group, which is then tried first.
    uses_core_group: AtomicBool,
}

impl EventRecorder {
    pub(crate) fn new(api: Arc<ApiServer>) -> Self {
        Self { api, reporter: CONTROLLER.into(), uses_core_group: AtomicBool::new(false) }
    }

    /// Writes nothing if the object is gone.
    pub(crate) async fn record(&self, matched: &Match, event: &ObjectEvent) -> Result<()> {
        let Some(object) = self.reference(matched).await? else { return Ok(()) };
        // Try both API groups. A sidecar has KEDA's role, which before KEDA 2.20 allows Events in
        // the core group only: https://github.com/kedacore/keda/pull/7781
        let in_either_group = async {
            let in_core_group = self.uses_core_group.load(Ordering::Relaxed);
            match self.create(in_core_group, &object, event).await {
                Err(error) if is_rbac_refusal(&error) => {
                    self.create(!in_core_group, &object, event).await
                }
                outcome => outcome,
            }
        };
        let (kind, cause) = match timeout(TIMEOUT, in_either_group).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) if is_rbac_refusal(&error) => {
                let events = Kind::EVENT.locate(object.namespace.as_deref(), None)?;
                let refusal = self.api.rights.refusal("create", &events);
                return Err(refusal.hint("Or start the scaler with --events=false"));
            }
            Ok(Err(kube::Error::Api(status))) => match status.code {
                code @ (429 | 500..) => (ErrorKind::Unavailable, format!("HTTP {code}")),
                code => (ErrorKind::Denied, format!("HTTP {code}")),
            },
            Ok(Err(error)) => (ErrorKind::Unavailable, root_cause(&error)),
            Err(_) => (ErrorKind::Unavailable, "it did not answer in time".into()),
        };
        Err(kind.error(format!("the Kubernetes API server did not take the Event ({cause}); check the scaler's access to it, and the namespace's quotas and policies")))
    }

    /// A reference to the object, with the UID by which `kubectl describe` finds its Events. Events
    /// are rare, so the object is fetched for each. One that was deleted meanwhile then gets none.
    async fn reference(&self, matched: &Match) -> Result<Option<ObjectReference>> {
        let kind = matched.kind();
        let metadata = &matched.object.metadata;
        let location = kind.clone().object(Some(&metadata.namespace), &metadata.name)?;
        Ok(self.api.get(&location).await?.map(|object| ObjectReference {
            api_version: Some(kind.api_version.into()),
            kind: Some(kind.name.into()),
            namespace: Some(metadata.namespace.clone()),
            name: Some(metadata.name.clone()),
            uid: object["metadata"]["uid"].as_str().map(Into::into),
            ..ObjectReference::default()
        }))
    }

    async fn create(
        &self,
        in_core_group: bool,
        object: &ObjectReference,
        event: &ObjectEvent,
    ) -> kube::Result<()> {
        let client = self.api.client.clone();
        let event = Event {
            type_: if event.is_warning { EventType::Warning } else { EventType::Normal },
            reason: event.reason.into(),
            note: Some(event.note[..event.note.floor_char_boundary(MAX_NOTE_BYTES)].into()),
            action: "ReadTrigger".into(),
            secondary: None,
        };
        if in_core_group {
            let events = Api::namespaced(client, object.namespace.as_deref().unwrap_or_default());
            events.create(&PostParams::default(), &core_event(event, object)).await?;
        } else {
            // Use a new recorder for each Event. One that is used again counts an Event with the
            // same reason as a repeat of the first, and so would show the first one's trigger,
            // value and cause: https://github.com/kube-rs/kube/pull/1655
            Recorder::new(client, self.reporter.clone()).publish(&event, object).await?;
        }
        self.uses_core_group.store(in_core_group, Ordering::Relaxed);
        Ok(())
    }
}

fn core_event(event: Event, object: &ObjectReference) -> CoreEvent {
    let now = Some(Time(Timestamp::now()));
    let generate_name = object.name.as_ref().map(|name| format!("{name}-"));
    CoreEvent {
        metadata: ObjectMeta { generate_name, ..ObjectMeta::default() },
        involved_object: object.clone(),
        type_: Some(if event.type_ == EventType::Warning { "Warning" } else { "Normal" }.into()),
        reason: Some(event.reason),
        message: event.note,
        source: Some(EventSource { component: Some(CONTROLLER.into()), host: None }),
        count: Some(1),
        first_timestamp: now.clone(),
        last_timestamp: now,
        ..CoreEvent::default()
    }
}

/// Whether RBAC refused the Event. The code alone does not tell, since a quota, a webhook and a
/// namespace that is being deleted give 403 too.
fn is_rbac_refusal(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 403 && status.message.contains("cannot create resource"))
}
