//! Numbers for people: three significant digits, at most six columns for a time.

pub fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// A whole number in full, and any other to four significant digits.
pub fn amount(real: f64) -> String {
    match real {
        ..0.0 => format!("-{}", amount(-real)),
        _ if real >= 1000.0 || real.fract() == 0.0 => count(real.round() as u64),
        _ => format!("{real:.*}", (3.0 - real.log10().floor()) as usize),
    }
}

pub fn counted(number: u64, one: &str, many: &str) -> String {
    format!("{} {}", count(number), if number == 1 { one } else { many })
}

pub fn time(nanoseconds: u64) -> String {
    const HOUR: f64 = 3600e9;
    match nanoseconds {
        ..1000 => format!("{nanoseconds}ns"),
        9_999_500_000_000.. => scaled(nanoseconds as f64 / HOUR, &["h"]),
        _ => scaled(nanoseconds as f64 / 1e3, &["µs", "ms", "s"]),
    }
}

pub fn bytes(bytes: u64) -> String {
    if bytes < 1000 { format!("{bytes}B") } else { scaled(bytes as f64 / 1e3, &["kB", "MB", "GB", "TB", "PB", "EB"]) }
}

pub fn share(fraction: f64) -> String {
    match fraction * 100.0 {
        percent if percent >= 99.95 => format!("{percent:.0}%"),
        percent if 0.0 < percent && percent < 0.05 => "<0.1%".into(),
        percent => format!("{percent:.1}%"),
    }
}

/// Each unit is a thousand of the one before.
fn scaled(value: f64, units: &[&str]) -> String {
    match (value, units) {
        (999.5.., [_, larger @ ..]) if !larger.is_empty() => scaled(value / 1e3, larger),
        (..9.995, _) => format!("{value:.2}{}", units[0]),
        (..99.95, _) => format!("{value:.1}{}", units[0]),
        _ => format!("{value:.0}{}", units[0]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_carries_into_the_next_unit() {
        let times = [0, 999, 1000, 9_996, 999_499, 999_500, 61_000_000_000, 5_000_000_000_000, 36_000_000_000_000];
        assert_eq!(times.map(time), ["0ns", "999ns", "1.00µs", "10.0µs", "999µs", "1.00ms", "61.0s", "5000s", "10.0h"]);
        assert_eq!([999, 4096, 999_999].map(bytes), ["999B", "4.10kB", "1.00MB"]);
        assert_eq!([0.0, 0.0001, 0.5, 0.9996].map(share), ["0.0%", "<0.1%", "50.0%", "100%"]);
    }
}
