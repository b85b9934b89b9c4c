//! Follows many agents at once. Each is resumed from its cursor, so nothing is lost or repeated.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use anyhow::Result;
use futures::TryStreamExt;
use tokio::{
    sync::{Semaphore, mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};

use super::{AT_ONCE, Agent, Query};
use crate::{evidence::When, model::Event};

const RETRY: Duration = Duration::from_secs(1);
/// Endpoints move to other nodes.
const LOOK_AGAIN: Duration = Duration::from_secs(15);
/// An agent's pod comes back under a new name.
const LOOK_AGAIN_IF_MISSING: Duration = Duration::from_secs(3);

pub enum Notice {
    Event(Box<Event>),
    Lost {
        agent: String,
        why: String,
    },
    Back {
        agent: String,
    },
    /// The agent had to discard events that we had not read.
    Gap {
        agent: String,
    },
}

/// Each agent comes with the cursor that its history ended at, or `None` if it was not reached.
/// `find` lists the agents again.
pub async fn follow(
    query: Query,
    agents: Vec<(Agent, Option<String>)>,
    find: impl AsyncFn() -> Vec<Agent>,
    notices: mpsc::Sender<Notice>,
) -> Infallible {
    let (trouble, mut troubled) = watch::channel(());
    let shared = Arc::new(Shared {
        notices,
        trouble,
        dialling: Semaphore::new(AT_ONCE),
        started: Instant::now(),
        query,
    });
    let mut tasks = JoinSet::new();
    let mut routes = HashMap::new();
    let mut found: Vec<_> = agents
        .into_iter()
        .map(|(agent, cursor)| (agent, cursor.is_none(), cursor))
        .collect();
    loop {
        for (agent, is_lost, cursor) in found {
            let route = routes.entry(agent.label.clone()).or_insert_with(|| {
                let (route, current) = watch::channel(agent.clone());
                tasks.spawn(follow_one(shared.clone(), current, cursor, is_lost));
                route
            });
            route.send_replace(agent);
        }
        let looked = Instant::now();
        let _ = tokio::time::timeout(LOOK_AGAIN, troubled.changed()).await;
        sleep_until(looked + LOOK_AGAIN_IF_MISSING).await;
        let agents = find().await;
        found = agents
            .into_iter()
            .map(|agent| (agent, false, None))
            .collect();
    }
}

struct Shared {
    notices: mpsc::Sender<Notice>,
    trouble: watch::Sender<()>,
    dialling: Semaphore,
    started: Instant,
    query: Query,
}

async fn follow_one(
    shared: Arc<Shared>,
    route: watch::Receiver<Agent>,
    mut cursor: Option<String>,
    mut is_lost: bool,
) {
    loop {
        let agent = route.borrow().clone();
        let ended = read(&shared, &agent, &mut cursor, &mut is_lost).await;
        shared.trouble.send_replace(());
        if !std::mem::replace(&mut is_lost, true) {
            let why = ended.map_or_else(
                |error| format!("{error:#}"),
                |()| "it closed the connection".to_owned(),
            );
            let _ = shared
                .notices
                .send(Notice::Lost {
                    agent: agent.label,
                    why,
                })
                .await;
        }
        sleep(RETRY).await;
    }
}

async fn read(
    shared: &Shared,
    agent: &Agent,
    cursor: &mut Option<String>,
    is_lost: &mut bool,
) -> Result<()> {
    // The window began when we did, however long this agent has been away.
    let query = Query {
        since: shared.query.since.map(|since| match since {
            When::Ago(_) => since.earlier(shared.started.elapsed()),
            When::At(_) => since,
        }),
        cursor: cursor.clone(),
        ..shared.query.clone()
    };
    let turn = shared.dialling.acquire().await?;
    let mut lines = std::pin::pin!(agent.lines(&query, true).await?);
    drop(turn);
    while let Some(line) = lines.try_next().await? {
        let back = std::mem::take(is_lost).then(|| Notice::Back {
            agent: agent.label.clone(),
        });
        let gap = line.gap.then(|| Notice::Gap {
            agent: agent.label.clone(),
        });
        for notice in [
            back,
            gap,
            line.event.map(|event| Notice::Event(event.into())),
        ]
        .into_iter()
        .flatten()
        {
            shared
                .notices
                .send(notice)
                .await
                .map_err(|_| anyhow::anyhow!("nobody is reading"))?;
        }
        *cursor = Some(line.cursor);
    }
    Ok(())
}
