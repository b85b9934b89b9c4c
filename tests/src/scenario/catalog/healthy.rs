//! No call fails on the wire, so nothing may be reported as a failure.

use std::time::Duration;

use crate::cluster::NodeId;
use crate::fault::Fault;
use crate::roles::review::Handler;
use crate::scenario::{EVERY_NETWORK, ExpectedReply, Plot, Scenario};
use crate::workload::{Call, Certificate, Kind, PodSpec, Tls};

pub fn scenarios() -> Vec<Scenario> {
    let lossy = |name, fault| {
        Scenario::new(name)
            .running(Tls {
                certificate: Certificate::Large,
                ..Tls::default()
            })
            .call(Call {
                padding: 20_000,
                ..Call::default()
            })
            .setup(|setup| setup.webhook.timeout = Duration::from_secs(10))
            .fault(fault)
    };
    vec![
        Scenario::new("healthy").modes(EVERY_NETWORK),
        Scenario::new("healthy-mutating").setup(|setup| setup.webhook.kind = Kind::Mutating),
        Scenario::new("healthy-on-callers-node")
            .pods([PodSpec::new(Tls::default()).on(NodeId::Cp)])
            .modes(EVERY_NETWORK),
        Scenario::new("healthy-large-messages")
            .running(Tls {
                certificate: Certificate::Large,
                ..Tls::default()
            })
            .call(Call {
                padding: 300_000,
                ..Call::default()
            })
            .modes(EVERY_NETWORK),
        lossy("first-syn-lost", Fault::FirstSynLost),
        lossy("loss-towards-webhook", Fault::LossTowardsWebhook),
        lossy("loss-from-webhook", Fault::LossFromWebhook),
        Scenario::new("never-called")
            .plot(Plot::NoCall)
            .both_sides(""),
        Scenario::new("denies")
            .call(Handler::Deny)
            .error("denied the request"),
        Scenario::new("closes-after-answering").call(Handler::AllowAndClose),
        // The API server closes a connection after 90 idle seconds, with keep-alives until then.
        Scenario::new("idle-until-the-caller-closes").watch_for(95),
        Scenario::new("client-leaves")
            .call(Call {
                handler: Handler::Hang,
                hang_up_after: Some(Duration::from_secs(2)),
                ..Call::default()
            })
            .setup(|setup| setup.webhook.timeout = Duration::from_secs(10))
            .reply(ExpectedReply::HungUp)
            .both_sides("established request_cancelled"),
    ]
}
