//! A scenario is a value: a webhook, a way to break it, and what everybody must then say.

pub mod catalog;
mod expected;
mod mode;
mod setup;
pub mod shapes;

use std::time::Duration;

use anyhow::{Context, Result, ensure};

pub use expected::{ExpectedReply, Outcomes};
pub use mode::Mode;
pub use setup::{HOSTS_CACHE, Installed, Route, Setup};

use crate::fault::Fault;
use crate::roles::review::Handler;
use crate::workload::{Call, PodSpec, Program, Reply, Tls};

#[derive(Clone, Debug)]
pub struct Scenario {
    /// Also names its namespace and its webhook configuration.
    pub name: String,
    pub modes: Vec<Mode>,
    pub setup: Setup,
    pub plot: Plot,
    /// Applied to the first pod.
    pub fault: Option<Fault>,
    pub call: Call,
    pub reply: ExpectedReply,
    pub caller: Outcomes,
    pub webhook: Outcomes,
    /// What `why` must find. Unset where it must find nothing.
    pub cause: Option<&'static str>,
    /// What `drop_reason` must hold wherever a drop is reported.
    pub drop_reason: Option<&'static str>,
    /// How long after the call began a wrong outcome could still appear, if that is later than the
    /// webhook's timeout.
    pub watch_for: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Plot {
    NoCall,
    OneCall,
    /// A good call comes before the fault, and leaves its connection in the API server's pool.
    Pooled,
    /// The fault ends after the call, while the dial goes on.
    Heals,
    /// Calls go on until one has worked and one has failed.
    Intermittent,
    /// After the call the first pod begins to serve, and a second call works.
    ListensLate,
}

/// The kinds of cluster on which every representative scenario runs.
pub const EVERY_NETWORK: [Mode; 5] = [
    Mode::Iptables,
    Mode::Vxlan,
    Mode::Aggregator,
    Mode::Ipv6,
    Mode::DualStack,
];

#[expect(
    clippy::return_self_not_must_use,
    reason = "a builder that is only used in lists"
)]
impl Scenario {
    /// One good call to a healthy webhook, until the methods below say otherwise.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            modes: vec![Mode::Iptables],
            setup: Setup::default(),
            plot: Plot::OneCall,
            fault: None,
            call: Call::default(),
            reply: ExpectedReply::Allowed,
            caller: Outcomes("established answered"),
            webhook: Outcomes("established answered"),
            cause: None,
            drop_reason: None,
            watch_for: Duration::ZERO,
        }
    }

    pub fn modes(self, modes: impl Into<Vec<Mode>>) -> Self {
        Self {
            modes: modes.into(),
            ..self
        }
    }

    pub fn running(self, program: impl Into<Program>) -> Self {
        self.pods([PodSpec::new(program)])
    }

    pub fn pods(self, pods: impl Into<Vec<PodSpec>>) -> Self {
        self.setup(|setup| setup.pods = pods.into())
    }

    pub fn route(self, route: Route) -> Self {
        self.setup(|setup| setup.route = route)
    }

    pub fn setup(mut self, change: impl FnOnce(&mut Setup)) -> Self {
        change(&mut self.setup);
        self
    }

    pub fn plot(self, plot: Plot) -> Self {
        Self { plot, ..self }
    }

    pub fn fault(self, fault: Fault) -> Self {
        Self {
            fault: Some(fault),
            ..self
        }
    }

    pub fn call(self, call: impl Into<Call>) -> Self {
        Self {
            call: call.into(),
            ..self
        }
    }

    pub fn reply(self, reply: ExpectedReply) -> Self {
        Self { reply, ..self }
    }

    pub fn error(self, text: &'static str) -> Self {
        self.reply(ExpectedReply::Error(text))
    }

    pub fn outcomes(self, caller: &'static str, webhook: &'static str) -> Self {
        Self {
            caller: Outcomes(caller),
            webhook: Outcomes(webhook),
            ..self
        }
    }

    pub fn both_sides(self, outcomes: &'static str) -> Self {
        self.outcomes(outcomes, outcomes)
    }

    pub fn cause(self, cause: &'static str) -> Self {
        Self {
            cause: Some(cause),
            ..self
        }
    }

    pub fn drop_reason(self, reason: &'static str) -> Self {
        Self {
            drop_reason: Some(reason),
            ..self
        }
    }

    pub fn watch_for(self, seconds: u64) -> Self {
        Self {
            watch_for: Duration::from_secs(seconds),
            ..self
        }
    }
}

impl Scenario {
    /// Injects the fault and makes the calls. It fails unless the API server replies as expected.
    pub fn play(&self, installed: &mut Installed) -> Result<Vec<Reply>> {
        let webhook = &installed.webhook;
        let call = |call: Call, expected: ExpectedReply| {
            let reply = webhook.call(call)?;
            ensure!(
                expected.matches(&reply),
                "expected {expected:?} from the API server, not {reply:?}"
            );
            Ok(reply)
        };
        let mut replies = Vec::new();
        if self.plot == Plot::Pooled {
            replies.push(call(Handler::Allow.into(), ExpectedReply::Allowed)?);
        }
        let fault = self
            .fault
            .map(|fault| fault.inject(&installed.pods[0]))
            .transpose()?;
        match self.plot {
            Plot::NoCall => {}
            Plot::OneCall | Plot::Pooled => replies.push(call(self.call.clone(), self.reply)?),
            Plot::Heals => {
                replies.push(call(self.call.clone(), self.reply)?);
                fault.context("there is no fault to heal")?.heal()?;
            }
            Plot::ListensLate => {
                replies.push(call(self.call.clone(), self.reply)?);
                installed.pods[0].run(Tls::default())?;
                replies.push(call(Handler::Allow.into(), ExpectedReply::Allowed)?);
            }
            Plot::Intermittent => {
                let kinds = [self.reply, ExpectedReply::Allowed];
                while !kinds
                    .iter()
                    .all(|kind| replies.iter().any(|reply| kind.matches(reply)))
                {
                    ensure!(
                        replies.len() < 60,
                        "expected both of {kinds:?}, and got {replies:?}"
                    );
                    replies.push(webhook.call(Handler::AllowAndClose)?);
                }
            }
        }
        Ok(replies)
    }
}
