//! The state machine of one connection, as one side sees it.
//!
//! Hooks feed it packets, drops, closes and the time. It writes each verdict into a field of its
//! own, and [`Flow::publish`] reports what is new. There is no lock: the two directions may run
//! on two CPUs at once, but they take turns as the protocol does, and every report is claimed
//! atomically.

mod connect;
mod handshake;
mod publish;
mod request;

use bytemuck::{Pod, Zeroable};

pub use self::publish::Sink;
use self::{handshake::Handshake, request::Request};
use crate::{
    outcome::{Outcome, Side, Stage},
    packet::{Bytes, Segment},
    record::{Clues, Origin},
    target::Target,
    tls::{
        hello::Hello,
        stream::{Next, Stream},
    },
};

const MILLISECOND: u64 = 1_000_000;
const SECOND: u64 = 1_000 * MILLISECOND;

/// How many connections are followed at once, both sides counted.
pub const CAPACITY: u32 = 1 << 17;

/// Headers read per packet. A 64 KiB packet of Go's smallest records has about a dozen.
const MOST_RECORDS: u32 = 16;

/// An alert, with any cipher suite, is shorter.
const GOODBYE_LEN: u32 = 80;

/// When the agent must next look at a flow. It reads this much of each, and no more.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Schedule {
    /// When a timeout falls due, or zero.
    pub due: u64,
    /// When the flow may be removed, should no close ever be seen.
    pub forget: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
#[repr(u8)]
enum Phase {
    /// `connect()` was called, and may yet fail without a packet.
    Intent = 0,
    /// The SYN is on its way; on the webhook's side, it has not got through to a listener.
    Dialing,
    /// The webhook's listener took the SYN.
    Accepted,
    Handshake,
    Open,
    /// Over, or not readable: nothing more will be said.
    Done,
}

#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub struct Flow {
    pub schedule: Schedule,
    pub origin: Origin,
    /// The caller's `struct sock`, to look for an ICMP error before calling a dial timed out.
    pub socket: u64,
    pub netns: u32,
    /// The shortest `timeoutSeconds` of the backend's webhooks.
    pub timeout_ms: u32,
    /// The [`Target`] flags of the address.
    pub target_flags: u32,
    pub hello: Hello,

    from_caller: Stream,
    from_webhook: Stream,
    handshake: Handshake,
    request: Request,
    stage_began: u64,
    last_packet: u64,
    syn_dropped_at: u64,
    clues: Clues,
    phase: Phase,
    has_syn: bool,

    // What there is to report.
    published: u32,
    connect_us: u32,
    tls_us: u32,
    attempted: bool,
    connected: bool,
    established: bool,
    connect_failure: Outcome,
    tls_failure: Outcome,
    /// One more than the stage in which a packet was dropped.
    dropped_in: u8,
}

impl Flow {
    /// A packet passed this side's socket.
    #[inline(always)]
    pub fn on_segment(&mut self, from: Side, segment: &Segment, bytes: &impl Bytes, now: u64) {
        self.last_packet = now;
        self.on_time(now);
        if self.is_connecting() {
            self.connecting(from, segment, now);
        }
        if !self.is_reading()
            || segment.has(Segment::SYN)
            || !self.stream(from).is_near(segment.seq)
        {
            return;
        }
        if segment.has(Segment::ACK) && self.stream(from.peer()).acknowledge(segment.ack) {
            // A ticket that this segment overtook would pass for the response.
            let is_in_order = from == Side::Webhook && segment.seq == self.from_webhook.high;
            if is_in_order && self.phase == Phase::Open {
                self.request_unread(segment.ack, now);
            } else {
                self.lose_track();
            }
        }
        // A keep-alive is one byte behind, and answers nothing.
        if segment.flags == Segment::ACK
            && segment.payload_len == 0
            && segment.seq == self.stream(from).high
        {
            self.stream(from.peer()).note_bare_ack();
        }
        if segment.payload_len > 0 {
            self.read_data(from, segment, bytes, now);
        }
        if segment.has(Segment::FIN | Segment::RST) {
            self.read_close(from, segment, now);
        }
    }

    /// This node's firewall discarded a packet other than the SYN.
    #[inline(always)]
    pub fn on_drop(&mut self, from: Side, segment: &Segment, reason: u32, now: u64) {
        let stage = self.stage();
        let matters = if self.is_connecting() {
            let dial_ends_at = self.origin.connection.wrapping_add(1);
            match from {
                Side::Caller => segment.seq == dial_ends_at && !segment.has(Segment::RST),
                Side::Webhook => segment.ack == dial_ends_at && segment.has(Segment::SYN),
            }
        } else {
            // Firewalls routinely discard duplicates, and the last packets of a closed connection.
            let least = if self.phase == Phase::Open {
                GOODBYE_LEN
            } else {
                0
            };
            self.is_reading()
                && segment.payload_len > least
                && self.stream(from).is_near(segment.seq)
                && !self.stream(from).is_acked_to(segment.end())
        };
        if !matters {
            return;
        }
        if self.dropped_in == 0 {
            self.dropped_in = stage as u8 + 1;
            self.clues.drop_reason = reason;
        }
        // What the caller's own node drops may never pass the socket's hook.
        if from == Side::Caller && self.origin.side == Side::Caller && self.is_reading() {
            self.note_data(from, segment, now);
            if self.phase == Phase::Open && !self.request.multiplexed {
                self.request_sent(segment.end(), now);
            }
        }
    }

    /// The caller closed its socket. That may send no packet.
    #[inline(never)]
    pub fn on_caller_left(&mut self, now: u64) {
        self.on_time(now);
        if self.phase == Phase::Handshake {
            self.handshake_abandoned(now);
        }
        if self.phase == Phase::Open {
            self.request_abandoned(now);
        }
        if self.is_connecting() {
            self.dial_abandoned(now);
        }
        self.phase = Phase::Done;
    }

    /// The webhook aborted its socket. The kernel closes it first, and sends the RST afterwards.
    #[inline(always)]
    pub fn on_webhook_aborted(&mut self, now: u64) {
        self.webhook_left(true, self.from_webhook.high, now);
    }

    /// Gives the verdict of a timeout that has fallen due.
    #[inline(never)]
    pub fn on_time(&mut self, now: u64) {
        let due = self.deadline();
        if due == 0 || now < due {
            return;
        }
        match self.phase {
            Phase::Handshake => self.handshake_overdue(now),
            Phase::Open => self.request.release_doubt(),
            _ => self.dial_overdue(now),
        }
    }

    /// Takes up a connection whose opening was not seen. `fresh` means that it has carried no data.
    #[inline(always)]
    pub fn adopt(&mut self, from: Side, segment: &Segment, fresh: bool, now: u64) {
        self.stream(from).start(segment.seq, fresh);
        self.stream(from.peer()).start(segment.ack, fresh);
        self.has_syn = true;
        self.stage_began = now;
        self.request.past_tickets = !fresh;
        self.request.multiplexed = !fresh && self.target_flags & Target::MULTIPLEXED != 0;
        self.phase = if fresh { Phase::Handshake } else { Phase::Open };
    }

    /// Whether this segment is the one that opens the TLS handshake.
    #[inline(always)]
    pub fn is_hello(&self, from: Side, segment: &Segment) -> bool {
        from == Side::Caller
            && self.phase == Phase::Handshake
            && segment.payload_len > 0
            && segment.seq == self.from_caller.first
    }

    #[inline(always)]
    pub fn is_connecting(&self) -> bool {
        matches!(self.phase, Phase::Intent | Phase::Dialing | Phase::Accepted)
    }

    #[inline(always)]
    fn is_reading(&self) -> bool {
        matches!(self.phase, Phase::Handshake | Phase::Open)
    }

    #[inline(always)]
    fn stage(&self) -> Stage {
        match self.phase {
            Phase::Handshake => Stage::Tls,
            Phase::Open => Stage::Request,
            _ => Stage::Connect,
        }
    }

    #[inline(always)]
    fn stream(&mut self, from: Side) -> &mut Stream {
        match from {
            Side::Caller => &mut self.from_caller,
            Side::Webhook => &mut self.from_webhook,
        }
    }

    #[inline(always)]
    fn timeout(&self) -> u64 {
        u64::from(self.timeout_ms) * MILLISECOND
    }

    /// Zero if no timeout is running.
    #[inline(never)]
    fn deadline(&self) -> u64 {
        match self.phase {
            Phase::Handshake => self.handshake_deadline(),
            Phase::Open => self.request_deadline(),
            Phase::Done => 0,
            _ => self.dial_deadline(),
        }
    }

    #[inline(always)]
    fn note_data(&mut self, from: Side, segment: &Segment, now: u64) -> bool {
        if from == Side::Caller && self.phase == Phase::Handshake && !self.from_caller.has_data() {
            self.stage_began = now;
        }
        self.stream(from).advance(segment)
    }

    #[inline(never)]
    fn read_data(&mut self, from: Side, segment: &Segment, bytes: &impl Bytes, now: u64) {
        if self.is_hello(from, segment) {
            self.hello.read(bytes, segment.payload_at);
            self.clues.nameless =
                self.hello.rules_out_name() && self.target_flags & Target::NAMED != 0;
        }
        if self.note_data(from, segment, now) && !self.stream(from).synced {
            // Data that is already acknowledged came late, and its turn is over.
            if self.phase == Phase::Open
                && !self.stream(from).is_acked_to(segment.seq.wrapping_add(1))
            {
                self.stream(from).resync(segment, bytes);
            }
            if !self.stream(from).synced && from == Side::Webhook && self.phase == Phase::Open {
                self.lose_track();
            }
        }
        for _ in 0..MOST_RECORDS {
            if !self.read_record(from, segment, bytes, now) {
                return;
            }
        }
        if !self.stream(from).is_read_to(segment.end()) {
            self.stream(from).synced = false;
            self.lose_track();
        }
    }

    /// Returns false when the segment holds no more.
    #[inline(never)]
    fn read_record(&mut self, from: Side, segment: &Segment, bytes: &impl Bytes, now: u64) -> bool {
        match (self.stream(from).next(segment, bytes), self.phase) {
            (Next::Record(record), Phase::Handshake) => self.handshake_record(from, record, now),
            (Next::Record(record), Phase::Open) => self.request_record(from, record, now),
            (Next::NotTls, Phase::Handshake) => self.handshake_garbled(from, now),
            (Next::NotTls, _) => self.lose_track(),
            _ => return false,
        }
        true
    }

    #[inline(always)]
    fn read_close(&mut self, from: Side, segment: &Segment, now: u64) {
        if from == Side::Webhook {
            self.webhook_left(segment.has(Segment::RST), segment.end(), now);
        } else if self.is_reading() {
            self.on_caller_left(now);
        }
    }

    /// `end` is where the webhook's data ended.
    #[inline(never)]
    fn webhook_left(&mut self, reset: bool, end: u32, now: u64) {
        if !self.is_reading() {
            return;
        }
        // A server may answer the caller's goodbye before the caller's FIN arrives.
        if self.from_caller.said_goodbye {
            return self.on_caller_left(now);
        }
        // Records that the close overtook could have told another story.
        if self.from_webhook.is_read_to(end) {
            if self.phase == Phase::Handshake {
                self.handshake_cut(reset, now);
            }
            if self.phase == Phase::Open {
                self.request_cut(reset, now);
            }
        }
        self.phase = Phase::Done;
    }

    /// Some records went unread. Saying nothing is better than guessing what they were.
    #[inline(always)]
    fn lose_track(&mut self) {
        match self.phase {
            Phase::Handshake => self.phase = Phase::Done,
            _ => self.request.forget(),
        }
    }
}

#[inline(always)]
fn micros(from: u64, to: u64) -> u32 {
    (to.saturating_sub(from) / 1_000).min(u64::from(u32::MAX - 1)) as u32
}

/// Whether a caller that left after `waited` did so because of `limit`. Its timer started before
/// the first packet that we saw.
#[inline(always)]
fn ran_out(waited: u64, limit: u64) -> bool {
    waited + (limit / 10).max(250 * MILLISECOND) >= limit
}
