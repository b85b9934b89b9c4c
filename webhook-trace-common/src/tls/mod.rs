//! The parts of TLS that are visible without keys: record headers and the ClientHello.

pub mod hello;
pub mod stream;

pub(crate) const CHANGE_CIPHER_SPEC: u8 = 20;
pub(crate) const ALERT: u8 = 21;
pub(crate) const HANDSHAKE: u8 = 22;
pub(crate) const APPLICATION_DATA: u8 = 23;

/// A record's five header bytes and the first two of its body, from the top byte down.
#[derive(Clone, Copy)]
pub(crate) struct Record(u64);

impl Record {
    #[inline(always)]
    pub(crate) const fn kind(self) -> u8 {
        (self.0 >> 56) as u8
    }

    #[inline(always)]
    pub(crate) const fn len(self) -> u16 {
        (self.0 >> 24) as u16
    }

    /// TLS 1.3 disguises an alert as data: two bytes, their type and a 16-byte tag.
    #[inline(always)]
    pub(crate) const fn is_sealed_alert(self) -> bool {
        self.kind() == APPLICATION_DATA && self.len() == 19
    }

    #[inline(always)]
    pub(crate) const fn is_alert(self) -> bool {
        self.kind() == ALERT || self.is_sealed_alert()
    }

    /// Whether a Go client under TLS 1.3 has more to write after this. Its records grow in steps
    /// up to the largest, and it flushes a request's first 4,096 bytes, whose third record has 538.
    #[inline(always)]
    pub(crate) const fn is_cut_short(self) -> bool {
        const STEP: u16 = 1_186;
        let text = self.len().wrapping_sub(17);
        text.is_multiple_of(STEP) || text == 1 << 14 || text == 4_096 - 3 * STEP
    }

    /// The code of a fatal alert that was sent in the clear.
    #[inline(always)]
    pub(crate) const fn fatal_alert(self) -> Option<u8> {
        let is_fatal = (self.0 >> 16) as u8 == 2;
        if self.kind() == ALERT && self.len() == 2 && is_fatal {
            Some((self.0 >> 8) as u8)
        } else {
            None
        }
    }

    /// Whether the first `known` bytes can begin a record.
    #[inline(always)]
    const fn is_plausible(self, known: u32) -> bool {
        const LONGEST: u16 = (1 << 14) + 2048;
        let (major, minor) = ((self.0 >> 48) as u8, (self.0 >> 40) as u8);
        matches!(self.kind(), CHANGE_CIPHER_SPEC..=APPLICATION_DATA)
            && (known < 2 || major == 3)
            && minor <= 4
            && self.len() <= LONGEST
    }
}
