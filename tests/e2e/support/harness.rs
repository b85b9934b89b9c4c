//! Runs tests side by side on shared clusters, one cluster after another.
//!
//! A cluster starts when the first selected test needs it, and stops after the last.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, anyhow};
use libtest_mimic::{Arguments, Trial};
use webhook_trace_lab::scenario::Mode;
use webhook_trace_lab::site::Site;

use super::{Cluster, Lanes};

/// Tests mostly wait for timeouts, so far more can run than there are cores.
const THREADS: usize = 48;
/// More timed tests at once would measure each other on a machine with two cores.
static TIMED: Lanes<2> = Lanes::new();

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Pace {
    /// Measures time, so it runs before the crowd.
    Timed,
    /// Starts processes that need much CPU, which would upset the crowd's timeouts.
    Heavy,
    /// Sleeps for long, so later tests do not wait for it.
    Lingering,
    Crowd,
    /// Runs `why`, whose deadlines the crowd would upset.
    Asking,
    /// Gives a node a device that would show in what `why` says of the others.
    Arming,
}

type Work = Box<dyn FnOnce(&Schedule) -> Result<()> + Send>;
type Stage = (Option<Mode>, Pace);

/// Stages with the same key share a cluster. One cluster has too few pod addresses for all the
/// tests of the main mode.
fn cluster_key((mode, pace): Stage) -> (Option<Mode>, bool) {
    (mode, mode == Some(Mode::Iptables) && pace >= Pace::Asking)
}

pub struct Test {
    name: String,
    mode: Option<Mode>,
    pace: Pace,
    work: Work,
}

impl Test {
    pub fn on(
        mode: Mode,
        pace: Pace,
        name: &str,
        test: impl FnOnce(&Cluster) -> Result<()> + Send + 'static,
    ) -> Self {
        Self {
            name: format!("{}::{name}", mode.name()),
            mode: Some(mode),
            pace,
            work: Box::new(move |schedule| test(&*schedule.cluster(mode, pace)?)),
        }
    }

    /// A test that gets an empty site instead of a cluster.
    pub fn alone(pace: Pace, name: &str, test: fn(&Site) -> Result<()>) -> Self {
        let site = name.replace("::", "-");
        Self {
            name: name.to_owned(),
            mode: None,
            pace,
            work: Box::new(move |_| test(&Site::create(&site)?)),
        }
    }
}

type Started = Result<Arc<Cluster>, String>;

#[derive(Default)]
struct Schedule {
    unfinished: Mutex<BTreeMap<Stage, usize>>,
    progress: Condvar,
    clusters: Mutex<BTreeMap<(Option<Mode>, bool), Started>>,
}

impl Schedule {
    fn cluster(&self, mode: Mode, pace: Pace) -> Result<Arc<Cluster>> {
        let start = || {
            let suffix = if cluster_key((Some(mode), pace)).1 {
                "-why"
            } else {
                ""
            };
            Cluster::start(&(mode.name() + suffix), mode.options())
                .map(Arc::new)
                .map_err(|error| format!("{error:#}"))
        };
        let started = lock(&self.clusters)
            .entry(cluster_key((Some(mode), pace)))
            .or_insert_with(start)
            .clone();
        started.map_err(|error| anyhow!("the cluster did not start: {error}"))
    }

    fn wait_for_turn(&self, stage: Stage) -> Turn<'_> {
        let held_up = |unfinished: &mut BTreeMap<Stage, usize>| {
            let mut earlier = unfinished.range(..stage);
            earlier.any(|((_, pace), count)| *count > 0 && *pace != Pace::Lingering)
        };
        drop(self.progress.wait_while(lock(&self.unfinished), held_up));
        Turn {
            schedule: self,
            stage,
        }
    }
}

/// Ends a test's turn even if it panics.
struct Turn<'a> {
    schedule: &'a Schedule,
    stage: Stage,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut unfinished = lock(&self.schedule.unfinished);
        *unfinished.entry(self.stage).or_default() -= 1;
        let key = cluster_key(self.stage);
        let in_use = unfinished
            .iter()
            .any(|(other, count)| cluster_key(*other) == key && *count > 0);
        drop(unfinished);
        if !in_use {
            lock(&self.schedule.clusters).remove(&key);
        }
        self.schedule.progress.notify_all();
    }
}

pub fn run(mut arguments: Arguments, mut tests: Vec<Test>) -> ExitCode {
    arguments.test_threads.get_or_insert(THREADS);
    // Threads take tests in this order, so none waits for a test that has no thread.
    tests.sort_by_key(|test| (test.mode, test.pace));
    let schedule = Arc::new(Schedule::default());
    let mut trials = Vec::new();
    for Test {
        name,
        mode,
        pace,
        work,
    } in tests
    {
        let shared = Arc::clone(&schedule);
        let trial = Trial::test(name.clone(), move || {
            let _turn = shared.wait_for_turn((mode, pace));
            let _lane = (pace == Pace::Timed).then(|| TIMED.enter());
            // Told at once too, since the summary may be minutes away.
            let worked = work(&shared).inspect_err(|error| eprintln!("{name}: {error:#}"));
            worked.map_err(|error| format!("{error:#}").into())
        });
        if !arguments.is_filtered_out(&trial) {
            *lock(&schedule.unfinished).entry((mode, pace)).or_default() += 1;
        }
        trials.push(trial);
    }
    libtest_mimic::run(&arguments, trials).exit_code()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
