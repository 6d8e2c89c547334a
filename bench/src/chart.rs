//! `strandline-bench chart`: the ratios of saved `compare` runs, as one SVG.

use std::fmt;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

const WIDTH: f64 = 860.0;
const MARGIN: f64 = 20.0;
const PEER_LEFT: f64 = 200.0;
const PLOT_LEFT: f64 = 360.0;
const PLOT_RIGHT: f64 = WIDTH - 136.0;
const RATIO_RIGHT: f64 = WIDTH - 72.0;
const PLOT_TOP: f64 = 96.0;
const ROW_HEIGHT: f64 = 28.0;

/// It has its own background, so it is legible even on a page whose theme is not the system's.
const STYLE: &str = "\
svg{--paper:#fff;--ink:#1f2328;--faint:#59636e;--grid:#d1d9e0;--good:#0969da;--bad:#bc4c00}
@media(prefers-color-scheme:dark){
svg{--paper:#0d1117;--ink:#f0f6fc;--faint:#9198a1;--grid:#30363d;--good:#4493f8;--bad:#f0883e}}
text{font:13px system-ui,Helvetica,Arial,sans-serif;fill:var(--ink);dominant-baseline:central}
.title{font-size:16px;font-weight:600}.ratio{font-weight:600;text-anchor:end}
.faint{fill:var(--faint)}.tick{fill:var(--faint);text-anchor:middle}.paper{fill:var(--paper)}
.grid{stroke:var(--grid)}.even{stroke:var(--ink);stroke-width:1.5}.range{stroke:var(--ink)}
.must{stroke:var(--ink);stroke-width:2.5}
.aim{stroke:var(--ink);stroke-width:1.5;fill:var(--paper)}
.reached{fill:var(--good)}.missed{fill:var(--bad)}.plain{fill:var(--faint)}";

#[derive(clap::Args)]
pub struct Options {
    /// What `compare --json` printed. Of a row in several files, the median ratio is drawn
    #[arg(required = true, value_name = "FILE.json")]
    runs: Vec<PathBuf>,
    /// Where to write the chart
    #[arg(long, short, value_name = "FILE.svg")]
    output: PathBuf,
}

#[derive(Deserialize)]
struct Outcome {
    row: String,
    peer_name: String,
    ratio: f64,
    must_reach: Option<f64>,
    aim: Option<f64>,
    /// A row may miss by its p99, whatever its ratio.
    reached: Option<bool>,
}

struct Bar {
    median: Outcome,
    range: [f64; 2],
}

struct Chart {
    bars: Vec<Bar>,
    /// Powers of two at the ends of the axis.
    least: i32,
    most: i32,
}

pub fn main(options: &Options) -> Result<()> {
    let mut outcomes = Vec::new();
    for path in &options.runs {
        let read = || anyhow::Ok(serde_json::from_slice::<Vec<Outcome>>(&fs::read(path)?)?);
        let complaint = || format!("cannot read a `compare` run from {}", path.display());
        outcomes.extend(read().with_context(complaint)?);
    }
    fs::write(&options.output, Chart::new(outcomes)?.to_string())
        .with_context(|| format!("cannot write {}", options.output.display()))
}

impl Outcome {
    fn ratios(&self) -> impl Iterator<Item = f64> {
        [Some(self.ratio), self.must_reach, self.aim]
            .into_iter()
            .flatten()
    }
}

impl Chart {
    fn new(outcomes: Vec<Outcome>) -> Result<Self> {
        ensure!(!outcomes.is_empty(), "there is no row to draw");
        let (mut least, mut most) = (-1, 1);
        let mut rows: Vec<Vec<Outcome>> = Vec::new();
        for outcome in outcomes {
            for ratio in outcome.ratios() {
                ensure!(ratio > 0.0, "{} has a ratio of {ratio}", outcome.row);
                least = least.min(ratio.log2().floor() as i32);
                most = most.max(ratio.log2().ceil() as i32);
            }
            match rows.iter_mut().find(|runs| runs[0].row == outcome.row) {
                Some(runs) => runs.push(outcome),
                None => rows.push(vec![outcome]),
            }
        }
        let bar = |mut runs: Vec<Outcome>| {
            runs.sort_by(|a, b| a.ratio.total_cmp(&b.ratio));
            Bar {
                range: [runs[0].ratio, runs[runs.len() - 1].ratio],
                median: runs.swap_remove((runs.len() - 1) / 2),
            }
        };
        let bars = rows.into_iter().map(bar).collect();
        Ok(Self { bars, least, most })
    }

    fn x(&self, ratio: f64) -> f64 {
        let share = (ratio.log2() - f64::from(self.least)) / f64::from(self.most - self.least);
        PLOT_LEFT + share * (PLOT_RIGHT - PLOT_LEFT)
    }

    fn draw_legend(&self, pen: &mut Pen) -> fmt::Result {
        let title = "Strandline against each peer, on a log scale: above 1× it is ahead";
        pen.text("title", MARGIN, 28.0, title)?;
        let y = 58.0;
        for (verdict, x, label) in [
            ("reached", MARGIN, "reached"),
            ("missed", 116.0, "missed"),
            ("plain", 206.0, "no target"),
        ] {
            pen.bar(verdict, x, x + 14.0, y)?;
            pen.text("faint", x + 22.0, y, label)?;
        }
        pen.must(PLOT_LEFT, y)?;
        pen.text("faint", PLOT_LEFT + 10.0, y, "must reach")?;
        pen.aim(470.0, y)?;
        pen.text("faint", 482.0, y, "aim")?;
        if self.bars.iter().any(|bar| bar.range[0] < bar.range[1]) {
            pen.line("range", [530.0, y], [552.0, y])?;
            pen.text("faint", 560.0, y, "range over runs")?;
        }
        Ok(())
    }

    fn draw_bar(&self, pen: &mut Pen, Bar { median, range }: &Bar, y: f64) -> fmt::Result {
        let verdict = match median.must_reach {
            Some(must) if median.reached.unwrap_or(median.ratio >= must) => "reached",
            Some(_) => "missed",
            None => "plain",
        };
        pen.text("", MARGIN, y, &median.row)?;
        pen.text("faint", PEER_LEFT, y, &median.peer_name)?;
        pen.bar(verdict, self.x(1.0), self.x(median.ratio), y)?;
        pen.line("range", [self.x(range[0]), y], [self.x(range[1]), y])?;
        if let Some(must) = median.must_reach {
            pen.must(self.x(must), y)?;
        }
        if let Some(aim) = median.aim {
            pen.aim(self.x(aim), y)?;
        }
        if verdict == "missed" {
            // In words too, for those who cannot tell the colours apart.
            pen.text(verdict, RATIO_RIGHT + 8.0, y, verdict)?;
        }
        // Rounded down, so that a near miss does not read as its target.
        let ratio = format!("{:.2}×", (median.ratio * 100.0 + 1e-9).floor() / 100.0);
        pen.text(&format!("ratio {verdict}"), RATIO_RIGHT, y, &ratio)
    }
}

impl fmt::Display for Chart {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let bottom = PLOT_TOP + ROW_HEIGHT * self.bars.len() as f64;
        let height = bottom + 40.0;
        writeln!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" role="img">
<title>Strandline's ratio to its peer in each benchmark, on a log scale</title>
<style>{STYLE}</style>
<rect class="paper" width="100%" height="100%" rx="6"/>"#
        )?;
        let pen = &mut Pen(f);
        self.draw_legend(pen)?;
        for power in self.least..=self.most {
            let ratio = 2_f64.powi(power);
            let (x, class) = (self.x(ratio), if power == 0 { "even" } else { "grid" });
            pen.line(class, [x, PLOT_TOP - 6.0], [x, bottom + 4.0])?;
            let label = match power {
                0.. => format!("{ratio}×"),
                _ => format!("1/{}×", ratio.recip()),
            };
            pen.text("tick", x, bottom + 18.0, &label)?;
        }
        for (index, bar) in self.bars.iter().enumerate() {
            self.draw_bar(pen, bar, PLOT_TOP + ROW_HEIGHT * (index as f64 + 0.5))?;
        }
        writeln!(f, "</svg>")
    }
}

/// Draws shapes centred on `y`.
struct Pen<'a>(&'a mut dyn fmt::Write);

impl Pen<'_> {
    fn text(&mut self, class: &str, x: f64, y: f64, text: &str) -> fmt::Result {
        let text = (text.replace('&', "&amp;").replace('<', "&lt;")).replace('>', "&gt;");
        writeln!(
            self.0,
            r#"<text class="{class}" x="{x:.1}" y="{y}">{text}</text>"#
        )
    }

    fn line(&mut self, class: &str, [x1, y1]: [f64; 2], [x2, y2]: [f64; 2]) -> fmt::Result {
        writeln!(
            self.0,
            r#"<path class="{class}" d="M{x1:.1} {y1}L{x2:.1} {y2}"/>"#
        )
    }

    fn bar(&mut self, class: &str, from: f64, to: f64, y: f64) -> fmt::Result {
        let (top, bottom) = (y - 7.0, y + 7.0);
        writeln!(
            self.0,
            r#"<path class="{class}" d="M{from:.1} {top}H{to:.1}V{bottom}H{from:.1}z"/>"#
        )
    }

    fn must(&mut self, x: f64, y: f64) -> fmt::Result {
        self.line("must", [x, y - 10.0], [x, y + 10.0])
    }

    fn aim(&mut self, x: f64, y: f64) -> fmt::Result {
        writeln!(
            self.0,
            r#"<circle class="aim" cx="{x:.1}" cy="{y}" r="4"/>"#
        )
    }
}
