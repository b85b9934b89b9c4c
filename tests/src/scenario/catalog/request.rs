//! The handshake completes, and the request fails.

use std::time::Duration;

use super::{DEADLINE, EOF};
use crate::fault::Fault;
use crate::roles::review::Handler;
use crate::scenario::{EVERY_NETWORK, ExpectedReply, Mode, Plot, Scenario};
use crate::workload::Call;

const UNACKED: &str = "established answered request_unacked";

pub fn scenarios() -> Vec<Scenario> {
    let pooled = |name, fault| {
        Scenario::new(name)
            .plot(Plot::Pooled)
            .fault(fault)
            .error(DEADLINE)
    };
    vec![
        Scenario::new("slow-handler")
            .cause("handler_slow")
            .call(Handler::Hang)
            .error(DEADLINE)
            .both_sides("established request_timeout")
            .modes(EVERY_NETWORK),
        Scenario::new("slow-handler-ignored")
            .cause("handler_slow")
            .setup(|setup| setup.webhook.failure_policy = "Ignore")
            .call(Handler::Hang)
            .reply(ExpectedReply::FailedOpen)
            .both_sides("established request_timeout"),
        Scenario::new("slow-handler-and-impatient-client")
            .cause("handler_slow")
            .setup(|setup| setup.webhook.timeout = Duration::from_secs(10))
            .call(Call {
                handler: Handler::Hang,
                timeout: Some(Duration::from_secs(3)),
                ..Call::default()
            })
            .error("context deadline exceeded|did not complete within|cut off")
            .both_sides("established request_timeout"),
        Scenario::new("dies-mid-request")
            .cause("handler_aborted")
            .call(Handler::Close)
            .error(EOF)
            .both_sides("established request_aborted")
            .modes(EVERY_NETWORK),
        pooled("pooled-connection-cut-off", Fault::NetworkDrops)
            .cause("dropped_in_network")
            .outcomes(UNACKED, "established answered")
            .modes([Mode::Iptables, Mode::Vxlan]),
        pooled("pooled-request-dropped", Fault::WebhookNodeDrops)
            .cause("dropped_on_webhook_node")
            .outcomes(UNACKED, "established answered packet_dropped")
            .drop_reason("NETFILTER_DROP"),
        // What the webhook's side makes of half a request is left open.
        pooled(
            "mtu-hole-on-pooled-connection",
            Fault::MtuHoleTowardsWebhook,
        )
        .cause("mtu_blackhole")
        .call(Call {
            padding: 8000,
            ..Call::default()
        })
        .outcomes(
            UNACKED,
            "established answered request_unacked|request_timeout|request_cancelled?",
        ),
        Scenario::new("http-500")
            .cause("handler_error")
            .call(Handler::InternalError)
            .error("an error on the server"),
        Scenario::new("http-404")
            .cause("handler_error")
            .call(Handler::NotFound)
            .error("the server could not find the requested resource"),
    ]
}
