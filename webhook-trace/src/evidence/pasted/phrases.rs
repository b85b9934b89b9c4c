//! How Go and Kubernetes word each way in which a call fails. `known.txt` has an example of each.

use crate::model::Symptom;

/// Patterns are squeezed. The first that matches decides.
pub(super) const PHRASES: &[(&str, Symptom)] = &[
    (
        r"^proxyerrorfrom.{0,100}?whiledialing.{0,300}?,code[0-9]{3}",
        Symptom::TunnelDial,
    ),
    (
        concat!(
            r"^(?:dialtimeout,(?:backstop|context)|dialclosed|tunnel(?:is)?closed|single-usedialeralreadydialed)",
            r"|(?:connectionerror:desc=transport:.{0,40}?)?(?:dial|read|write)unix.{0,160}?(?:connectionrefused|connectionresetbypeer|brokenpipe|nosuchfileordirectory|permissiondenied|i/otimeout)",
            r"|^readingHTTPresponsefromCONNECTto.{0,160}?failed|^dialingproxy.{0,80}?failed|^failedtocreateconnectiontoudsname",
            r"|^rpcerror:code=Unavailabledesc=(?:connectionerror|errorreadingfromserver|transportisclosing)",
        ),
        Symptom::TunnelBroken,
    ),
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
        r"^(?:GatewayTime-?out|Forbidden|BadGateway|ServiceUnavailable|ProxyAuthenticationRequired|Unauthorized)",
        Symptom::Proxy,
    ),
    (
        r"(?i)Noagentavailable|Nobackendavailable|NoSSHtunnelscurrentlyopen|currentlynotunnelsavailable",
        Symptom::NoTunnel,
    ),
    (r"(?i)Address(?:is)?notallowed", Symptom::AddressNotAllowed),
    (
        r"^dialtcp:lookup.{0,300}?(?:nosuchhost|servermisbehaving|i/otimeout|connectionrefused|Temporaryfailureinnameresolution|operationwascanceled)",
        Symptom::Unresolved,
    ),
    (r"connectionrefused?", Symptom::Refused),
    (
        r"noroutetohost|networkisunreachable|hostisdown|connect:(?:operationnotpermitted|permissiondenied)",
        Symptom::Unreachable,
    ),
    (
        r"^dialtcp.{0,60}?(?:i/otimeout|connectiontimedout)",
        Symptom::DialTimeout,
    ),
    (r"net/http:TLShandshaketimeout", Symptom::TlsTimeout),
    (
        r"contextdeadlineexceeded|net/http:requestcanceled(?:whilewaitingforconnection)?(?:\(Client\.Timeoutexceeded(?:whileawaitingheaders\))?)?|net/http:timeoutawaitingresponseheaders|i/otimeout|connectiontimedout|http2:clientconnectionlost",
        Symptom::Timeout,
    ),
    (r"contextcancell?ed", Symptom::Cancelled),
    (
        r"connectionresetbypeer|brokenpipe|useofclosednetworkconnection|(?:unexpected)?EOF|http:serverclosedidleconnection|http2:serversentGOAWAY(?:andclosedtheconnection)?|http2:clientconnectionforceclosed|streamerror:streamID[0-9]+;[A-Z_]+",
        Symptom::Cut,
    ),
    (
        r"http:servergaveHTTPresponsetoHTTPSclient|tls:firstrecorddoesnotlooklikeaTLShandshake|tls:oversizedrecordreceived",
        Symptom::NotTls,
    ),
    (
        r"remoteerror:tls:(?:certificaterequired|badcertificate|unknowncertificate(?:authority)?|expiredcertificate|unsupportedcertificate)",
        Symptom::ClientCertRequired,
    ),
    (
        r"remoteerror:tls:(?:protocolversionnotsupported|insufficientsecuritylevel|noapplicationprotocol|internalerror|unrecognizedname)|tls:serverselectedunsupportedprotocolversion|tls:serverchoseanunconfiguredciphersuite",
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
        concat!(
            r"^(?:receivedinvalidwebhookresponse:)?(?:expectedwebhookresponseof.{0,80}?,got(?:/,Kind=)?",
            r"|expectedresponse\.uid|webhookresponsewasabsent|noresponseprovided",
            r"|validatingwebhookmaynotreturnresponse\.patch|webhookreturned(?:invalid)?response\.patch(?:Type)?(?:butnotresponse\.patch(?:Type)?)?)",
            r"|^receivedinvalidwebhookresponse|^receivedundecodablepatch|^couldntgetversion/kind|^Object(?:Kind|apiVersion)ismissing",
            r"|^converting\(.{0,60}?\)to|^nokind.{0,60}?isregistered|^json:cannotunmarshal|^invalidcharacter|^0-lengthresponse",
            r"|^anerrorontheserver|^theservercouldnotfindtherequestedresource|^thebodyoftherequestwasinanunknownformat",
            r"|^theserver(?:iscurrentlyunabletohandletherequest|rejectedourrequest|respondedwiththestatuscode[0-9]+",
            r"|doesnotallowthismethod|hasaskedfortheclienttoprovidecredentials|hasreceivedtoomanyrequests",
            r"|wasunabletoreturnaresponseinthetimeallotted|wasunabletorespondwithacontenttype|reportedaconflict)",
            r"|^RBAC:accessdenied|^forbidden:User",
        ),
        Symptom::BadAnswer,
    ),
    (
        r"x509:certificatehasexpiredorisnotyetvalid(?::currenttime[0-9T:Z+-]{20,25}is(?:after|before)(?:[0-9-]{10}T[0-9:]{8}(?:Z|[+-][0-9:]{5}))?)?",
        Symptom::CertExpired,
    ),
];
