//! `lab picture`: the real `top` during the demo, as an SVG.

use std::fmt::Write;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use vt100::{Cell, Color, Screen};

use crate::incidents;

const COLUMNS: u16 = 120;
/// Of one cell, in pixels.
const WIDTH: u32 = 9;
const HEIGHT: u32 = 19;
const MARGIN: u32 = 10;
const BACKGROUND: &str = "#14171c";
const FOREGROUND: &str = "#d7dae0";

pub fn run(file: &Path) -> Result<()> {
    incidents::stage(|desk| {
        let mut top = desk.top(&[], (COLUMNS, 22))?;
        top.wait_for(&[
            "selector too broad",
            "dropped in network",
            "bootstrap deadlock",
        ])?;
        println!("Waiting for the sparklines to fill...");
        sleep(Duration::from_secs(62));
        top.press("/tyk\r ")?;
        top.wait_for(&["other-operator"])?;
        top.press("\x1b")?;
        top.wait_for(&["cert-manager", "other-operator"])?;
        let list = top.screen();
        top.press("/ingress\r\r")?;
        top.wait_for(&["[network]", "Fix"])?;
        Ok(std::fs::write(file, svg(&[list, top.screen()])?)?)
    })
}

/// The screens, one below the other.
fn svg(screens: &[Screen]) -> Result<String> {
    let width = u32::from(COLUMNS) * WIDTH + 2 * MARGIN;
    let (mut body, mut top) = (String::new(), 0);
    for screen in screens {
        let rows = screen.size().0;
        let height = u32::from(rows) * HEIGHT + 2 * MARGIN;
        writeln!(
            body,
            r#"<rect y="{top}" width="{width}" height="{height}" rx="8" fill="{BACKGROUND}"/>"#
        )?;
        for row in 0..rows {
            let cells: Vec<_> = (0..COLUMNS)
                .filter_map(|column| Some((u32::from(column), screen.cell(row, column)?)))
                .collect();
            for run in cells.chunk_by(|(_, a), (_, b)| look(a) == look(b)) {
                write_run(&mut body, run, top + MARGIN + u32::from(row) * HEIGHT)?;
            }
        }
        top += height + MARGIN;
    }
    let font = r#"font-family="'DejaVu Sans Mono',Menlo,Consolas,monospace" font-size="15""#;
    Ok(format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {width} {}\" \
         {font}>\n{body}</svg>\n",
        top - MARGIN
    ))
}

/// Its colour, and whether it is bold and inverse.
fn look(cell: &Cell) -> (&'static str, bool, bool) {
    let colour = match cell.fgcolor() {
        Color::Idx(1) => "#ff6b6b",
        Color::Idx(2) => "#7ed68a",
        Color::Idx(3) => "#f0c674",
        Color::Idx(6) => "#67d0dd",
        _ if cell.dim() => "#8a919c",
        _ => FOREGROUND,
    };
    (colour, cell.bold(), cell.inverse())
}

/// Each word gets its own place and width, so that columns line up in any font and viewer.
fn write_run(body: &mut String, run: &[(u32, &Cell)], y: u32) -> Result<()> {
    let x = |column: u32| MARGIN + column * WIDTH;
    let (mut colour, is_bold, is_inverse) = look(run[0].1);
    if is_inverse {
        let (x, width) = (x(run[0].0), u32::try_from(run.len())? * WIDTH);
        writeln!(
            body,
            r#"<rect x="{x}" y="{y}" width="{width}" height="{HEIGHT}" fill="{colour}"/>"#
        )?;
        colour = BACKGROUND;
    }
    let weight = if is_bold {
        r#" font-weight="bold""#
    } else {
        ""
    };
    let words = run.split(|(_, cell)| cell.contents().trim().is_empty());
    for word in words.filter(|word| !word.is_empty()) {
        let text: String = word.iter().map(|(_, cell)| cell.contents()).collect();
        let text = text
            .replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;");
        writeln!(
            body,
            r#"<text x="{}" y="{}" textLength="{}" fill="{colour}"{weight}>{text}</text>"#,
            x(word[0].0),
            y + HEIGHT - 5,
            u32::try_from(word.len())? * WIDTH
        )?;
    }
    Ok(())
}
