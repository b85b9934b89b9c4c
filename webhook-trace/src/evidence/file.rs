//! Saved evidence: one JSON file, which `docs/why.md` describes.

use std::{
    fs::{self, File},
    io::Read,
    path::Path,
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::{Question, collector::join::add_errors};
use crate::model::{EVIDENCE_VERSION, Evidence};

const LARGEST: u64 = 512 << 20;

pub fn save(evidence: &Evidence, path: &Path) -> Result<()> {
    let text = serde_json::to_string_pretty(evidence)? + "\n";
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

pub fn load(path: &Path) -> Result<Evidence> {
    let read = || {
        let mut bytes = Vec::new();
        File::open(path)?
            .take(LARGEST + 1)
            .read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() as u64 <= LARGEST,
            "it is larger than {} MiB",
            LARGEST >> 20
        );
        parse(&bytes)
    };
    read().with_context(|| format!("cannot read evidence from {}", path.display()))
}

fn parse(bytes: &[u8]) -> Result<Evidence> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    const ADVICE: &str = "it is not a whole file from `webhook-trace why --save`";
    // On its way through a ticket, an editor may have changed its encoding.
    let text = encoding_rs::UTF_8.decode(bytes).0;
    let parsed = serde_json::from_str::<Evidence>(&text);
    let version = match &parsed {
        Ok(evidence) => evidence.version,
        Err(_) => {
            serde_json::from_str::<Versioned>(&text)
                .context(ADVICE)?
                .version
        }
    };
    ensure!(
        version == EVIDENCE_VERSION,
        "it has format {version}, and this release reads {EVIDENCE_VERSION}. Use the release that \
         saved it, or a newer one"
    );
    parsed.context(ADVICE)
}

/// Asks a narrower question of saved evidence, or adds errors to it.
pub fn narrow(evidence: &mut Evidence, question: &Question) -> Result<()> {
    let saved = std::mem::take(&mut evidence.backends);
    let all = Vec::from_iter(&saved);
    evidence.backends = question
        .picks(&all)
        .into_iter()
        .map(|it| all[it].clone())
        .collect();
    add_errors(&mut evidence.backends, question, false);
    let not_found = evidence
        .backends
        .is_empty()
        .then(|| question.not_found(&all));
    not_found.flatten().map_or(Ok(()), Err)
}

#[cfg(test)]
pub mod tests {
    use super::*;

    const FORMAT_1: &str = include_str!("../../tests/formats/evidence-v1.json");

    /// Saved during the demo: five incidents and a healthy webhook.
    pub fn sample() -> Evidence {
        parse(FORMAT_1.as_bytes()).unwrap()
    }

    #[test]
    fn format_1_opens_whole() {
        let stored: serde_json::Value = serde_json::from_str(FORMAT_1).unwrap();
        assert_eq!(serde_json::json!(sample()), stored);
    }

    #[test]
    fn says_what_is_wrong_with_another_file() {
        for (text, advice) in [
            (&FORMAT_1[..FORMAT_1.len() / 2], "not a whole file"),
            ("{\"version\": 1, \"backends\": []}", "not a whole file"),
            ("{\"version\": 2}", "it has format 2"),
        ] {
            assert!(
                parse(text.as_bytes())
                    .unwrap_err()
                    .to_string()
                    .contains(advice)
            );
        }
    }
}
