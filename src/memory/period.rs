//! Where a record of the timeline belongs. Pure, and all in the user's own clock time.
//!
//! ```text
//! raw/2031-03-04/091500-….md ─► hourly/2031-03-04/09.md ─► daily/2031-03-04.md ─► weekly/2031-W10.md ─► monthly/2031-03.md
//! ```
//!
//! A week belongs to the month that has its Thursday, as it does to a year in ISO 8601.

use jiff::ToSpan;
use jiff::civil::{Date, DateTime, ISOWeekDate, Weekday};

/// Those that are condensed, the finest first.
pub const LEVELS: [&str; 4] = ["timeline/raw", "timeline/hourly", "timeline/daily", "timeline/weekly"];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period {
    pub end: DateTime,
    pub path: String,
    pub title: String,
}

/// The period that the note at `path` is condensed into. `None` if the timeline would not have made that path.
pub fn above(path: &str) -> Option<Period> {
    let (level, name) = path.strip_prefix("timeline/")?.strip_suffix(".md")?.split_once('/')?;
    let day = || name.get(..10)?.parse::<Date>().ok();
    let day_after = |day: Date| day.tomorrow().ok().map(DateTime::from);
    let (end, path, title) = match level {
        "raw" => {
            let start = day()?.to_datetime(jiff::civil::Time::new(name.get(11..13)?.parse().ok()?, 0, 0, 0).ok()?);
            (
                start.checked_add(1.hour()).ok()?,
                start.strftime("hourly/%F/%H").to_string(),
                start.strftime("%A %-d %B %Y, from %H:00"),
            )
        }
        "hourly" => (day_after(day()?)?, format!("daily/{}", day()?), day()?.strftime("%A %-d %B %Y")),
        "daily" => {
            let week = day()?.iso_week_date();
            let (first, last) = (week.first_of_week().ok()?.date(), week.last_of_week().ok()?.date());
            (
                day_after(last)?,
                format!("weekly/{}-W{:02}", week.year(), week.week()),
                first.strftime("The week of %-d %B %Y"),
            )
        }
        "weekly" => {
            let (year, week) = name.split_once("-W")?;
            let thursday = ISOWeekDate::new(year.parse().ok()?, week.parse().ok()?, Weekday::Thursday).ok()?.date();
            let end = thursday.nth_weekday_of_month(-1, Weekday::Thursday).ok()?.checked_add(4.days()).ok()?;
            (end.into(), thursday.strftime("monthly/%Y-%m").to_string(), thursday.strftime("%B %Y"))
        }
        _ => return None,
    };
    Some(Period { end, path: format!("timeline/{path}.md"), title: title.to_string() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_rises_through_each_level_across_a_new_year() {
        let chain = std::iter::successors(above("timeline/raw/2027-01-01/235900-x-1.md"), |period| above(&period.path));
        assert_eq!(
            chain.map(|period| format!("{} until {}", period.path, period.end)).collect::<Vec<_>>(),
            [
                "timeline/hourly/2027-01-01/23.md until 2027-01-02T00:00:00",
                "timeline/daily/2027-01-01.md until 2027-01-02T00:00:00",
                "timeline/weekly/2026-W53.md until 2027-01-04T00:00:00",
                "timeline/monthly/2026-12.md until 2027-01-04T00:00:00",
            ]
        );
        for stray in [
            "timeline/raw/notes.md",
            "timeline/raw/2027-01-01/99.md",
            "timeline/daily/9999-12-31.md",
            "timeline/weekly/é-W1.md",
        ] {
            assert_eq!(above(stray), None, "{stray}");
        }
    }
}
