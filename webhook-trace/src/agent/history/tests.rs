use std::{fs, path::Path};

use bytemuck::Zeroable;
use webhook_trace_common::{outcome::Outcome, record::OutcomeRecord};

use super::*;
use crate::{agent::observation::Identity, model::Event, sensor::DropReasons};

const MIB: u64 = 1 << 20;

struct Opened(SharedHistory, Option<Saver>);

impl Opened {
    fn lock(&self) -> MutexGuard<'_, History> {
        self.0.lock()
    }

    fn flush(&mut self) {
        self.1.iter_mut().for_each(Saver::flush);
    }
}

fn open(log: Option<(&Path, u64)>) -> Opened {
    let narrator = Narrator {
        node: "worker".to_owned(),
        drop_reasons: DropReasons::default(),
    };
    let log = log.map(|(directory, limit)| (directory.join("history.jsonl"), limit));
    let (history, saver) = History::open(narrator, log);
    Opened(history, saver)
}

fn refuse(history: &Opened, backend: &str, connections: std::ops::Range<u32>) {
    let identity = Arc::new(Identity {
        name: backend.into(),
        webhooks: Arc::default(),
    });
    for connection in connections {
        let mut record = OutcomeRecord::zeroed();
        (record.verdict, record.origin.connection) = (Outcome::Refused as u8, connection);
        let observation = Observation {
            records: [record].into(),
            identity: identity.clone(),
            placement: None,
            is_untranslated: true,
            sharing: None,
        };
        history
            .lock()
            .add_observation(observation, |_| Timestamp::now().as_nanosecond());
    }
}

fn everything(name: Option<&str>) -> Selection {
    Selection {
        until: Timestamp::MAX,
        name: name.map(str::to_owned),
        since: Timestamp::MIN,
        limit: None,
        failures: false,
    }
}

fn read(history: &Opened, selection: &Selection, mut cursor: u64) -> Vec<Event> {
    let history = history.lock();
    let mut events = Vec::new();
    while cursor < history.last_seq {
        let page = history.events(selection, cursor, history.last_seq);
        events.extend(page.events.into_iter().map(|(_, event)| event));
        cursor = page.cursor;
    }
    events
}

fn connections(events: &[Event]) -> Vec<u32> {
    events
        .iter()
        .map(|event| u32::from_str_radix(&event.connection, 16).unwrap())
        .collect()
}

#[test]
fn pages_give_every_event_once_and_in_order() {
    let history = open(None);
    for round in 0..10 {
        refuse(
            &history,
            ["a", "b", "c"][round as usize % 3],
            round * 100..(round + 1) * 100,
        );
    }
    assert_eq!(
        connections(&read(&history, &everything(None), 0)),
        (0..1_000).collect::<Vec<_>>()
    );
    let latest = Selection {
        limit: Some(1),
        ..everything(None)
    };
    assert_eq!(connections(&read(&history, &latest, 0)), [799, 899, 999]);
}

#[test]
fn a_storm_pushes_out_only_its_own_past_and_a_follower_hears_of_it() {
    let history = open(None);
    refuse(&history, "quiet", 0..10);
    let cursor = history.lock().last_seq;
    refuse(&history, "storm", 0..100_000);
    assert_eq!(read(&history, &everything(Some("quiet")), 0).len(), 10);
    let history = history.lock();
    let lost = history.evicted_failures.iter();
    let lost: Vec<_> = lost.map(|(name, it)| (&**name, it.count)).collect();
    assert_eq!(lost, [("storm", history.evicted)]);
    assert_eq!(history.len as u64 + history.evicted, 100_010);
    assert!(history.len <= CAPACITY);
    assert!(
        history
            .events(&everything(None), cursor, history.last_seq)
            .gap
    );
    assert!(
        !history
            .events(&everything(Some("quiet")), cursor - 5, history.last_seq)
            .gap
    );
}

#[test]
fn a_long_storm_stays_within_the_disk_limit_and_spares_the_others() {
    let directory = tempfile::tempdir().unwrap();
    let mut history = open(Some((directory.path(), MIB)));
    refuse(&history, "quiet", 0..10);
    for round in 0..100 {
        refuse(&history, "storm", round * 100..(round + 1) * 100);
        history.flush();
        let used: u64 = fs::read_dir(directory.path())
            .unwrap()
            .map(|file| file.unwrap().metadata().unwrap().len())
            .sum();
        assert!(used <= MIB);
    }
    assert!(history.lock().unsaved > 0);
    let reopened = open(Some((directory.path(), MIB)));
    assert_eq!(
        connections(&read(&reopened, &everything(Some("quiet")), 0)),
        (0..10).collect::<Vec<_>>()
    );
    let storm = connections(&read(&reopened, &everything(Some("storm")), 0));
    assert!(storm.is_sorted() && storm.last() == Some(&9_999));
}

#[test]
fn a_cursor_outlives_a_restart_and_a_torn_record() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("history.jsonl");
    let mut history = open(Some((directory.path(), MIB)));
    refuse(&history, "a", 0..2);
    let cursor = history.lock().last_seq;
    refuse(&history, "a", 2..5);
    history.flush();
    let bytes = fs::read(&path).unwrap();
    fs::write(&path, &bytes[..bytes.len() - 40]).unwrap();

    let mut history = open(Some((directory.path(), MIB)));
    refuse(&history, "a", 5..6);
    history.flush();
    let history = open(Some((directory.path(), MIB)));
    let cursor = history.lock().resume_from(cursor);
    assert_eq!(
        connections(&read(&history, &everything(None), cursor)),
        [2, 3, 5]
    );
}

#[test]
fn a_file_that_is_not_ours_to_read_is_kept() {
    for (contents, kept_as) in [
        ("{\"version\":99}\nfuture\n", "history.jsonl"),
        ("garbage", "history.jsonl.unreadable"),
    ] {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("history.jsonl"), contents).unwrap();
        let mut history = open(Some((directory.path(), MIB)));
        refuse(&history, "a", 0..1);
        history.flush();
        assert_eq!(read(&history, &everything(None), 0).len(), 1);
        assert_eq!(
            fs::read_to_string(directory.path().join(kept_as)).unwrap(),
            contents
        );
    }
}

#[test]
fn format_1_opens_whole() {
    let sample = include_str!("../../../tests/formats/state-v1/history.jsonl");
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("history.jsonl"), sample).unwrap();
    let history = open(Some((directory.path(), MIB)));
    let lines = sample
        .lines()
        .map(|line| serde_json::from_str(line).unwrap());
    let mut lines: Vec<serde_json::Value> = lines.collect();
    // One write holds each backend's entries together.
    lines.sort_by_key(|line| line["seq"].as_u64());
    let stored =
        |field: &str| -> Vec<_> { lines.iter().filter_map(|line| line.get(field)).collect() };
    assert!(!stored("event").is_empty() && !stored("change").is_empty());
    assert_eq!(
        serde_json::json!(read(&history, &everything(None), 0)),
        serde_json::json!(stored("event"))
    );
    assert_eq!(
        serde_json::json!(history.lock().changes(&everything(None))),
        serde_json::json!(stored("change"))
    );
}

#[test]
fn entries_that_come_and_go_during_a_write_damage_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let Opened(shared, saver) = open(Some((directory.path(), MIB / 4)));
    let (history, mut saver) = (Opened(shared, None), saver.unwrap());
    refuse(&history, "quiet", 0..10);
    std::thread::scope(|scope| {
        let storm = scope.spawn(|| refuse(&history, "storm", 0..200_000));
        while !storm.is_finished() {
            saver.flush();
        }
    });
    saver.flush();
    for history in [history, open(Some((directory.path(), MIB / 4)))] {
        assert_eq!(read(&history, &everything(Some("quiet")), 0).len(), 10);
        let storm = connections(&read(&history, &everything(Some("storm")), 0));
        assert!(storm.is_sorted_by(|a, b| a < b) && storm.last() == Some(&199_999));
    }
}
