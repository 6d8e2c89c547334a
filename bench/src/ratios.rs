//! `strandline-bench chart`: the ratios of saved `compare` runs, as one SVG.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::chart::{self, Axis, Chart, Shape};

const WIDTH: f64 = 860.0;
const MARGIN: f64 = 20.0;
const PEER_LEFT: f64 = 200.0;
const PLOT_LEFT: f64 = 360.0;
const PLOT_WIDTH: f64 = WIDTH - 136.0 - PLOT_LEFT;
const PLOT_TOP: f64 = 92.0;
const ROW_HEIGHT: f64 = 28.0;

/// It has its own background, so it is legible even on a page whose theme is not the system's.
const STYLE: &str = "\
svg{--paper:#fff;--ink:#1f2328;--faint:#59636e;--grid:#d1d9e0;--good:#0969da;--bad:#bc4c00}
@media(prefers-color-scheme:dark){
svg{--paper:#0d1117;--ink:#f0f6fc;--faint:#9198a1;--grid:#30363d;--good:#4493f8;--bad:#f0883e}}
text{font:13px system-ui,Helvetica,Arial,sans-serif;fill:var(--ink)}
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

struct Ratios {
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
    fs::write(&options.output, Ratios::new(outcomes)?.svg())
        .with_context(|| format!("cannot write {}", options.output.display()))
}

impl Outcome {
    fn ratios(&self) -> impl Iterator<Item = f64> {
        [Some(self.ratio), self.must_reach, self.aim]
            .into_iter()
            .flatten()
    }
}

impl Ratios {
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

    fn svg(&self) -> String {
        let plot_height = ROW_HEIGHT * self.bars.len() as f64;
        chart::document(
            "Strandline's ratio to its peer in each benchmark, on a log scale",
            STYLE,
            [WIDTH, PLOT_TOP + plot_height + 40.0],
            &[
                (self.legend(), [0.0, 0.0], [WIDTH, PLOT_TOP]),
                (
                    self.plot(),
                    [PLOT_LEFT, PLOT_TOP],
                    [PLOT_WIDTH, plot_height],
                ),
            ],
        )
    }

    /// Its axes count pixels.
    fn legend(&self) -> Chart {
        let mut chart = Chart::new(Axis::plain(0.0, WIDTH), Axis::plain(PLOT_TOP, 0.0));
        let title = "Strandline against each peer, on a log scale: above 1× it is ahead";
        chart.add("title", Shape::text([MARGIN, 28.0], 0.0, title));
        let y = 58.0;
        let swatch = |x: f64| (Shape::Rect([x, y - 7.0], [x + 14.0, y + 7.0]), x + 22.0);
        let must = Shape::Line([PLOT_LEFT, y - 10.0], [PLOT_LEFT, y + 10.0]);
        let mut keys = vec![
            ("reached", swatch(MARGIN), "reached"),
            ("missed", swatch(116.0), "missed"),
            ("plain", swatch(206.0), "no target"),
            ("must", (must, PLOT_LEFT + 10.0), "must reach"),
            ("aim", (Shape::Dot([470.0, y]), 482.0), "aim"),
        ];
        if self.bars.iter().any(|bar| bar.range[0] < bar.range[1]) {
            let range = Shape::Line([530.0, y], [552.0, y]);
            keys.push(("range", (range, 560.0), "range over runs"));
        }
        for (class, (shape, x), label) in keys {
            chart.add(class, shape);
            chart.add("faint", Shape::text([x, y], 0.0, label));
        }
        chart
    }

    fn plot(&self) -> Chart {
        let rows = Axis::rows(self.bars.len());
        let [bottom, top] = rows.range();
        let mut chart = Chart::new(Axis::doublings(self.least, self.most), rows);
        chart.add("even", Shape::Line([1.0, top], [1.0, bottom]));
        for (row, bar) in self.bars.iter().enumerate() {
            bar.draw(&mut chart, row as f64);
        }
        chart
    }
}

impl Bar {
    fn draw(&self, chart: &mut Chart, y: f64) {
        let Self { median, range } = self;
        let verdict = match median.must_reach {
            Some(must) if median.reached.unwrap_or(median.ratio >= must) => "reached",
            Some(_) => "missed",
            None => "plain",
        };
        let [left, right] = chart.x().range().map(|x| [x, y]);
        chart.add("", Shape::text(left, MARGIN - PLOT_LEFT, &median.row));
        let peer = Shape::text(left, PEER_LEFT - PLOT_LEFT, &median.peer_name);
        chart.add("faint", peer);
        let bar = Shape::Rect([1.0, y - 0.25], [median.ratio, y + 0.25]);
        chart.add(verdict, bar);
        chart.add("range", Shape::Line([range[0], y], [range[1], y]));
        if let Some(must) = median.must_reach {
            chart.add("must", Shape::Line([must, y - 0.35], [must, y + 0.35]));
        }
        if let Some(aim) = median.aim {
            chart.add("aim", Shape::Dot([aim, y]));
        }
        if verdict == "missed" {
            // In words too, for those who cannot tell the colours apart.
            chart.add(verdict, Shape::text(right, 72.0, verdict));
        }
        // Rounded down, so that a near miss does not read as its target.
        let ratio = format!("{:.2}×", (median.ratio * 100.0 + 1e-9).floor() / 100.0);
        chart.add(
            &format!("ratio {verdict}"),
            Shape::text(right, 64.0, &ratio),
        );
    }
}
