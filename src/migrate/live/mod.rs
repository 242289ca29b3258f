//! `migrate --kubernetes`: what would change on a cluster, and the change itself.

mod activity;
mod apply;
mod compare;
mod metrics_api;
mod plan;
mod planning;
mod proof;
mod record;

use std::{process::ExitCode, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};

use self::{apply::Applier, metrics_api::AT_ONCE, planning::Planning, record::Record};
use super::{
    authentications::Authentications, conversion::Direction, convert::Converter,
    options::MigrateOptions, summary::Summary,
};
use crate::{
    base::{ErrorKind, Metrics, Result, Terminal, output},
    cluster::{ApiServer, Cluster, RbacRole, WatchCache},
    engine::Engine,
    manifest::{InScope, InputObjects},
};

pub(super) async fn run(options: &MigrateOptions) -> Result<ExitCode> {
    let route = options.route();
    let MigrateOptions { scope, engine, apply, .. } = options;
    let rights = RbacRole::of_command(&engine.cluster, &engine.policy.environment);
    let api = ApiServer::configure(&engine.cluster, rights).await?;
    let api = api.ok_or_else(|| ErrorKind::Invalid.error("give --kubernetes"))?;
    let namespace = scope.namespace.as_deref();
    let environment = engine.policy.environment.clone();
    let input = Arc::new(InputObjects::new(Vec::new(), Some(api.clone()), namespace, environment));
    let cluster = Cluster::new(engine.cluster.clone(), input.clone(), WatchCache::default());
    let engine = Engine::new(engine.clone(), Some(cluster.clone()), &mut Metrics::default())?;

    let names: Vec<_> = options.arguments.iter().map(|name| name.display().to_string()).collect();
    let InScope { objects, others } = input.scalables(scope, &names, &cluster).await?;
    if objects.is_empty() && others == 0 {
        return Err(ErrorKind::Invalid
            .error("found no ScaledObject or ScaledJob; check the namespace, or give -A"));
    }
    output::note(format_args!("Objects to read: {}. Cluster: {}.", objects.len(), api.name));
    let progress = output::progress("Comparing values", objects.len());
    let authentications = input.authentications(objects.iter(), &cluster).await;
    let converter = Converter { route, authentications: Authentications::of(&authentications) };
    let planning = Planning { api: &api, cluster: &cluster, engine: &engine, converter };
    let planned = stream::iter(objects).map(|object| planning.plan(object)).buffered(AT_ONCE);
    let (plans, items): (Vec<_>, Vec<_>) =
        planned.inspect(|_| progress.inc(1)).try_collect().await?;
    drop(progress);

    let summary = Summary { items: items.into_iter().flatten().collect(), ..Summary::default() };
    let verdict = if route.direction == Direction::Back { "to revert" } else { "to migrate" };
    if !apply.json {
        output::print(&summary.text(verdict, Terminal::stdout()))?;
    }
    let mut record = Record::new(apply.json);
    let code = if apply.apply {
        Applier { api: &api, route, timeout: apply.timeout }.run(&plans, &mut record).await
    } else {
        record.say("Nothing was changed. Add --apply to make these changes.");
        ExitCode::SUCCESS
    };
    if apply.json {
        output::print_json(&serde_json::json!({
            "cluster": api.name,
            "triggers": summary.items,
            "applied": apply.apply,
            "objects": record.objects,
        }))?;
    }
    Ok(code)
}
