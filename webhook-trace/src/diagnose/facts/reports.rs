//! What the API server said of failed calls: in a pasted error, or in an APIService's condition.

use std::net::SocketAddr;

use super::certificates::Flaw;
use crate::model::{BackendEvidence, Reason, Symptom};

#[derive(Clone, Copy, Debug)]
pub struct Report<'a> {
    pub reason: &'a Reason,
    /// What it dialled, where it says so.
    pub address: Option<SocketAddr>,
    /// The APIService that is unavailable now. Unset for a pasted error, which has no time.
    pub api_service: Option<&'a str>,
}

pub fn of(objects: &BackendEvidence) -> Vec<Report<'_>> {
    let conditions = objects.specs.iter().filter_map(|spec| {
        let availability = spec.availability.as_ref()?;
        Some(Report {
            reason: availability.failure.as_ref()?,
            address: availability.address,
            api_service: Some(&spec.webhook.name),
        })
    });
    let pasted = objects.errors.iter().map(|error| Report {
        reason: &error.reason,
        address: error.address,
        api_service: None,
    });
    let all = conditions.chain(pasted);
    all.filter(|report| report.reason.symptom != Symptom::Cancelled)
        .collect()
}

/// What Go's words add to the symptom.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Detail {
    NoRoute,
    /// The error names the proxy, and is not just an HTTP status.
    ProxyNamed,
    Alert(u8),
    NotYetValid,
    Flaw(Flaw),
    CertificateFor(Vec<String>),
    Status(u16),
    None,
}

pub fn detail(reason: &Reason) -> Detail {
    // A line may have been wrapped anywhere.
    let text: String = reason.text.split_whitespace().collect();
    let after = |words| text.split_once(words).map(|(_, rest)| rest);
    let has = |words| text.contains(words);
    match reason.symptom {
        Symptom::Unreachable if has("networkisunreachable") => Detail::NoRoute,
        Symptom::Proxy if has("proxyconnect") => Detail::ProxyNamed,
        Symptom::TlsIncompatible if has("unrecognizedname") => Detail::Alert(112),
        Symptom::TlsIncompatible if has("internalerror") => Detail::Alert(80),
        Symptom::TlsIncompatible if has("protocolversion") => Detail::Alert(70),
        Symptom::TlsIncompatible if has("noapplicationprotocol") => Detail::Alert(120),
        Symptom::CertExpired if has("isbefore") => Detail::NotYetValid,
        Symptom::CertUnacceptable => {
            let flaws = [
                ("SHA1", Flaw::Sha1),
                ("MD5", Flaw::Md5),
                ("cannotsignthiskind", Flaw::NoKeyCertSign),
                ("tosignothercertificates", Flaw::NotAnAuthority),
                ("keyusage", Flaw::NoServerAuth),
                ("forthisname", Flaw::NameConstraint),
                ("pathlength", Flaw::PathLength),
            ];
            let named = flaws.into_iter().find(|(words, _)| has(words));
            named.map_or(Detail::None, |(_, flaw)| Detail::Flaw(flaw))
        }
        Symptom::CertNameMismatch => after("isvalidfor").map_or(Detail::None, |names| {
            let names = names.rsplit_once(",not").map_or(names, |(names, _)| names);
            Detail::CertificateFor(names.split(',').map(str::to_owned).collect())
        }),
        Symptom::BadAnswer if has("couldnotfind") => Detail::Status(404),
        Symptom::BadAnswer if has("providecredentials") => Detail::Status(401),
        Symptom::BadAnswer => {
            let code = after("badstatus").or(after("statuscode"));
            (code.and_then(|code| code.parse().ok())).map_or(Detail::None, Detail::Status)
        }
        _ => Detail::None,
    }
}
