//! A row's medians and its verdict, as JSON and as text.

use std::fmt;

use anyhow::{Context, Result};
use serde::Serialize;

use super::suite::{Figures, Measured, OURS, Row, Sample, Side};

/// A ratio above 1 is in our favour. P99s and figures are those of each side's median trial.
#[derive(Serialize)]
pub struct Outcome {
    row: &'static str,
    unit: &'static str,
    ours: f64,
    peer: f64,
    peer_name: &'static str,
    ratio: f64,
    must_reach: Option<f64>,
    aim: Option<f64>,
    /// The most that `p99_times_lowest` may be. The aim then needs it to be below 1.
    p99_must_be_within: Option<f64>,
    /// Our p99 over the lowest of any peer, where that is part of the target.
    p99_times_lowest: Option<f64>,
    reached: Option<bool>,
    reached_aim: Option<bool>,
    ours_range: [f64; 2],
    peer_range: [f64; 2],
    ours_p99_us: Option<u64>,
    peer_p99_us: Option<u64>,
    ours_figures: Figures,
    peer_figures: Figures,
    figures: Figures,
    /// The best one too.
    peers: Vec<Peer>,
}

#[derive(Serialize)]
struct Peer {
    name: &'static str,
    value: f64,
    p99_us: Option<u64>,
}

struct Summary {
    name: &'static str,
    median: Sample,
    range: [f64; 2],
}

impl Summary {
    fn of(side: Side) -> Option<Self> {
        let values = || side.samples.iter().map(|sample| sample.value);
        Some(Self {
            name: side.name,
            range: [values().reduce(f64::min)?, values().reduce(f64::max)?],
            median: side.median()?.clone(),
        })
    }
}

impl Outcome {
    pub fn new(row: &Row, measured: Measured) -> Result<Self> {
        let ours = Summary::of(measured.ours).context("we had no trial")?;
        let ratio_to = |peer: &Summary| match row.lower_is_better {
            true => peer.median.value / ours.median.value,
            false => ours.median.value / peer.median.value,
        };
        let summaries = Vec::from_iter(measured.peers.into_iter().filter_map(Summary::of));
        let peers = Vec::from_iter(summaries.iter().map(|peer| Peer {
            name: peer.name,
            value: peer.median.value,
            p99_us: peer.median.p99_us,
        }));
        let peer = (summaries.into_iter())
            .min_by(|a, b| ratio_to(a).total_cmp(&ratio_to(b)))
            .context("no peer had a trial")?;
        let ratio = ratio_to(&peer);
        let p99s = (ours.median.p99_us).zip(peers.iter().filter_map(|peer| peer.p99_us).min());
        let within = row.target.and_then(|target| target.p99_within);
        let times = (within.and(p99s)).map(|(ours, peer)| ours as f64 / peer as f64);
        let p99_reached = within.is_none_or(|most| times.is_some_and(|times| times <= most));
        let p99_reached_aim = within.is_none() || times.is_some_and(|times| times < 1.0);
        Ok(Self {
            row: row.name,
            unit: row.unit,
            ours: ours.median.value,
            peer: peer.median.value,
            peer_name: peer.name,
            ratio,
            must_reach: row.target.map(|target| target.must),
            aim: row.target.map(|target| target.aim),
            p99_must_be_within: within,
            p99_times_lowest: times,
            reached: row.target.map(|it| ratio >= it.must && p99_reached),
            reached_aim: row.target.map(|it| ratio >= it.aim && p99_reached_aim),
            ours_range: ours.range,
            peer_range: peer.range,
            ours_p99_us: ours.median.p99_us,
            peer_p99_us: peer.median.p99_us,
            ours_figures: ours.median.figures,
            peer_figures: peer.median.figures,
            figures: measured.figures,
            peers,
        })
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {:.2}x", self.row, self.ratio)?;
        if let Some(times) = self.p99_times_lowest {
            write!(f, ", p99 {times:.2} times the lowest")?;
        }
        if let Some((must, aim)) = self.must_reach.zip(self.aim) {
            let verdict = |reached| {
                if reached == Some(true) {
                    "reached"
                } else {
                    "missed"
                }
            };
            let (first, second) = (verdict(self.reached), verdict(self.reached_aim));
            let (p99, lower) = match self.p99_must_be_within {
                Some(most) => (format!(", p99 within {most} times"), ", lower p99"),
                None => Default::default(),
            };
            write!(
                f,
                " (must reach {must}x{p99}: {first}; aim {aim}x{lower}: {second})"
            )?;
        }
        write_figures(f, &self.figures)?;
        let ours = (self.ours, self.ours_range, self.ours_p99_us);
        let peer = (self.peer, self.peer_range, self.peer_p99_us);
        for (name, (value, [least, most], p99), figures) in [
            (OURS, ours, &self.ours_figures),
            (self.peer_name, peer, &self.peer_figures),
        ] {
            let (unit, digits) = (self.unit, if value < 20.0 { 1 } else { 0 });
            write!(
                f,
                "\n  {name:<25} {value:>9.digits$} {unit} ({least:.digits$} to {most:.digits$})"
            )?;
            if let Some(micros) = p99 {
                write!(f, ", p99 {micros} us")?;
            }
            write_figures(f, figures)?;
        }
        for Peer {
            name,
            value,
            p99_us,
        } in &self.peers
        {
            if *name != self.peer_name {
                write!(f, "\n  {name:<25} {value:>9.0} {}", self.unit)?;
                p99_us.map_or(Ok(()), |micros| write!(f, ", p99 {micros} us"))?;
            }
        }
        Ok(())
    }
}

fn write_figures(f: &mut fmt::Formatter, figures: &Figures) -> fmt::Result {
    figures.iter().try_for_each(|(name, figure)| {
        let rounded = (figure * 100.0).round() / 100.0;
        write!(f, ", {} {rounded}", name.replace('_', " "))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(row: Row, our_p99: u64) -> Outcome {
        let side = |name, values: [f64; 3], p99| Side {
            name,
            samples: values.map(|value| Sample::new(value).p99(p99)).into(),
        };
        let measured = Measured {
            ours: side(OURS, [90.0, 10.0, 40.0], our_p99),
            peers: vec![
                side("low", [10.0; 3], 5),
                side("high", [1.0, 99.0, 20.0], 9),
            ],
            figures: Figures::new(),
        };
        Outcome::new(&row, measured).expect("every side has trials")
    }

    #[test]
    fn the_best_peer_counts_whichever_way_is_better() {
        let mut row = Row::new("row", "us").target(1.0, 3.0);
        let higher = outcome(row, 1);
        assert_eq!((higher.peer_name, higher.ratio), ("high", 2.0));
        assert_eq!(
            (higher.reached, higher.reached_aim),
            (Some(true), Some(false))
        );
        assert_eq!(higher.ours_range, [10.0, 90.0]);
        row.lower_is_better = true;
        let lower = outcome(row, 1);
        assert_eq!((lower.peer_name, lower.ratio), ("low", 0.25));
        assert_eq!(lower.reached, Some(false));
    }

    #[test]
    fn a_target_may_bound_our_p99_by_the_lowest_of_any_peer() {
        let row = Row::new("row", "MB/s").target(1.0, 2.0).p99_within(1.5);
        for (p99, must, aim) in [(4, true, true), (7, true, false), (8, false, false)] {
            let judged = outcome(row, p99);
            assert_eq!(
                (judged.reached, judged.reached_aim),
                (Some(must), Some(aim))
            );
        }
    }
}
