//! Draws a webhook and its traffic from a seed.

use std::time::Duration;

use fastrand::Rng;
use webhook_trace_lab::fault::Fault;
use webhook_trace_lab::roles::review::{Handler, Manner};
use webhook_trace_lab::roles::tls_server::TlsVersion;
use webhook_trace_lab::workload::{Call, Certificate, Stack, Tls};

#[derive(Debug)]
pub struct Traffic {
    pub server: Tls,
    pub loss: Option<Fault>,
    /// The calls of a wave are made at once.
    pub waves: Vec<Vec<Planned>>,
}

#[derive(Debug)]
pub struct Planned {
    pub call: Call,
    /// The API server's client hangs up as soon as the webhook has the request.
    pub is_cancelled: bool,
}

/// Two webhooks: one on a perfect network, and one on a network that loses packets.
pub fn traffic(seed: u64) -> [Traffic; 2] {
    let mut rng = Rng::with_seed(seed);
    [false, true].map(|is_lossy| Traffic {
        server: Tls {
            stack: pick(&mut rng, &[Stack::Go, Stack::OpenSsl, Stack::Rustls]),
            version: pick(
                &mut rng,
                &[TlsVersion::V12, TlsVersion::V13, TlsVersion::V13],
            ),
            certificate: pick(&mut rng, &[Certificate::Valid, Certificate::Large]),
            ..Tls::default()
        },
        loss: is_lossy.then(|| Fault::SeededLoss {
            percent: rng.u8(2..=8),
            seed,
        }),
        waves: waves(&mut rng, is_lossy),
    })
}

fn waves(rng: &mut Rng, is_lossy: bool) -> Vec<Vec<Planned>> {
    // Most real webhooks answer every call with the same length.
    let constant = rng.bool().then(|| rng.usize(..600));
    let mut id = 0;
    let mut planned = |rng: &mut Rng, may_time_out: bool| {
        id += 1;
        let fate = rng.u8(..20);
        let (is_cancelled, times_out) = (fate < 2, may_time_out && fate >= 16);
        let longest = pick(rng, &[16, 600, 600, 40_000]);
        let call = Call {
            handler: if is_cancelled || times_out {
                Handler::Hang
            } else {
                Handler::Allow
            },
            manner: Manner {
                id,
                delay_ms: pick(rng, &[0, 0, 0, 3, 60, 400]),
                spaces: constant.unwrap_or_else(|| rng.usize(..longest)),
            },
            padding: pick(rng, &[0, 0, 0, 2_000, 30_000]),
            // Under loss, a call could end that soon without ever reaching the wire.
            timeout: (times_out && !is_lossy && rng.bool()).then_some(Duration::from_secs(4)),
            ..Call::default()
        };
        Planned { call, is_cancelled }
    };
    // A timeout takes long, so only one wave has any.
    let (count, slow_wave) = (12, rng.usize(..12));
    let wave = |index| {
        let is_slow = index == slow_wave;
        let width = pick(rng, if is_slow { &[30] } else { &[1, 1, 2, 8, 30] });
        (0..width).map(|_| planned(rng, is_slow)).collect()
    };
    (0..count).map(wave).collect()
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
