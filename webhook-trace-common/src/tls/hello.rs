//! Three facts from a ClientHello's extensions. Only its first segment is read.

use bytemuck::Zeroable;

use crate::{address::mix, packet::Bytes};

const SERVER_NAME: u16 = 0;
const ALPN: u16 = 16;
const PSK_MODES: u16 = 45;
const MOST_EXTENSIONS: u32 = 24;

/// Enough for `SERVICE.NAMESPACE.svc` at its longest.
const NAME_WORDS: u32 = 17;

/// All zero means "could not tell", which is the cautious reading of each field.
#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub struct Hello {
    /// Where the parser stands. It lives here, in a map, where the verifier does not track it.
    at: u32,
    end: u32,
    name_at: u32,
    name_len: u16,
    offers_h2: bool,
    offers_resumption: bool,
    complete: bool,
}

impl Hello {
    #[inline(always)]
    pub(crate) fn rules_out_h2(&self) -> bool {
        self.complete && !self.offers_h2
    }

    #[inline(always)]
    pub(crate) fn rules_out_resumption(&self) -> bool {
        self.complete && !self.offers_resumption
    }

    #[inline(always)]
    pub(crate) fn rules_out_name(&self) -> bool {
        self.complete && self.name_len == 0
    }

    /// Reads the ClientHello whose record starts at `start`.
    #[inline(never)]
    pub(crate) fn read(&mut self, bytes: &impl Bytes, start: u32) {
        if self.find_extensions(bytes, start).is_none() {
            return;
        }
        for _ in 0..MOST_EXTENSIONS {
            if !self.read_extension(bytes) {
                break;
            }
        }
        self.complete = self.at == self.end;
    }

    #[inline(always)]
    fn find_extensions(&mut self, bytes: &impl Bytes, start: u32) -> Option<()> {
        let header = bytes.word(start)?;
        if (header >> 56) as u8 != super::HANDSHAKE || (header >> 16) as u8 != 1 {
            return None;
        }
        // Past both headers, the version and the random; then three lists, each behind its length.
        let mut at = start + 43;
        at += 1 + (bytes.word(at)? >> 56) as u32;
        at += 2 + (bytes.word(at)? >> 48) as u32;
        at += 1 + (bytes.word(at)? >> 56) as u32;
        self.end = at + 2 + (bytes.word(at)? >> 48) as u32;
        self.at = at + 2;
        Some(())
    }

    #[inline(never)]
    fn read_extension(&mut self, bytes: &impl Bytes) -> bool {
        if self.at >= self.end || self.at + 4 > bytes.size() {
            return false;
        }
        let Some(word) = bytes.padded_word(self.at) else {
            return false;
        };
        let len = (word >> 32) as u16;
        match (word >> 48) as u16 {
            SERVER_NAME => (self.name_at, self.name_len) = (self.at + 9, len.saturating_sub(5)),
            // Only a list of exactly one eight-byte name, "http/1.1", rules HTTP/2 out.
            ALPN => self.offers_h2 = len != 11 || (word >> 8) as u8 != 8,
            PSK_MODES => self.offers_resumption = true,
            _ => {}
        }
        self.at += 4 + u32::from(len);
        true
    }

    /// A hash of the server name, or zero. `bytes` must be the packet that `read` was given.
    #[inline(never)]
    pub fn name_hash(&self, bytes: &impl Bytes) -> u64 {
        hash_name(bytes, self.name_at, self.name_len.into()).unwrap_or(0)
    }
}

/// What [`Hello::name_hash`] gives for this name.
pub fn name_hash(name: &str) -> u64 {
    let mut padded = [0; 8 + NAME_WORDS as usize * 8];
    padded[8..]
        .iter_mut()
        .zip(name.bytes())
        .for_each(|(to, byte)| *to = byte);
    hash_name(&padded.as_slice(), 8, name.len() as u32).unwrap_or(0)
}

#[inline(always)]
fn hash_name(bytes: &impl Bytes, at: u32, len: u32) -> Option<u64> {
    let mut hash = u64::from(len);
    for index in 0..NAME_WORDS {
        let left = len.saturating_sub(index * 8);
        if left == 0 {
            break;
        }
        // The packet may end with the name, so a short last word is read from further back.
        let back = 8_u32.saturating_sub(left);
        let word = bytes.word((at + index * 8).wrapping_sub(back))?;
        hash = mix(hash, word & u64::MAX >> (back * 8));
    }
    Some(hash)
}
