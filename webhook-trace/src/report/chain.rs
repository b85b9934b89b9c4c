//! The chains of some writes, for a terminal.

use super::text::{Page, WIDTH};
use crate::{
    admission::duration::WRITE_LIMIT,
    diagnose::words::{count, seconds},
    model::{Call, Chain, Chains},
    text::escape,
};

const HEADINGS: [&str; 7] = [
    "KIND", "WEBHOOK", "POLICY", "TIMEOUT", "STATUS", "TYPICAL", "BACKEND",
];

pub fn text(chains: &Chains, colour: bool) -> String {
    let mut page = Page::new(WIDTH, colour);
    let mut is_apart = false;
    for chain in &chains.writes {
        if std::mem::replace(&mut is_apart, !chain.webhooks.is_empty()) || is_apart {
            page.paragraph();
        }
        let heading = page.styled("1", &escape(&heading(chain)));
        page.text.extend([&heading, "\n"]);
        table(&mut page, &chain.webhooks);
    }
    if !chains.blind_spots.is_empty() {
        page.paragraph();
        page.section("Not seen", &chains.blind_spots);
    }
    page.text
}

fn heading(chain: &Chain) -> String {
    let parts = [
        Some(format!("{} {}", chain.operation, chain.resource)),
        (chain.name.as_ref()).map(|it| {
            if chain.made_for.is_some() {
                format!("for {it}")
            } else {
                it.clone()
            }
        }),
        chain.namespace.as_ref().map(|it| format!("in {it}")),
    ];
    let write = parts.into_iter().flatten().collect::<Vec<_>>().join(" ");
    let (webhooks, worst) = (
        count(chain.webhooks.len(), "webhook"),
        chain.worst_case_seconds,
    );
    match worst {
        _ if chain.webhooks.is_empty() => format!("{write}: no webhook"),
        _ if f64::from(worst) < WRITE_LIMIT => format!("{write}: {webhooks}, at worst {worst} s"),
        _ => format!(
            "{write}: {webhooks}, at worst {worst} s. The write fails after {WRITE_LIMIT} s"
        ),
    }
}

fn cells(call: &Call) -> [String; 7] {
    let twice = if call.reinvoked { " ×2" } else { "" };
    [
        call.webhook.kind.to_string(),
        call.webhook.name.clone(),
        call.webhook.failure_policy.clone(),
        format!("{} s{twice}", call.timeout_seconds),
        call.status.to_string(),
        call.typical_ms
            .map_or("-".to_owned(), |it| seconds(it / 1e3)),
        call.backend.clone(),
    ]
    .map(|cell| escape(&cell).into_owned())
}

fn table(page: &mut Page, webhooks: &[Call]) {
    let headings = (!webhooks.is_empty()).then(|| (HEADINGS.map(str::to_owned), None));
    let rows = webhooks.iter().map(|it| (cells(it), it.reason.as_ref()));
    let rows: Vec<_> = headings.into_iter().chain(rows).collect();
    let width = |column: usize| {
        rows.iter()
            .map(|it| it.0[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths: Vec<_> = (0..HEADINGS.len()).map(width).collect();
    for (cells, reason) in &rows {
        let cells = cells
            .iter()
            .zip(&widths)
            .map(|(cell, width)| format!("  {cell:0$}", *width.min(&WIDTH)));
        page.text
            .extend([cells.collect::<Vec<_>>().concat().trim_end(), "\n"]);
        if let Some(reason) = reason {
            let indent = " ".repeat(widths[0] + 4);
            page.text
                .extend([&indent, "maybe: ", &escape(reason), "\n"]);
        }
    }
}
