//! The last part of an error, where Go says how the call failed.

use std::{net::SocketAddr, sync::LazyLock};

use regex::Regex;

use super::clean::{Squeezed, pattern};
use crate::model::{Reason, Symptom};

/// What may come before the telling words.
const LEAD: &str = r"^(?:rpcerror:code=[A-Za-z]+desc=)?(?:net/http:HTTP/1\.xtransportconnectionbroken:)?(?:(?:dial|read|write)tcp[^ ]{0,120}?)??(?:tls:failedtoverifycertificate:)?";
const DATE: &str = r"[0-9-]{10}T[0-9:]{8}(?:Z|[+-][0-9:]{5})";

/// Patterns are squeezed. The first that matches decides.
fn phrases() -> Vec<(String, Symptom)> {
    let expired = format!(
        "x509:certificatehasexpiredorisnotyetvalid(?::currenttime{DATE}is(?:after|before){DATE})?"
    );
    let others = [
        (r"^service[a-z0-9-]+?notfound", Symptom::ServiceMissing),
        (r"^noserviceport[0-9]+foundforservice", Symptom::PortMissing),
        (
            r"^cannotroutetoservicewithClusterIPNone|^unsupportedservicetypeExternalName",
            Symptom::Unusable,
        ),
        (r"^noendpointsavailableforservice", Symptom::NoEndpoints),
        (
            r"^couldnotgetRESTclient:.{0,80}?rootcertificates(?::unabletoparsebytesasPEMblock)?|^unabletoloadrootcertificates",
            Symptom::UnreadableCaBundle,
        ),
        (
            r"^proxyconnecttcp(?::dialtcp.{0,80}?(?:connectionrefused|i/otimeout|nosuchhost|noroutetohost))?",
            Symptom::Proxy,
        ),
        // Go reports a proxy's refusal of CONNECT as the bare text of its status.
        (
            r"^(?:GatewayTime-?out|Forbidden|BadGateway|ServiceUnavailable|ProxyAuthenticationRequired)",
            Symptom::Proxy,
        ),
        (
            r"(?i)Noagentavailable|Nobackendavailable|NoSSHtunnelscurrentlyopen",
            Symptom::NoTunnel,
        ),
        (r"(?i)Address(?:is)?notallowed", Symptom::AddressNotAllowed),
        (
            r"^dialtcp:lookup.{0,300}?(?:nosuchhost|servermisbehaving|i/otimeout|connectionrefused)",
            Symptom::Unresolved,
        ),
        (r"connectionrefused?", Symptom::Refused),
        (
            r"noroutetohost|networkisunreachable|connect:(?:operationnotpermitted|permissiondenied)",
            Symptom::Unreachable,
        ),
        (
            r"^dialtcp.{0,60}?(?:i/otimeout|connectiontimedout)",
            Symptom::DialTimeout,
        ),
        (r"net/http:TLShandshaketimeout", Symptom::TlsTimeout),
        (
            r"contextdeadlineexceeded|net/http:requestcanceled(?:whilewaitingforconnection)?\(Client\.Timeoutexceeded(?:whileawaitingheaders\))?|i/otimeout|connectiontimedout|http2:clientconnectionlost",
            Symptom::Timeout,
        ),
        (r"contextcancell?ed", Symptom::Cancelled),
        (
            r"connectionresetbypeer|brokenpipe|useofclosednetworkconnection|(?:unexpected)?EOF|http:serverclosedidleconnection",
            Symptom::Cut,
        ),
        (
            r"http:servergaveHTTPresponsetoHTTPSclient|tls:firstrecorddoesnotlooklikeaTLShandshake|tls:oversizedrecordreceived",
            Symptom::NotTls,
        ),
        (
            r"remoteerror:tls:(?:certificaterequired|badcertificate|unknowncertificateauthority)",
            Symptom::ClientCertRequired,
        ),
        (
            r"remoteerror:tls:(?:protocolversionnotsupported|insufficientsecuritylevel|noapplicationprotocol|internalerror|unrecognizedname)|tls:serverselectedunsupportedprotocolversion",
            Symptom::TlsIncompatible,
        ),
        (
            r"remoteerror:tls:handshakefailure",
            Symptom::HandshakeFailure,
        ),
        (
            concat!(
                r"(?:x509:certificatesignedbyunknownauthority\(possiblybecauseof)?x509:(?:",
                r"cannotverifysignature:insecurealgorithm(?:SHA1-RSA|MD5-RSA|(?:EC)?DSA-SHA1)?",
                r"|invalidsignature:parentcertificatecannotsignthiskindofcertificate",
                r"|certificatespecifiesanincompatiblekeyusage",
                r"|certificateisnotauthorizedtosignothercertificates",
                r"|arootorintermediatecertificateisnotauthorized(?:tosignforthisname|foranextendedkeyusage)",
                r"|toomanyintermediatesforpathlengthconstraint|unhandledcriticalextension)",
                r"|tls:failedtoparsecertificatefromserver(?::x509:negativeserialnumber)?",
            ),
            Symptom::CertUnacceptable,
        ),
        (
            r"x509:certificatesignedbyunknownauthority",
            Symptom::CertUntrusted,
        ),
        (
            r"x509:(?:certificateisvalidfor.{0,400}?,not(?:[a-z0-9-]+\.[a-z0-9-]+\.svc)?|certificateisnotvalidforanynames|certificatereliesonlegacyCommonNamefield|cannotvalidatecertificatefor.{0,60}?IPSANs)",
            Symptom::CertNameMismatch,
        ),
        (
            r"^anerrorontheserver|^theservercouldnotfindtherequestedresource|^theserver(?:iscurrentlyunabletohandletherequest|rejectedourrequest|respondedwiththestatuscode[0-9]+|doesnotallowthismethod|hasaskedfortheclienttoprovidecredentials)|^receivedinvalidwebhookresponse|^expectedwebhookresponseof|^couldntgetversion/kind|^webhookresponsewasabsent",
            Symptom::BadAnswer,
        ),
    ];
    let others = others.map(|(phrase, symptom)| (phrase.to_owned(), symptom));
    others
        .into_iter()
        .chain([(expired, Symptom::CertExpired)])
        .collect()
}

/// Reads the reason that `text` starts with. Whatever follows it is left out, since a log's next
/// field may be a secret and its next line another error.
pub fn read(text: &str) -> Reason {
    static PHRASES: LazyLock<Vec<(Regex, Symptom)>> = LazyLock::new(|| {
        let compile = |(phrase, symptom)| (pattern(&format!("{LEAD}(?:{phrase})")), symptom);
        phrases().into_iter().map(compile).collect()
    });
    let squeezed = Squeezed::new(text);
    let known = PHRASES.iter().find_map(|(phrase, symptom)| {
        let text = squeezed.quote(phrase.find(&squeezed.text)?.end());
        Some(Reason {
            symptom: *symptom,
            text,
        })
    });
    known.unwrap_or_else(|| {
        let words = text
            .trim_start()
            .split(['\n', '"', '=', '{', '@'])
            .next()
            .unwrap_or_default();
        let is_certificate = words.contains("x509:");
        Reason {
            symptom: if is_certificate {
                Symptom::CertRejected
            } else {
                Symptom::Other
            },
            text: words
                .trim_end_matches(['\\', ' '])
                .chars()
                .take(160)
                .collect(),
        }
    })
}

/// The address that the reason names as the one dialled.
pub(super) fn address(reason: &str) -> Option<SocketAddr> {
    static ADDRESS: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?:^dialtcp|->|dialing)((?:[0-9.]+|\[[0-9a-f:]+\]):[0-9]+)"));
    ADDRESS.captures(&Squeezed::new(reason).text)?[1]
        .parse()
        .ok()
}
