//! Keeps the objects current. Watches say which to read again.

use std::{collections::BTreeSet, convert::Infallible, time::Duration};

use futures::{
    FutureExt, StreamExt,
    future::{select_all, try_join_all},
    join,
    stream::{self, LocalBoxStream, SelectAll},
};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::{
    cluster::index::{SERVICE_NAME_LABEL, slice_selector},
    evidence::{
        Collector, Sources, Which,
        api::Unread,
        changes::{Changes, Watched},
        objects::{gap::Gap, specs::SMALL_KINDS},
    },
    model::WebhookKind,
};

/// A proxy may hold a watch back for ever.
const WATCH_TIMEOUT: Duration = Duration::from_secs(5);
const READ_TIMEOUT: Duration = Duration::from_mins(1);
/// Lets changes that come together be read together.
const SPACING: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_secs(2);
/// Nothing watches pods, nodes and NetworkPolicies.
const UNWATCHED: Duration = Duration::from_mins(5);
const CRD_POLL: Duration = Duration::from_mins(1);

/// `poll` is how often to read what cannot be watched.
pub async fn follow<S: Sources>(collector: &Collector<S>, poll: Duration) -> Infallible {
    let conversions = async {
        collector.until(|| collector.wants_conversions()).await;
        follow_specs(collector, &WebhookKind::Conversion, poll.max(CRD_POLL)).await
    };
    let small = SMALL_KINDS
        .iter()
        .map(|kind| follow_specs(collector, kind, poll).boxed_local());
    let others = [
        conversions.boxed_local(),
        follow_backends(collector, poll).boxed_local(),
    ];
    select_all(small.chain(others)).await.0
}

async fn watch<S: Sources>(collector: &Collector<S>, watched: Watched) -> Result<Changes, Unread> {
    let opened = timeout(WATCH_TIMEOUT, collector.sources.watch(&watched)).await;
    opened.unwrap_or(Err(Unread::Unanswered))
}

async fn follow_specs<S: Sources>(
    collector: &Collector<S>,
    kind: &WebhookKind,
    poll: Duration,
) -> Infallible {
    let read = async |name: Option<&str>| {
        let limit = if *kind == WebhookKind::Conversion {
            UNWATCHED
        } else {
            READ_TIMEOUT
        };
        let read = timeout(limit, collector.refresh_specs(kind, name)).await;
        read.inspect_err(|_| collector.give_up_on_specs(kind))
            .unwrap_or(Err(Unread::Unanswered))
    };
    collector.expect_specs(kind);
    loop {
        let changes = watch(collector, Watched::Definitions(kind.clone())).await;
        let began = Instant::now();
        let pause = match (read(None).await, changes) {
            (Ok(()), Ok(changes)) => {
                let mut batches = changes.ready_chunks(64);
                while let Some(batch) = batches.next().await {
                    let names = batch
                        .into_iter()
                        .filter_map(|it| it.name)
                        .collect::<BTreeSet<_>>();
                    if try_join_all(names.iter().map(|name| read(Some(name))))
                        .await
                        .is_err()
                    {
                        break;
                    }
                    sleep(SPACING).await;
                }
                // A watch that keeps breaking must cost no more than none.
                poll.saturating_sub(began.elapsed())
                    .min(RETRY.max(poll / 4))
            }
            (Err(Unread::Forbidden | Unread::NoCluster(_)), _) => UNWATCHED,
            (Err(_), _) => RETRY.min(poll),
            (Ok(()), Err(_)) => poll.max(began.elapsed() * 4),
        };
        sleep(pause).await;
    }
}

/// The namespace and name of a Service that changed, or `None` when a watch has ended.
type ServiceChanges = LocalBoxStream<'static, Option<(String, String)>>;

fn by_service(changes: Changes) -> ServiceChanges {
    let services = changes.map(|changed| {
        let owner = changed
            .labels
            .and_then(|mut it| it.remove(SERVICE_NAME_LABEL));
        Some((
            changed.namespace.unwrap_or_default(),
            owner.or(changed.name).unwrap_or_default(),
        ))
    });
    services.chain(stream::iter([None])).boxed_local()
}

async fn follow_backends<S: Sources>(collector: &Collector<S>, poll: Duration) -> Infallible {
    collector.until(|| collector.has_definitions()).await;
    loop {
        let api_servers = ("default".to_owned(), "kubernetes".to_owned());
        let mut watched = &collector.services() | &[api_servers.clone()].into();
        let (services, slices) = join!(
            watch(collector, Watched::Services),
            watch(collector, Watched::Slices(slice_selector(&watched)))
        );
        let is_watching = services.is_ok() && slices.is_ok();
        let mut changes = [services, slices]
            .into_iter()
            .flatten()
            .map(by_service)
            .collect::<SelectAll<_>>();
        let began = Instant::now();
        // While the API server is away, what was read before is better than nothing.
        if collector.objects().stale.is_none() {
            let _ = timeout(READ_TIMEOUT, async {
                join!(collector.refresh_callers(), read(collector, Which::All))
            })
            .await;
        }
        let soonest = Instant::now() + poll.max(began.elapsed() * 4);
        loop {
            let objects = collector.objects();
            let is_whole =
                objects.stale.is_none() && objects.gaps.iter().all(|gap| !is_worth_retrying(gap));
            let due = if is_watching && is_whole {
                began + UNWATCHED
            } else {
                soonest
            };
            tokio::select! {
                () = sleep_until(due) => break,
                () = collector.until(|| collector.has_unread_backends()) => {
                    let new = &collector.services() - &watched;
                    if is_watching && !new.is_empty() {
                        let more = watch(collector, Watched::Slices(slice_selector(&new))).await;
                        changes.push(by_service(more.unwrap_or_else(|_| stream::empty().boxed_local())));
                        watched.extend(new);
                    }
                    let _ = timeout(READ_TIMEOUT, read(collector, Which::Unread)).await;
                }
                Some(first) = changes.next() => {
                    sleep(SPACING).await;
                    let more = std::iter::from_fn(|| changes.next().now_or_never()?);
                    let Some(touched) = [first].into_iter().chain(more).collect::<Option<BTreeSet<_>>>() else {
                        sleep_until((Instant::now() + RETRY).min(soonest)).await;
                        break;
                    };
                    if touched.contains(&api_servers) {
                        let _ = timeout(READ_TIMEOUT, collector.refresh_callers()).await;
                    }
                    let _ = timeout(READ_TIMEOUT, read(collector, Which::Behind(&touched))).await;
                }
            }
        }
    }
}

/// The definitions have loops of their own.
fn is_worth_retrying(gap: &Gap) -> bool {
    !gap.is_forbidden() && !gap.is_of_definitions()
}

async fn read<S: Sources>(collector: &Collector<S>, which: Which<'_>) {
    collector.refresh_backends(which).await;
    collector.refresh_surroundings(which).await;
}
