//! Line charts in SVG. Positions are percentages, so a chart fits any width and its text keeps
//! its size.

use std::fmt;

/// Beyond this many labels along the bottom, a narrow window hides every other one.
const NARROW_LABELS_MAX: usize = 5;

pub struct Chart {
    pub title: &'static str,
    pub x: Axis,
    pub y: Axis,
    pub lines: Vec<Line>,
}

pub struct Line {
    pub name: String,
    pub class: String,
    /// `None` leaves a gap.
    pub points: Vec<Option<(f64, f64)>>,
}

pub struct Axis {
    /// Spreads values evenly.
    scale: fn(f64) -> f64,
    range: [f64; 2],
    ticks: Vec<(f64, String)>,
}

impl Axis {
    /// From 0 to `end`, with ticks at round numbers.
    pub fn up_to(end: f64, label: impl Fn(f64) -> String) -> Self {
        let step = round_step(end);
        let ticks = (0..=(end / step + 1e-9) as u32).map(|count| f64::from(count) * step);
        Self {
            scale: |value| value,
            range: [0.0, end],
            ticks: ticks.map(|tick| (tick, label(tick))).collect(),
        }
    }

    /// From 0 to a round number above `greatest`.
    pub fn above(greatest: f64, label: impl Fn(f64) -> String) -> Self {
        let step = round_step(greatest);
        Self::up_to((greatest * 1.02 / step).ceil() * step, label)
    }

    /// Over the whole decades that hold `values`, none of which is below 1.
    pub fn logarithmic(values: impl Iterator<Item = f64>, label: impl Fn(f64) -> String) -> Self {
        let widen = |(low, high): (f64, f64), value: f64| (low.min(value), high.max(value));
        let (low, high) = values.fold((f64::MAX, 1.0), widen);
        let first = low.min(high).log10().floor() as i32;
        let last = (high.log10().ceil() as i32).max(first + 1);
        let range = [first, last].map(|power| 10f64.powi(power));
        let multiples: &[f64] = if last - first <= 2 {
            &[1.0, 2.0, 5.0]
        } else {
            &[1.0]
        };
        let ticks = (first..=last)
            .flat_map(|power| multiples.iter().map(move |it| it * 10f64.powi(power)))
            .filter(|&tick| tick <= range[1]);
        Self {
            scale: f64::log10,
            range,
            ticks: ticks.map(|tick| (tick, label(tick))).collect(),
        }
    }

    /// Quantiles from the median up, with the same width for each further nine.
    pub fn nines(count: usize) -> Self {
        let ticks = [(0.5, "p50".to_owned())]
            .into_iter()
            .chain((1..=count).map(|nines| {
                let quantile = 1.0 - 0.1f64.powi(nines as i32);
                (
                    quantile,
                    format!("p{:.*}", nines.saturating_sub(2), quantile * 100.0),
                )
            }));
        Self {
            scale: |quantile| -(1.0 - quantile).log10(),
            range: [0.5, 1.0 - 0.1f64.powi(count as i32)],
            ticks: ticks.collect(),
        }
    }

    fn percent(&self, value: f64) -> f64 {
        let [start, end] = self.range.map(self.scale);
        100.0 * ((self.scale)(value) - start) / (end - start)
    }
}

/// 1, 2 or 5 times a power of ten, of which `span` holds about five.
fn round_step(span: f64) -> f64 {
    let rough = span / 6.0;
    let power = 10f64.powf(rough.log10().floor());
    let steps = [1.0, 2.0, 5.0].map(|multiple| multiple * power);
    steps
        .into_iter()
        .find(|&step| step >= rough)
        .unwrap_or(10.0 * power)
}

/// All of its text is our own, and needs no escaping.
impl fmt::Display for Chart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, r#"<div class="legend">"#)?;
        for Line { name, class, .. } in &self.lines {
            write!(f, r#"<span><i class="{class}"></i>{name}</span>"#)?;
        }
        let title = self.title;
        writeln!(
            f,
            r#"</div><div class="plot"><svg role="img" aria-label="{title}">"#
        )?;
        for (value, label) in &self.y.ticks {
            let y = 100.0 - self.y.percent(*value);
            write!(f, r#"<line x2="100%" y1="{y:.2}%" y2="{y:.2}%"/>"#)?;
            writeln!(
                f,
                r#"<text x="-8" y="{y:.2}%" dy="4" text-anchor="end">{label}</text>"#
            )?;
        }
        for (index, (value, label)) in self.x.ticks.iter().enumerate() {
            let x = self.x.percent(*value);
            let is_minor = self.x.ticks.len() > NARROW_LABELS_MAX && index % 2 == 1;
            let class = if is_minor { r#" class="minor""# } else { "" };
            write!(f, r#"<line x1="{x:.2}%" x2="{x:.2}%" y2="100%"/>"#)?;
            write!(
                f,
                r#"<text{class} x="{x:.2}%" y="100%" dy="19" text-anchor="middle">"#
            )?;
            writeln!(f, "{label}</text>")?;
        }
        writeln!(
            f,
            r#"<svg viewBox="0 0 100 100" preserveAspectRatio="none">"#
        )?;
        // The first line matters most, so it goes on top.
        for Line { class, points, .. } in self.lines.iter().rev() {
            write!(f, r#"<path class="{class}" d=""#)?;
            for stretch in points.split(Option::is_none) {
                for (index, &(x, y)) in stretch.iter().flatten().enumerate() {
                    let command = if index == 0 { 'M' } else { 'L' };
                    let (x, y) = (self.x.percent(x), 100.0 - self.y.percent(y));
                    write!(f, "{command}{x:.2} {y:.2}")?;
                }
            }
            writeln!(f, r#""/>"#)?;
        }
        writeln!(f, "</svg></svg></div>")
    }
}
