//! What can become of a connection, as one node sees it.

use bytemuck::{CheckedBitPattern, Zeroable};

/// An end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, CheckedBitPattern, Zeroable)]
#[repr(u8)]
pub enum Side {
    Caller = 0,
    Webhook,
}

impl Side {
    pub const ALL: [Self; 2] = [Self::Caller, Self::Webhook];

    #[inline(always)]
    #[must_use]
    pub const fn peer(self) -> Self {
        match self {
            Self::Caller => Self::Webhook,
            Self::Webhook => Self::Caller,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Stage {
    Connect,
    Tls,
    Request,
}

impl Stage {
    pub const ALL: [Self; 3] = [Self::Connect, Self::Tls, Self::Request];
}

/// `docs/outcomes.md` defines each of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, CheckedBitPattern, Zeroable)]
#[repr(u8)]
pub enum Outcome {
    /// Nothing is decided. Zero, because the kernel hands out flows zeroed.
    Pending = 0,
    Refused,
    Unreachable,
    SynTimeout,
    SynDropped,
    SynIgnored,
    SynackTimeout,
    Established,
    TlsReset,
    TlsEof,
    TlsTimeout,
    TlsCertRejected,
    TlsAlert,
    NotTls,
    Answered,
    RequestCancelled,
    RequestTimeout,
    RequestAborted,
    RequestUnacked,
    PacketDropped,
}

impl Outcome {
    #[inline(always)]
    pub const fn is_pending(self) -> bool {
        matches!(self, Self::Pending)
    }

    /// The first verdict of a stage stands.
    #[inline(always)]
    pub(crate) const fn decide(&mut self, verdict: Self) {
        if self.is_pending() {
            *self = verdict;
        }
    }
}

/// A verdict and the stage that it belongs to; only `PacketDropped` occurs in several.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub stage: Stage,
    pub outcome: Outcome,
}

impl Verdict {
    /// Every verdict that is counted.
    pub fn all() -> impl Iterator<Item = Self> {
        let codes = Outcome::Refused as u8..Outcome::PacketDropped as u8;
        let staged = codes.map(bytemuck::checked::cast).map(|outcome: Outcome| {
            let stage = match outcome as u8 {
                code if code < Outcome::Established as u8 => Stage::Connect,
                code if code < Outcome::Answered as u8 => Stage::Tls,
                _ => Stage::Request,
            };
            Self { stage, outcome }
        });
        staged.chain(Stage::ALL.map(|stage| Self {
            stage,
            outcome: Outcome::PacketDropped,
        }))
    }

    /// A small number that tells verdicts apart: an index for counters, and the form in records.
    #[inline(always)]
    pub const fn code(self) -> u8 {
        match self.outcome {
            Outcome::PacketDropped => self.outcome as u8 + self.stage as u8,
            _ => self.outcome as u8,
        }
    }

    pub fn from_code(code: u8) -> Option<Self> {
        Self::all().nth(usize::from(code.checked_sub(1)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_name_their_verdicts() {
        for verdict in Verdict::all() {
            assert_eq!(Verdict::from_code(verdict.code()), Some(verdict));
            assert!(usize::from(verdict.code()) < crate::counters::VERDICTS);
        }
        assert_eq!(Verdict::all().count(), 21);
        assert_eq!(Verdict::from_code(0), None);
    }
}
