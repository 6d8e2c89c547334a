//! Numbers as people read them.

use std::time::Duration;

/// To three significant digits, without trailing zeroes.
pub fn rounded(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 6.0) as usize;
    let text = format!("{value:.decimals$}");
    match decimals {
        0 => text,
        _ => text.trim_end_matches('0').trim_end_matches('.').to_owned(),
    }
}

/// Whole, with commas between the thousands.
pub fn grouped(value: f64) -> String {
    let mut text = format!("{value:.0}");
    for place in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(place, ',');
    }
    text
}

/// With a decimal where a whole number would say too little.
pub fn percent(share: f64) -> String {
    format!("{:.*}%", usize::from(share < 0.0995), share * 100.0)
}

/// In decimal units, as rates are.
pub fn size(bytes: u64) -> String {
    let units = [("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)];
    match units.iter().find(|(_, unit)| bytes as f64 >= *unit) {
        Some((name, unit)) => format!("{:.1} {name}", bytes as f64 / unit),
        None => format!("{bytes} B"),
    }
}

/// Exactly, in the largest binary unit that divides it.
pub fn exact_size(bytes: u64) -> String {
    let units = [("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)];
    let divides = |(_, shift): &(_, u32)| bytes > 0 && bytes.trailing_zeros() >= *shift;
    let (name, shift) = units.into_iter().find(divides).unwrap_or(("B", 0));
    format!("{} {name}", bytes >> shift)
}

pub fn span(time: Duration) -> String {
    let units = [
        (1.0, " µs"),
        (1e3, " ms"),
        (1e6, " s"),
        (60e6, " min"),
        (3600e6, " h"),
    ];
    scaled(time.as_secs_f64() * 1e6, &units)
}

pub fn short(count: f64) -> String {
    scaled(count, &[(1.0, ""), (1e3, "k"), (1e6, "M"), (1e9, "G")])
}

pub fn latency(micros: f64) -> String {
    scaled(micros, &[(1.0, " µs"), (1e3, " ms"), (1e6, " s")])
}

/// The unit in which to show a run of this length, and its size in seconds.
pub fn time_unit(seconds: f64) -> (&'static str, f64) {
    match seconds {
        ..0.1 => ("ms", 1e-3),
        ..600.0 => ("s", 1.0),
        ..36_000.0 => ("min", 60.0),
        _ => ("h", 3600.0),
    }
}

fn scaled(value: f64, units: &[(f64, &str)]) -> String {
    let fitting = units.iter().rfind(|(size, _)| value >= size * 0.9995);
    let (size, name) = fitting.unwrap_or(&units[0]);
    rounded(value / size) + name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_well_at_every_size() {
        let values = [0.0, 0.25, 100.0, 1234.0, 999_999.0, 20_500_000.0];
        assert_eq!(
            values.map(short),
            ["0", "0.25", "100", "1.23k", "1M", "20.5M"]
        );
        assert_eq!(
            values.map(grouped),
            ["0", "0", "100", "1,234", "999,999", "20,500,000"]
        );
    }
}
