//! How a call failed, in terms that every source of evidence can be put into.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Symptom {
    ServiceMissing,
    PortMissing,
    NoEndpoints,
    /// The API server cannot dial this kind of Service.
    Unusable,
    UnreadableCaBundle,
    Unresolved,
    Proxy,
    NoTunnel,
    /// The tunnel's far end could not dial, and does not say why.
    TunnelDial,
    /// The API server lost its connection to the tunnel, or had no answer from it.
    TunnelBroken,
    AddressNotAllowed,
    Refused,
    Unreachable,
    /// The webhook's node discarded a packet, and what the caller made of that is unknown.
    Discarded,
    DialTimeout,
    TlsInterrupted,
    TlsTimeout,
    NotTls,
    TlsIncompatible,
    ClientCertRequired,
    /// TLS 1.2 has one alert for both of those.
    HandshakeFailure,
    /// For a reason that the wire does not show.
    CertRejected,
    CertUntrusted,
    CertExpired,
    CertNameMismatch,
    CertUnacceptable,
    RequestUnacked,
    RequestTimeout,
    RequestAborted,
    /// An HTTP error, or a body that is no AdmissionReview.
    BadAnswer,
    /// At an unknown stage.
    Timeout,
    /// Closed or reset, at an unknown stage.
    Cut,
    /// Well before the timeout, for an unknown reason.
    FailedAtOnce,
    /// The API server's own client left. Not a failure of the webhook.
    Cancelled,
    /// The whole write timed out, and the error blames no call.
    WriteTimeout,
    /// An aggregated API does not answer, and the error does not say why.
    Unavailable,
    /// The text ends before it says how the call failed.
    CutOff,
    #[serde(other)]
    Other,
}

impl Symptom {
    pub fn is_certificate(self) -> bool {
        matches!(
            self,
            Self::CertRejected
                | Self::CertUntrusted
                | Self::CertExpired
                | Self::CertNameMismatch
                | Self::CertUnacceptable
        )
    }

    pub fn is_timeout(self) -> bool {
        matches!(
            self,
            Self::Timeout
                | Self::DialTimeout
                | Self::TlsTimeout
                | Self::RequestUnacked
                | Self::RequestTimeout
        )
    }

    pub fn may_be_slowness(self) -> bool {
        matches!(self, Self::Timeout | Self::WriteTimeout)
    }

    /// No connection was made.
    pub fn is_dial(self) -> bool {
        matches!(
            self,
            Self::Refused | Self::Unreachable | Self::Discarded | Self::DialTimeout
        )
    }

    /// Whether the API server reports this symptom where a closer look shows `seen`.
    pub fn may_be(self, seen: Self) -> bool {
        match self {
            _ if self == seen => true,
            Self::Other | Self::Unavailable | Self::CutOff => true,
            Self::TunnelDial => seen.is_dial() || matches!(seen, Self::NoEndpoints | Self::Timeout),
            Self::TunnelBroken => matches!(seen, Self::DialTimeout | Self::Discarded),
            Self::Timeout | Self::WriteTimeout => seen.is_timeout() || seen == Self::Discarded,
            Self::DialTimeout | Self::TlsTimeout => matches!(seen, Self::Discarded | Self::Timeout),
            Self::Refused | Self::Unreachable => {
                matches!(
                    seen,
                    Self::Unreachable | Self::Discarded | Self::NoEndpoints
                ) || (self, seen) == (Self::Unreachable, Self::DialTimeout)
            }
            Self::Cut => matches!(
                seen,
                Self::TlsInterrupted | Self::RequestAborted | Self::ClientCertRequired
            ),
            Self::HandshakeFailure => {
                matches!(seen, Self::TlsIncompatible | Self::ClientCertRequired)
            }
            // Go gives the flaws of a chain as a mere hint, which is often cut off.
            Self::CertUntrusted => matches!(seen, Self::CertRejected | Self::CertUnacceptable),
            _ => self.is_certificate() && seen == Self::CertRejected,
        }
    }
}

/// An error of the API server about one call or one probe.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reason {
    pub symptom: Symptom,
    /// The words that say how it failed, and nothing of the text around them.
    pub text: String,
}
