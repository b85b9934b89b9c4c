//! The product's vocabulary. The same words appear in JSON, labels and text.

/// An enumeration that keeps, rather than rejects, a word from a newer release.
macro_rules! open_enum {
    ($(#[$meta:meta])* $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $($(#[$variant_meta])* #[serde(rename = $word)] $variant,)+
            #[serde(untagged)]
            Unrecognised(String),
        }

        impl $name {
            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$variant => $word,)+
                    Self::Unrecognised(word) => word,
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}
pub(crate) use open_enum;

open_enum!(Side {
    Caller = "caller",
    Webhook = "webhook",
});

open_enum!(Stage {
    Connect = "connect",
    Tls = "tls",
    Request = "request",
});

open_enum!(CallerKind {
    ApiServer = "apiserver",
    Other = "other",
    Unknown = "unknown",
});

open_enum!(WebhookKind {
    Mutating = "mutating",
    Validating = "validating",
    Conversion = "conversion",
    ApiService = "apiservice",
});

open_enum!(OutcomeResult {
    Success = "success",
    Failure = "failure",
});

open_enum!(Outcome {
    Refused = "refused",
    Unreachable = "unreachable",
    SynTimeout = "syn_timeout",
    SynDropped = "syn_dropped",
    SynIgnored = "syn_ignored",
    SynackTimeout = "synack_timeout",
    Established = "established",
    TlsReset = "tls_reset",
    TlsEof = "tls_eof",
    TlsTimeout = "tls_timeout",
    TlsCertRejected = "tls_cert_rejected",
    TlsAlert = "tls_alert",
    NotTls = "not_tls",
    Answered = "answered",
    RequestCancelled = "request_cancelled",
    RequestTimeout = "request_timeout",
    RequestAborted = "request_aborted",
    RequestUnacked = "request_unacked",
    PacketDropped = "packet_dropped",
});

impl Outcome {
    /// For outcomes of this release. Events and counts carry their own `result`.
    pub fn result(&self) -> OutcomeResult {
        match self {
            Self::Established | Self::Answered | Self::RequestCancelled => OutcomeResult::Success,
            _ => OutcomeResult::Failure,
        }
    }

    /// Whether an agent on `side` can report it.
    pub fn occurs_on(&self, side: &Side) -> bool {
        match self {
            Self::Unreachable | Self::SynTimeout => *side == Side::Caller,
            Self::SynIgnored | Self::SynackTimeout => *side == Side::Webhook,
            _ => true,
        }
    }
}
