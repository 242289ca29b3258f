//! Just enough of a Kubernetes API server for the scaler to get, list and watch objects.

use std::{convert::Infallible, io, sync::Arc};

use axum::{Router, body::Body, response::IntoResponse, response::Response};
use futures::stream;
use http::{StatusCode, Uri};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::watch};

/// Every version of every object, in order. A `resourceVersion` is a length that this has had.
type History = Arc<watch::Sender<Vec<Value>>>;

pub(crate) struct Cluster {
    history: History,
    pub(crate) kubeconfig: Value,
}

impl Cluster {
    pub(crate) async fn start() -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        let kubeconfig = json!({
            "current-context": "demo",
            "clusters": [{ "name": "demo", "cluster": { "server": url } }],
            "contexts": [{ "name": "demo", "context": { "cluster": "demo" } }],
        });
        let history = History::default();
        let served = history.clone();
        let routes = Router::new().fallback(async move |uri: Uri| answer(&served, &uri));
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(Self { history, kubeconfig })
    }

    /// Creates or replaces an object. Its name serves as its UID.
    pub(crate) fn apply(&self, mut object: Value) {
        self.history.send_modify(|history| {
            object["metadata"]["uid"] = object["metadata"]["name"].clone();
            object["metadata"]["resourceVersion"] = (history.len() + 1).to_string().into();
            history.push(object);
        });
    }
}

fn answer(history: &History, uri: &Uri) -> Response {
    let path = uri.path().to_owned();
    let query = uri.query().unwrap_or_default();
    if let Some((_, version)) = query.split_once("resourceVersion=") {
        return follow(history, path, version.parse().unwrap_or_default());
    }
    let history = history.borrow();
    let mut objects = history.iter().filter(|object| is_at(object, &path));
    let found = if query.contains("limit=") {
        let metadata = json!({ "resourceVersion": history.len().to_string() });
        Some(json!({ "metadata": metadata, "items": objects.collect::<Vec<_>>() }))
    } else {
        objects.next_back().cloned()
    };
    match found {
        Some(found) => found.to_string().into_response(),
        None => StatusCode::NOT_FOUND.into_response(),
    }
}

/// A watch: a line for each later version of an object at `path`.
fn follow(history: &History, path: String, version: usize) -> Response {
    let lines = stream::unfold((history.subscribe(), version), move |(mut history, next)| {
        let path = path.clone();
        async move {
            let object = history.wait_for(|all| all.len() > next).await.ok()?[next].clone();
            let line = match is_at(&object, &path) {
                true => format!("{}\n", json!({ "type": "MODIFIED", "object": object })),
                false => String::new(),
            };
            Some((Ok::<_, Infallible>(line), (history, next + 1)))
        }
    });
    Body::from_stream(lines).into_response()
}

/// Whether `path` is the object's own, or its collection's.
fn is_at(object: &Value, path: &str) -> bool {
    let text = |field: &Value| field.as_str().unwrap_or_default().to_lowercase();
    let collection = format!("/{}s", text(&object["kind"]));
    let own = format!("{collection}/{}", text(&object["metadata"]["name"]));
    path.ends_with(&collection) || path.ends_with(&own)
}
