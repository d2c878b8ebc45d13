//! Flags that take a time, such as `90s` or `1h 30m`.

use std::{ops::RangeInclusive, time::Duration};

use anyhow::{Result, ensure};

pub(crate) const MINUTE: Duration = Duration::from_secs(60);
pub(crate) const DAY: Duration = Duration::from_secs(24 * 60 * 60);
pub(crate) const YEAR: Duration = DAY.saturating_mul(365);

/// A parser for a time in a range.
pub(crate) fn within(range: RangeInclusive<Duration>) -> impl Fn(&str) -> Result<Duration> + Clone {
    move |text| {
        let time = humantime::parse_duration(text)?;
        let min = humantime::format_duration(*range.start());
        let max = range.end().as_secs();
        ensure!(range.contains(&time), "it must be from {min} to {}d", max / DAY.as_secs());
        Ok(time)
    }
}
