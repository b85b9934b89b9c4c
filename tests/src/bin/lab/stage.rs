//! `lab stage`.

use std::thread;

use anyhow::{Result, ensure};
use webhook_trace_lab::cluster::Lab;
use webhook_trace_lab::scenario::{Mode, Scenario, catalog};

pub fn run(mode: Mode, names: &[String]) -> Result<()> {
    let mut scenarios = catalog::all();
    scenarios.retain(|scenario| scenario.modes.contains(&mode));
    for name in names {
        let known = scenarios.iter().any(|scenario| scenario.name == *name);
        ensure!(
            known,
            "no scenario named {name} runs in the mode {}",
            mode.name()
        );
    }
    scenarios.retain(|scenario| names.is_empty() || names.contains(&scenario.name));

    eprintln!("Starting the cluster");
    let lab = Lab::start(&mode.name(), mode.options())?;
    let mut failed = 0;
    for batch in scenarios.chunks(40) {
        failed += thread::scope(|scope| {
            let plays: Vec<_> = batch
                .iter()
                .map(|one| scope.spawn(|| play(&lab, one)))
                .collect();
            plays
                .into_iter()
                .map(|play| usize::from(!play.join().unwrap_or(false)))
                .sum::<usize>()
        });
    }
    ensure!(
        failed == 0,
        "{failed} of {} did not go as expected",
        scenarios.len()
    );
    Ok(())
}

fn play(lab: &Lab, scenario: &Scenario) -> bool {
    let installed = scenario.setup.install(lab, &scenario.name);
    let replies = installed.and_then(|mut installed| scenario.play(&mut installed));
    match &replies {
        Ok(replies) => println!("{}: {replies:?}", scenario.name),
        Err(error) => println!("{}: FAILED: {error:#}", scenario.name),
    }
    replies.is_ok()
}
