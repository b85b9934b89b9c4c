//! Two ways to find a tool's whole cost, in the kernel and in its process, on a noisy machine.
//!
//! A virtual machine's speed changes by a third from one second to the next. So fixed work that no
//! tool sees runs between the steps, and all times are scaled to the usual speed of that work.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use webhook_trace_lab::cluster::Node;

use crate::figures::Rounds;
use crate::stand::on_node;
use crate::tool::Running;

/// Long enough for any tool to have read what the work left for it.
const CATCH_UP: Duration = Duration::from_millis(220);
const WARM_UPS: usize = 4;

fn pin(thread: i32) -> Result<()> {
    let mut first = CpuSet::new();
    first.set(0)?;
    Ok(sched_setaffinity(Pid::from_raw(thread), &first)?)
}

/// Runs `work` on the same core as these tools.
fn on_one_core<'a, T: Send>(
    tools: impl IntoIterator<Item = &'a Running>,
    work: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    for process in tools.into_iter().flat_map(|tool| &tool.process) {
        for thread in fs::read_dir(format!("/proc/{}/task", process.id()))? {
            // A thread may just have ended.
            let _ = pin(thread?.file_name().to_string_lossy().parse()?);
        }
    }
    let ended = scope(|scope| scope.spawn(|| pin(0).and_then(|()| work())).join());
    ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn cpu_nanos(tools: &[Running]) -> Result<f64> {
    let processes = tools.iter().filter(|tool| tool.process.is_some());
    let seconds = processes.map(|tool| tool.usage().cpu_seconds());
    Ok(seconds.sum::<Result<f64>>()? * 1e9)
}

fn nanos(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let began = Instant::now();
    work()?;
    Ok(began.elapsed().as_nanos() as f64)
}

/// Like the work that is measured, it makes sockets and passes data, but it uses no network.
fn fixed_work() -> Result<()> {
    let (mut one, mut other) = UnixStream::pair()?;
    one.write_all(&[0; 64])?;
    Ok(other.read_exact(&mut [0; 64])?)
}

/// By how much a time is to be multiplied, if the fixed work took these times beside it.
fn scale(fixed: &Rounds) -> f64 {
    static USUAL: OnceLock<f64> = OnceLock::new();
    USUAL.get_or_init(|| fixed.median()) / fixed.median()
}

/// The nanoseconds of one step.
#[derive(Clone, Copy)]
pub struct Cost {
    pub whole: f64,
    /// The part that the tools' processes took.
    pub in_process: f64,
}

/// The cost of one step in each of several places that differ only in their tools. The
/// places take turns, so whatever else the machine does hits them all.
///
/// A tracepoint fires for the whole kernel, so its cost is in every place's time.
pub fn in_turns<P: Send>(
    places: &mut [P],
    tools: &[Vec<Running>],
    steps: usize,
    step: impl Fn(&mut P) -> Result<()> + Send,
) -> Result<Vec<Cost>> {
    let cpu = || tools.iter().map(|tools| cpu_nanos(tools));
    let before = cpu().collect::<Result<Vec<_>>>()?;
    let (times, fixed) = on_one_core(tools.iter().flatten(), move || {
        let (mut times, mut fixed) = (vec![Rounds::default(); places.len()], Rounds::default());
        let mut order: Vec<_> = (0..places.len()).collect();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..steps {
            random.shuffle(&mut order);
            for &at in &order {
                times[at].0.push(nanos(|| step(&mut places[at]))?);
            }
            // The first run only warms the caches.
            fixed_work()?;
            fixed.0.push(nanos(fixed_work)?);
        }
        Ok((times, fixed))
    })?;
    sleep(CATCH_UP);
    let cost = |((times, before), after): ((&Rounds, f64), Result<f64>)| {
        let in_process = (after? - before) / steps as f64 * scale(&fixed);
        let whole = times.median() * scale(&fixed) + in_process;
        Ok(Cost { whole, in_process })
    };
    times.iter().zip(before).zip(cpu()).map(cost).collect()
}

/// The nanoseconds of one step on `node`, with these tools anywhere.
pub fn of_step(
    tools: &[Running],
    node: &Node,
    steps: usize,
    mut step: impl FnMut() -> Result<()> + Send,
) -> Result<f64> {
    /// Work that the kernel puts off, such as freeing memory, then still counts.
    const BATCH: usize = 25;
    let batch = |step: &mut dyn FnMut() -> Result<()>| {
        anyhow::Ok(nanos(|| (0..BATCH).try_for_each(|_| step()))? / BATCH as f64)
    };
    let (before, mut times, mut fixed) = (cpu_nanos(tools)?, Rounds::default(), Rounds::default());
    on_one_core(tools, || {
        on_node(node, || {
            for _ in 0..steps / BATCH {
                times.0.push(batch(&mut step)?);
                fixed.0.push(batch(&mut fixed_work)?);
            }
            Ok(())
        })
    })?;
    if !tools.is_empty() {
        sleep(CATCH_UP);
    }
    let in_kernel = times.over(&fixed).median() * fixed.median();
    Ok((in_kernel + (cpu_nanos(tools)? - before) / steps as f64) * scale(&fixed))
}

/// One step with no tool, and what the tools add to it, in nanoseconds.
#[derive(Default)]
pub struct Switched {
    pub bare: Rounds,
    pub added: Rounds,
}

impl Switched {
    /// Measures with the tools, ends them, and at once measures again.
    pub fn add_round(
        &mut self,
        tools: Vec<Running>,
        measure: impl Fn(&[Running]) -> Result<f64>,
    ) -> Result<()> {
        // The first steps fill the caches, the tools' buffers and the agent's history.
        for _ in 0..WARM_UPS {
            measure(&tools)?;
        }
        let with = measure(&tools)?;
        drop(tools);
        sleep(CATCH_UP);
        let without = measure(&[])?;
        self.bare.0.push(without);
        self.added.0.push(with - without);
        Ok(())
    }
}
