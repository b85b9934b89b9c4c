//! Outages as they were reported in public.

use super::{DEADLINE, REFUSED};
use crate::cluster::NodeId;
use crate::fault::Fault;
use crate::scenario::{EVERY_NETWORK, ExpectedReply, Mode, Plot, Scenario};
use crate::workload::{Kind, PodSpec, Program, Tls};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::new("broad-selector")
            .cause("selector_too_broad")
            .pods([
                PodSpec::new(Program::Idle).of("other-operator", "a"),
                PodSpec::new(Program::Idle)
                    .of("third-operator", "a")
                    .on(NodeId::Worker2),
                PodSpec::new(Tls::default()),
            ])
            .setup(|setup| setup.service.target_port = Some(9443))
            .plot(Plot::Intermittent)
            .error(REFUSED)
            .both_sides("refused+ established+ answered+")
            .modes([Mode::Iptables, Mode::Aggregator]),
        Scenario::new("ready-too-early")
            .cause("ready_before_listening")
            .running(Program::Idle)
            .setup(|setup| setup.webhook.kind = Kind::Mutating)
            .plot(Plot::ListensLate)
            .error(REFUSED)
            .both_sides("refused established answered")
            .modes([Mode::Iptables, Mode::Aggregator]),
        Scenario::new("security-group")
            .cause("dropped_in_network")
            .pods([PodSpec::new(Tls::default()).on_host_network()])
            .fault(Fault::NetworkDrops)
            .error(DEADLINE)
            .outcomes("syn_timeout", "")
            .modes(EVERY_NETWORK),
        // The wire's part of a deadlock after a reboot: every write waits, and then goes through.
        Scenario::new("dead-endpoint-ignored")
            .cause("dropped_in_network")
            .setup(|setup| setup.webhook.failure_policy = "Ignore")
            .fault(Fault::NetworkDrops)
            .reply(ExpectedReply::FailedOpen)
            .outcomes("syn_timeout", ""),
    ]
}
