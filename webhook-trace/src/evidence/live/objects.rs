//! Keeps the objects current. Watches say when to read again, and how much.

use std::{collections::HashSet, convert::Infallible, future::pending, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use crate::{
    cluster::{Index, Update, Watcher},
    evidence::{
        Question, Sources,
        objects::{self, Objects, gap::Gap},
    },
    model::Backend,
};

/// Watches that are up by then spare a second read.
const HEAD_START: Duration = Duration::from_millis(300);
const SPACING: Duration = Duration::from_millis(500);
/// Nothing watches pods, nodes and NetworkPolicies.
const UNWATCHED: Duration = Duration::from_mins(5);

#[derive(Clone)]
pub struct Followed {
    /// The latest that could be read, or why none could.
    pub objects: Result<Objects, String>,
    /// Why they may be out of date.
    pub stale: Option<String>,
}

/// `poll` is how often to read while the watches do not work.
pub async fn follow(
    sources: &Sources,
    question: &Question,
    poll: Duration,
    out: &watch::Sender<Option<Followed>>,
) -> Infallible {
    let mut current = Followed {
        objects: Err(String::new()),
        stale: None,
    };
    let Ok(api) = &sources.api else {
        current.objects = sources.objects(question).await;
        out.send_replace(Some(current));
        return pending().await;
    };
    let mut watcher = Watcher::start(api.client.clone(), true);
    let (mut earliest, mut due) = (Instant::now(), Instant::now() + HEAD_START);
    // The backends to read again, or `None` for everything.
    let (mut changed, mut last) = (None::<HashSet<String>>, None::<Update>);
    let mut is_watching = false;
    loop {
        tokio::select! {
            update = watcher.next() => {
                let was_watching = is_watching;
                is_watching = update.index.is_some() && update.stale.is_none();
                if is_watching || was_watching {
                    let more = last.as_ref().filter(|_| is_watching && was_watching);
                    let more = more.and_then(|last| difference(last, &update));
                    changed = changed.zip(more).map(|(some, more)| &some | &more);
                    due = due.min(earliest);
                }
                last = Some(update);
            }
            () = sleep_until(due) => {
                let began = Instant::now();
                match (changed.replace(HashSet::new()), &mut current.objects) {
                    (Some(names), Ok(objects)) if !names.is_empty() && current.stale.is_none() => {
                        objects::refresh(api, objects, |name| names.contains(name)).await;
                    }
                    (_, held) => match sources.objects(question).await {
                        Err(why) if held.is_ok() => current.stale = Some(why),
                        read => (*held, current.stale) = (read, None),
                    },
                }
                // A cluster that changes all the time gets a fifth of our time at most.
                earliest = Instant::now() + SPACING.max(began.elapsed() * 4).min(poll);
                let is_whole = current.objects.as_ref().is_ok_and(is_whole) && current.stale.is_none();
                due = Instant::now() + if is_watching && is_whole { UNWATCHED } else { poll };
                out.send_replace(Some(current.clone()));
            }
        }
    }
}

/// Whether reading again could add nothing. What is forbidden stays so.
fn is_whole(objects: &Objects) -> bool {
    objects.gaps.iter().all(Gap::is_forbidden)
}

/// The backends whose addresses changed, or `None` if it was something else that did.
fn difference(old: &Update, new: &Update) -> Option<HashSet<String>> {
    let (before, after): (&Index, &Index) = old.index.as_ref().zip(new.index.as_ref())?;
    let pairs = || before.backends.iter().zip(&after.backends);
    let is_same = |(a, b): (&Backend, &Backend)| a.name == b.name && a.webhooks == b.webhooks;
    let changed = pairs().filter(|(a, b)| a != b).map(|(a, _)| a.name.clone());
    let changed: HashSet<_> = changed.collect();
    (old.edits == new.edits
        && before.backends.len() == after.backends.len()
        && before.api_servers == after.api_servers
        && pairs().all(is_same)
        && !changed.is_empty())
    .then_some(changed)
}
