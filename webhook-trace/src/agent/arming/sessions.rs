//! Keeps the taps attached for exactly as long as some client is there, and hands each its packets.

use std::{collections::HashMap, convert::Infallible, mem, time::Duration};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use jiff::Timestamp;
use tokio::{
    sync::{OwnedSemaphorePermit, mpsc, oneshot},
    task::spawn_blocking,
    time::{Instant, timeout},
};
use webhook_trace_common::{
    address::Address,
    tap::{Armed, Novelty, PacketRecord},
};

use super::{
    outbox::Outbox,
    packet::{self, Label},
};
use crate::{
    agent::tracer::Shared,
    model::{PacketLine, TapReport},
    sensor::{Attached, Clock, DropReasons, Taps},
};

/// At the most that the taps report for long, the ring buffer lasts three times as long.
const REPORT_INTERVAL: Duration = Duration::from_millis(200);
/// Of one session.
const MOST_PACKETS: u64 = 200_000;

pub(super) struct Request {
    pub(super) session: Session,
    pub(super) armed: oneshot::Sender<Result<()>>,
}

pub(super) struct Session {
    backends: Vec<String>,
    wants_all: bool,
    ends: Instant,
    chunks: mpsc::Sender<Bytes>,
    labels: foldhash::HashMap<Address, Label>,
    outbox: Outbox,
    packets: u64,
    /// What the taps had lost before it began.
    lost_earlier: u64,
    unread: u64,
    _place: OwnedSemaphorePermit,
}

impl Session {
    pub(super) fn new(
        backends: Vec<String>,
        wants_all: bool,
        ends: Instant,
        place: OwnedSemaphorePermit,
    ) -> (Self, mpsc::Receiver<Bytes>) {
        // The second place is kept for the last chunk.
        let (chunks, receiver) = mpsc::channel(2);
        let session = Self {
            backends,
            wants_all,
            ends,
            chunks,
            labels: foldhash::HashMap::default(),
            outbox: Outbox::default(),
            packets: 0,
            lost_earlier: 0,
            unread: 0,
            _place: place,
        };
        (session, receiver)
    }

    fn lost(&self, taps: &Taps) -> Result<u64> {
        let routine = self.wants_all.then(|| taps.lost(Novelty::Routine));
        Ok(taps.lost(Novelty::Notable)? + routine.transpose()?.unwrap_or(0))
    }

    fn add(&mut self, record: &PacketRecord, clock: &Clock, reasons: &DropReasons) {
        let is_wanted = self.wants_all || record.novelty == Novelty::Notable;
        if !is_wanted || self.packets == MOST_PACKETS {
            return;
        }
        if self.outbox.add_brief(record, clock) {
            self.packets += 1;
        } else if let Some(label) = self.labels.get(&record.webhook) {
            let describe = || packet::describe(record, label, clock, reasons, self.wants_all);
            if self.outbox.add(record.series, describe) {
                self.packets += 1;
            } else {
                self.unread += 1;
            }
        }
    }

    /// Sends what has gathered, if the client has read the rest. Returns whether the session goes on.
    fn report(&mut self, node: &str, time: Timestamp, taps: &Taps) -> Result<bool> {
        let is_full = self.packets == MOST_PACKETS;
        let is_over = is_full || Instant::now() >= self.ends;
        if is_over || self.chunks.capacity() == self.chunks.max_capacity() {
            let lines = self.outbox.take(&PacketLine::Report(TapReport {
                node: node.to_owned(),
                time,
                lost: self.lost(taps)? - self.lost_earlier + self.unread,
                cut_short: is_full
                    .then(|| format!("it reached the limit of {MOST_PACKETS} packets")),
            }));
            let _ = self.chunks.try_send(lines);
        }
        Ok(!is_over && !self.chunks.is_closed())
    }
}

struct Sessions {
    taps: Taps,
    tracer: Shared,
    node: String,
    reasons: DropReasons,
    attached: Option<Attached>,
    all: Vec<Session>,
}

pub(super) async fn serve(
    taps: Taps,
    tracer: Shared,
    mut requests: mpsc::Receiver<Request>,
) -> Result<Infallible> {
    let node = tracer.lock().watchlist.node.clone();
    let reasons = tracer.lock().sensor.drop_reasons.clone();
    let mut sessions = Sessions {
        taps,
        tracer,
        node,
        reasons,
        attached: None,
        all: Vec::new(),
    };
    let mut reported = Instant::now();
    loop {
        let patience = if sessions.all.is_empty() {
            sessions.detach().await?;
            Duration::MAX
        } else {
            REPORT_INTERVAL.saturating_sub(reported.elapsed())
        };
        let request = timeout(patience, requests.recv()).await;
        let time = sessions.drain();
        if let Ok(request) = request {
            let Request { session, armed } = request.context("the routes have gone")?;
            let _ = armed.send(sessions.begin(session).await);
        } else {
            sessions.report(time)?;
            reported = Instant::now();
        }
    }
}

impl Sessions {
    async fn begin(&mut self, mut session: Session) -> Result<()> {
        if self.attached.is_none() {
            self.attached = Some(spawn_blocking(self.taps.attacher()).await??);
        }
        session.lost_earlier = session.lost(&self.taps)?;
        self.all.push(session);
        let left_out = self.arm();
        let mut session = self.all.pop().context("the session has gone")?;
        ensure!(left_out? == 0, "too many addresses are armed");
        self.taps.forget_series()?;
        session.report(&self.node, Timestamp::now(), &self.taps)?;
        self.all.push(session);
        Ok(())
    }

    async fn detach(&mut self) -> Result<()> {
        let attached = self.attached.take();
        if attached.is_some() {
            self.arm()?;
            spawn_blocking(|| drop(attached)).await?;
        }
        Ok(())
    }

    /// Follows the backends' endpoints. Returns how many addresses did not fit.
    fn arm(&mut self) -> Result<usize> {
        let mut wanted = HashMap::<_, Armed>::new();
        let tracer = self.tracer.lock();
        for session in &mut self.all {
            let named = tracer.watchlist.named(&session.backends);
            // An endpoint that has left may still have connections.
            session.labels.extend(named.flat_map(packet::labels));
            for address in session.labels.keys() {
                let armed = wanted.entry(*address).or_default();
                armed.wants_all |= u32::from(session.wants_all);
            }
        }
        drop(tracer);
        self.taps.arm(&wanted)
    }

    /// Returns a time up to which every packet has been read.
    fn drain(&mut self) -> Timestamp {
        let clock = Clock::now();
        if let Some(attached) = &mut self.attached {
            let orphans = attached.drain(|record| {
                for session in &mut self.all {
                    session.add(record, &clock, &self.reasons);
                }
            });
            for capture in self.all.iter_mut().filter(|it| it.wants_all) {
                capture.unread += orphans;
            }
        }
        clock.wall
    }

    fn report(&mut self, time: Timestamp) -> Result<()> {
        for mut session in mem::take(&mut self.all) {
            if session.report(&self.node, time, &self.taps)? {
                self.all.push(session);
            }
        }
        self.arm().map(drop)
    }
}
