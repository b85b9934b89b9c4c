//! The last part of an error, where Go says how the call failed.

use std::{net::SocketAddr, sync::LazyLock};

use regex::Regex;

use super::{
    clean::{Squeezed, pattern},
    phrases::PHRASES,
};
use crate::model::{Reason, Symptom};

/// More bytes than any reason has.
pub(super) const LONGEST: usize = 900;
/// What may come before the telling words.
const LEAD: &str = r"^(?:rpcerror:code=[A-Za-z]+desc=)?(?:(?:unexpected|stream)errorwhenreadingresponsebody.{0,60}?Originalerror:|clientratelimiterWaitreturnedanerror:)?(?:net/http:HTTP/1\.xtransportconnectionbroken:)?(?:(?:dial|read|write)tcp[^ ]{0,120}?)??(?:tls:failedtoverifycertificate:)?";

/// Reads the reason that `text` starts with. Whatever follows it is left out, since a log's next
/// field may be a secret and its next line another error.
pub fn read(text: &str) -> Reason {
    static COMPILED: LazyLock<Vec<(Regex, Symptom)>> = LazyLock::new(|| {
        let compile = |&(phrase, symptom)| (pattern(&format!("{LEAD}(?:{phrase})")), symptom);
        PHRASES.iter().map(compile).collect()
    });
    let squeezed = Squeezed::new(text);
    let known = COMPILED.iter().find_map(|(phrase, symptom)| {
        let text = squeezed.quote(phrase.find(&squeezed.text)?.end());
        Some(Reason {
            symptom: *symptom,
            text,
        })
    });
    known.unwrap_or_else(|| {
        let line = text.trim_start().lines().next().unwrap_or_default();
        let words = line.split(['"', '=', '{', '@']).next().unwrap_or_default();
        let symptom = if words.contains("x509:") || words.contains("failed to verify cert") {
            Symptom::CertRejected
        } else if words.trim() == "unknown" {
            // client-go's word for the body of an HTTP error that is not plain text.
            Symptom::BadAnswer
        } else if is_cut_off(line) {
            Symptom::CutOff
        } else {
            Symptom::Other
        };
        let text = words
            .trim_end_matches(['\\', ' '])
            .chars()
            .take(160)
            .collect();
        Reason { symptom, text }
    })
}

/// Whether `line` stops on its way to a reason.
fn is_cut_off(line: &str) -> bool {
    const WHOLE: [&str; 9] = [
        "failedtocallwebhookPost",
        "Post",
        "contextdeadlineexceeded",
        "dialtcpconnectconnectionrefused",
        "dialtcpconnectnoroutetohost",
        "readtcpreadconnectionresetbypeer",
        "tlsfailedtoverifycertificate",
        "noendpointsavailableforservice",
        "nofurtherdetailsavailable",
    ];
    let letters: String = line.chars().filter(char::is_ascii_alphabetic).collect();
    WHOLE.iter().any(|whole| whole.starts_with(&letters))
        || letters.starts_with("Posth")
        || line.trim_end().ends_with("...")
        || line.trim_end().ends_with('…')
}

/// The address that the reason names as the one dialled.
pub(super) fn address(reason: &str) -> Option<SocketAddr> {
    static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(?:^dialtcp|->|whiledialing|CONNECTto)((?:[0-9.]+|\[[0-9a-f:]+\]):[0-9]+)")
    });
    ADDRESS.captures(&Squeezed::new(reason).text)?[1]
        .parse()
        .ok()
}
