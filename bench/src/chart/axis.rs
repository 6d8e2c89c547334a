//! Where values lie along one side of a chart, and which of them are labelled.

pub struct Axis {
    /// Spreads values evenly.
    scale: fn(f64) -> f64,
    range: [f64; 2],
    ticks: Vec<(f64, String)>,
}

impl Axis {
    /// Without ticks.
    pub fn plain(start: f64, end: f64) -> Self {
        Self {
            scale: |value| value,
            range: [start, end],
            ticks: Vec::new(),
        }
    }

    /// From the top down, with the middle of each row at its index.
    pub fn rows(count: usize) -> Self {
        Self::plain(count as f64 - 0.5, -0.5)
    }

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
        let greatest = if greatest > 0.0 { greatest } else { 1.0 };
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

    /// Ratios, from 2 to the power of `least` to that of `most`.
    pub fn doublings(least: i32, most: i32) -> Self {
        let tick = |power| match 2_f64.powi(power) {
            ratio @ 1.0.. => (ratio, format!("{ratio}×")),
            ratio => (ratio, format!("1/{}×", ratio.recip())),
        };
        Self {
            scale: f64::log2,
            range: [least, most].map(|power| 2_f64.powi(power)),
            ticks: (least..=most).map(tick).collect(),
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

    /// The values at its two ends.
    pub fn range(&self) -> [f64; 2] {
        self.range
    }

    pub(super) fn ticks(&self) -> &[(f64, String)] {
        &self.ticks
    }

    pub(super) fn percent(&self, value: f64) -> f64 {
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
