//! The manifests with which real KEDA reads a trigger, by itself or through the scaler.

use serde_json::{Value, json};

use crate::support::{
    Scaler, Trigger,
    objects::{deployment, object, pod, set, variable},
};

#[derive(Clone, Copy)]
pub enum Via<'a> {
    /// KEDA's own trigger. It speaks only TLS, so its connection string must be for that.
    BuiltIn,
    /// `type: external`
    Polls(&'a Scaler),
    /// `type: external-push`
    Pushes(&'a Scaler),
    /// The same, at an address where no scaler need be yet.
    PushesAt(&'a str),
}

pub struct Workload {
    name: String,
    path: String,
    template: Value,
    spec: Value,
}

impl Workload {
    /// It takes the trigger's namespace and name. Each `FromEnv` value moves into a variable of the
    /// container, so that KEDA sends `trigger` as it is given here.
    pub fn new(trigger: &Trigger, via: Via) -> Self {
        let (mut metadata, mut variables) = (trigger.scaler_metadata.clone(), Vec::new());
        for (key, value) in &mut metadata {
            if let Some(name) = key.strip_suffix("FromEnv").map(str::to_uppercase) {
                variables.push(variable(&name, value));
                *value = name;
            }
        }
        let (kind, address) = match via {
            Via::BuiltIn => (metadata.remove("source").unwrap(), None),
            Via::Polls(scaler) => ("external".into(), Some(&*scaler.grpc)),
            Via::Pushes(scaler) => ("external-push".into(), Some(&*scaler.grpc)),
            Via::PushesAt(address) => ("external-push".into(), Some(address)),
        };
        metadata.extend(address.map(|address| ("scalerAddress".into(), address.into())));
        let Trigger { namespace, name, .. } = trigger;
        Self {
            name: name.clone(),
            path: format!("{namespace}/{name}"),
            template: set(pod(&variables), "metadata.labels.app", name.as_str()),
            spec: json!({ "triggers": [{ "type": kind, "metadata": metadata }] }),
        }
    }

    /// Sets a field of the ScaledObject's or ScaledJob's spec, by its dotted path.
    pub fn with(self, field: &str, value: impl Into<Value>) -> Self {
        Self { spec: set(self.spec, field, value), ..self }
    }

    /// Adds an item to `spec.triggers`.
    pub fn and_trigger(mut self, trigger: Value) -> Self {
        self.spec["triggers"].as_array_mut().unwrap().push(trigger);
        self
    }

    /// A Deployment with no replicas, and its ScaledObject.
    pub fn scaled_object(self) -> [Value; 2] {
        let target = set(deployment(&self.path, &self.template), "spec.replicas", 0);
        let target = set(target, "spec.selector.matchLabels.app", self.name.as_str());
        let spec = set(self.spec, "scaleTargetRef.name", self.name);
        [target, object("keda.sh/v1alpha1", "ScaledObject", &self.path, json!({ "spec": spec }))]
    }

    pub fn scaled_job(self) -> Value {
        let template = set(self.template, "spec.restartPolicy", "Never");
        let spec = set(self.spec, "jobTargetRef.template", template);
        let job = object("keda.sh/v1alpha1", "ScaledJob", &self.path, json!({ "spec": spec }));
        // When KEDA adds this itself, it takes that for an edit, and cancels and repeats the first
        // poll. The cancelled one could use up a fault that was meant for the test.
        set(job, "metadata.finalizers", json!(["finalizer.keda.sh"]))
    }
}
