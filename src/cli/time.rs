//! Lengths of time on the command line.

use std::time::Duration;

const LONGEST: Duration = Duration::from_secs(7 * 24 * 3600);

pub fn time(text: &str) -> Result<Duration, String> {
    let with_unit = if text.parse::<f64>().is_ok() { format!("{text}s") } else { text.to_owned() };
    let time = with_unit.parse::<jiff::SignedDuration>().ok();
    time.and_then(|time| Duration::try_from(time).ok())
        .filter(|time| !time.is_zero() && *time <= LONGEST)
        .ok_or_else(|| "give a time above 0 and up to 168h, such as 30s, 10m or 1h".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_take_a_unit_or_are_seconds() {
        let seconds = |text| time(text).ok().map(|time| time.as_secs_f64());
        assert_eq!(
            ["90", "1.5", "250ms", "1h30m"].map(seconds),
            [90.0, 1.5, 0.25, 5400.0].map(Some)
        );
        assert_eq!(["", "0", "-3s", "soon", "nan", "1e99", "169h"].map(seconds), [None; 7]);
    }
}
