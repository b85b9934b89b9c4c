//! What the API server said of failed calls: in a pasted error, or in an APIService's condition.

use std::net::SocketAddr;

use super::certificates::Flaw;
use crate::model::{Backend, BackendEvidence, Destination, Reason, Symptom};

#[derive(Clone, Copy, Debug)]
pub struct Report<'a> {
    pub reason: &'a Reason,
    /// What it dialled, where it says so.
    pub address: Option<SocketAddr>,
    /// The APIService that is unavailable now. Unset for a pasted error, which has no time.
    pub api_service: Option<&'a str>,
}

impl Report<'_> {
    /// The address, unless it may be the Service's own.
    pub fn pod_address(&self, backend: &Backend) -> Option<SocketAddr> {
        self.address.filter(|address| match backend.destination {
            Destination::Service { port, .. } => address.port() != port,
            Destination::Url { .. } => true,
            Destination::Target { .. } => address.port() != 443,
        })
    }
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
    Malformed(Malformed),
    /// The call timed out before it had a connection.
    NoConnection,
    /// A program on the caller's node refused the dial.
    NotPermitted,
    /// The webhook's own log says that some client left during the handshake.
    ClientLeft,
    /// The text is whole, and gives no reason, as in an audit event.
    NoReason,
    None,
}

/// What is wrong with a review that the webhook sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Malformed {
    Version,
    Uid,
    NoResponse,
    Patch,
}

/// client-go puts an HTTP status into words.
const STATUSES: [(&str, u16); 13] = [
    ("rejectedourrequest", 400),
    ("providecredentials", 401),
    ("Unauthorized", 401),
    ("orbidden", 403),
    ("accessdenied", 403),
    ("couldnotfind", 404),
    ("doesnotallowthismethod", 405),
    ("unknownformat", 415),
    ("toomanyrequests", 429),
    ("currentlyunable", 503),
    ("ServiceUnavailable", 503),
    ("timeallotted", 504),
    ("unknown", 403),
];
const MALFORMED: [(&str, Malformed); 7] = [
    ("expectedwebhookresponseof", Malformed::Version),
    ("converting(", Malformed::Version),
    ("ismissing", Malformed::Version),
    ("response.uid", Malformed::Uid),
    ("responsewasabsent", Malformed::NoResponse),
    ("patch", Malformed::Patch),
    ("modifytheobject", Malformed::Patch),
];

pub fn detail(reason: &Reason) -> Detail {
    // A line may have been wrapped anywhere.
    let text: String = reason.text.split_whitespace().collect();
    let after = |words| text.split_once(words).map(|(_, rest)| rest);
    let has = |words| text.contains(words);
    match reason.symptom {
        Symptom::Unreachable if has("networkisunreachable") => Detail::NoRoute,
        Symptom::Unreachable if has("notpermitted") => Detail::NotPermitted,
        Symptom::Timeout if has("waitingforconnection") => Detail::NoConnection,
        Symptom::Other if has("TLShandshakeerrorfrom") => Detail::ClientLeft,
        Symptom::CutOff if has("failedopen") || has("nofurtherdetails") => Detail::NoReason,
        Symptom::Proxy if has("proxyconnect") => Detail::ProxyNamed,
        Symptom::TlsIncompatible if has("unrecognizedname") || has("nocertificate") => {
            Detail::Alert(112)
        }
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
        Symptom::BadAnswer => {
            let code = after("badstatus")
                .or(after("statuscode"))
                .and_then(|it| it.parse().ok());
            let status = code.or(STATUSES.into_iter().find(|it| has(it.0)).map(|it| it.1));
            let malformed = MALFORMED.into_iter().find(|it| has(it.0));
            let malformed = malformed.map(|it| Detail::Malformed(it.1));
            malformed
                .or(status.map(Detail::Status))
                .unwrap_or(Detail::None)
        }
        _ => Detail::None,
    }
}
