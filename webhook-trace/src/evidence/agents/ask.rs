//! Asks many agents, a bounded number at a time. The answers come in the agents' order.

use std::{pin::pin, time::Duration};

use anyhow::{Context, Result};
use futures::{StreamExt, future::join_all, stream};
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout, timeout_at},
};

use super::AT_ONCE;

/// An agent that takes longer is still waited for, but no longer keeps the next from being asked.
const TURN: Duration = Duration::from_millis(500);

pub async fn ask_all<'a, A, T, F>(agents: &'a [A], ask: impl Fn(&'a A) -> F) -> Vec<T>
where
    F: Future<Output = T>,
{
    let asked: Vec<_> = agents.iter().map(ask).collect();
    stream::iter(asked).buffered(AT_ONCE).collect().await
}

/// Ends within `time_limit` however many are silent, if `ask` keeps to the time that it is given.
pub async fn ask_all_within<'a, A, T, F>(
    time_limit: Duration,
    agents: &'a [A],
    ask: impl Fn(&'a A, Duration) -> F,
) -> Vec<Result<T>>
where
    F: Future<Output = Result<T>>,
{
    let (deadline, turns) = (Instant::now() + time_limit, Semaphore::new(AT_ONCE));
    let answers = agents.iter().map(async |agent| {
        let turn = timeout_at(deadline, turns.acquire()).await.ok();
        let left = deadline.saturating_duration_since(Instant::now());
        let turn = turn.filter(|_| !left.is_zero()).context(
            "it was not asked, as the others took all the time. Name one webhook to ask fewer",
        )??;
        let mut answer = pin!(ask(agent, left));
        if let Ok(answer) = timeout(TURN, &mut answer).await {
            return answer;
        }
        drop(turn);
        answer.await
    });
    join_all(answers).await
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    const LIMIT: Duration = Duration::from_secs(3);

    /// Each agent is how many milliseconds it takes to answer.
    async fn ask(agents: &[u64]) -> (Vec<Result<()>>, Duration) {
        let began = Instant::now();
        let answers = ask_all_within(LIMIT, agents, async |&takes, left| {
            Ok(timeout(left, sleep(Duration::from_millis(takes))).await?)
        });
        (answers.await, began.elapsed())
    }

    #[tokio::test(start_paused = true)]
    async fn sound_agents_are_asked_sixteen_at_a_time() {
        let (answers, took) = ask(&[100; 160]).await;
        assert!(answers.iter().all(Result::is_ok));
        assert_eq!(took, Duration::from_secs(1));
    }

    #[tokio::test(start_paused = true)]
    async fn silent_agents_share_one_deadline_and_let_others_pass() {
        let (answers, took) = ask(&[&[60_000; 80][..], &[100]].concat()).await;
        assert_eq!(answers.iter().position(Result::is_ok), Some(80));
        assert_eq!(took, LIMIT);
    }

    #[tokio::test(start_paused = true)]
    async fn an_agent_whose_turn_never_came_is_not_called_silent() {
        let (answers, took) = ask(&[60_000; 200]).await;
        let errors = answers.into_iter().filter_map(Result::err);
        let unasked = errors.filter(|why| why.to_string().contains("not asked"));
        assert_eq!((unasked.count(), took), (200 - 96, LIMIT));
    }
}
