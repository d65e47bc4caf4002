//! When an event takes place, with its repeats and their exceptions. Pure.
//!
//! `calcard` steps through a rule on the clock. Zones and exceptions are applied here, because it loses an exception whose
//! `SEQUENCE` differs from its series', and a time that the clocks skip or repeat.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use base::ids::Invalid;
use calcard::common::PartialDateTime;
use calcard::common::timezone::Tz;
use calcard::icalendar::{
    ICalendar, ICalendarComponent, ICalendarComponentType, ICalendarParameterName, ICalendarPeriod, ICalendarProperty,
    ICalendarRecurrenceRule, ICalendarStatus, ICalendarValue,
};
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::moment::{Form, Length, Moment, as_utc_seconds};
use crate::zones::Zones;

/// Of all the rules of one event, from its start to the end of the range. That is each hour for over ten years.
const MOST_STEPS: usize = 100_000;
/// A rule with no match so far may never have one, as with 30 February, and that takes long to find out.
const STEPS_FOR_NO_MATCH: usize = 10_000;
const TOO_OFTEN: &str = "it repeats too often";

const SECONDS_IN_400_YEARS: i64 = 146_097 * 86_400;

/// The components that share a `UID`, by their places in their calendar.
#[derive(Default)]
pub(crate) struct Series {
    pub main: Option<usize>,
    pub exceptions: Vec<usize>,
}

#[derive(Clone)]
pub(crate) struct Occurrence {
    /// The component that describes it.
    pub component: usize,
    /// Where its series would have had it. `None` for an event that does not repeat.
    pub slot: Option<Moment>,
    /// Whether its component is for this occurrence, and not for its series.
    pub is_exception: bool,
    pub start: Moment,
    pub length: Length,
}

/// What an `EXDATE` or a `RECURRENCE-ID` names.
#[derive(PartialEq, Eq, Hash)]
enum Slot {
    Day(Date),
    Instant(Timestamp),
}

impl Occurrence {
    pub fn end(&self) -> Timestamp {
        self.start.end_after(self.length)
    }

    fn overlaps(&self, range: &Range<Timestamp>) -> bool {
        let start = self.start.instant();
        range.contains(&start) || start < range.start && self.end() > range.start
    }
}

/// By `UID`.
pub(crate) fn all_series(calendar: &ICalendar) -> Vec<(String, Series)> {
    let mut by_uid: BTreeMap<String, Series> = BTreeMap::new();
    for (place, event) in calendar.components.iter().enumerate() {
        if event.component_type != ICalendarComponentType::VEvent {
            continue;
        }
        let mut uid = event.uid().unwrap_or_default().to_owned();
        if event.is_recurrence_override() {
            by_uid.entry(uid).or_default().exceptions.push(place);
            continue;
        }
        // Some published calendars give many events one UID, or none.
        if by_uid.get(&uid).is_some_and(|series| series.main.is_some()) {
            uid += &format!("#{place}");
        }
        by_uid.entry(uid).or_default().main = Some(place);
    }
    by_uid.into_iter().collect()
}

impl Series {
    /// Adds the steps that its rules take to `steps_taken`, even if it fails.
    pub fn within(
        &self,
        calendar: &ICalendar,
        zones: &Zones,
        range: &Range<Timestamp>,
        steps_taken: &mut usize,
    ) -> Result<Vec<Occurrence>, Invalid> {
        let mut all = Vec::new();
        for &place in &self.exceptions {
            let slot = Moment::of(&calendar.components[place], &ICalendarProperty::RecurrenceId, zones)?;
            all.push(Occurrence { slot, is_exception: true, ..as_written(calendar, place, zones)? });
        }
        if let Some(place) = self.main {
            let first = as_written(calendar, place, zones)?;
            let event = &calendar.components[place];
            if event.has_property(&ICalendarProperty::Rrule) || event.has_property(&ICalendarProperty::Rdate) {
                let excluded = moments(event, &ICalendarProperty::Exdate, zones)?;
                let excluded: HashSet<_> = excluded.iter().map(|(moment, _)| slot_of(moment, &first.start)).collect();
                let repeats = repeats(calendar, &first, &all, zones, range.end, steps_taken)?;
                all.extend(repeats);
                all.retain(|one| one.slot.as_ref().is_none_or(|slot| !is_among(slot, &first.start, &excluded)));
            } else if all.is_empty() {
                all.push(first);
            }
        }
        let is_cancelled = |place: usize| calendar.components[place].status() == Some(&ICalendarStatus::Cancelled);
        all.retain(|one| one.overlaps(range) && !is_cancelled(one.component) && !self.main.is_some_and(is_cancelled));
        Ok(all)
    }
}

pub(crate) fn as_written(calendar: &ICalendar, place: usize, zones: &Zones) -> Result<Occurrence, Invalid> {
    let event = &calendar.components[place];
    let start = Moment::of(event, &ICalendarProperty::Dtstart, zones)?.ok_or("it has no start")?;
    Ok(Occurrence {
        component: place,
        slot: None,
        is_exception: false,
        length: Length::of(event, &start, zones)?,
        start,
    })
}

/// Whether an exception is for every later occurrence too.
pub(crate) fn is_onward(event: &ICalendarComponent) -> bool {
    event
        .property(&ICalendarProperty::RecurrenceId)
        .is_some_and(|entry| entry.has_parameter(&ICalendarParameterName::Range))
}

/// The occurrences of the series that begins with `first`, but for those that `exceptions` stand in for.
fn repeats(
    calendar: &ICalendar,
    first: &Occurrence,
    exceptions: &[Occurrence],
    zones: &Zones,
    end: Timestamp,
    steps_taken: &mut usize,
) -> Result<Vec<Occurrence>, Invalid> {
    let event = &calendar.components[first.component];
    let mut onward: Vec<_> = exceptions.iter().filter(|one| is_onward(&calendar.components[one.component])).collect();
    onward.sort_by_key(|one| one.slot.as_ref().map(Moment::instant));
    // Such an exception may pull later occurrences into the range.
    let margin = SignedDuration::from_hours(if onward.is_empty() { 48 } else { 24 * 366 });
    let last = first.start.zone.to_datetime(end).saturating_add(margin);

    let mut starts = vec![(first.start.clone(), None)];
    let steps_before = *steps_taken;
    for value in event.properties(&ICalendarProperty::Rrule).flat_map(|entry| &entry.values) {
        let ICalendarValue::RecurrenceRule(rule) = value else {
            return Err("its rule for repeating can't be read".into());
        };
        starts.extend(steps(rule, &first.start, last, zones, steps_taken)?.into_iter().map(|start| (start, None)));
        if *steps_taken - steps_before >= MOST_STEPS {
            return Err(TOO_OFTEN.into());
        }
    }
    starts.extend(moments(event, &ICalendarProperty::Rdate, zones)?);

    let mut taken: HashSet<_> =
        exceptions.iter().flat_map(|one| &one.slot).map(|slot| slot_of(slot, &first.start)).collect();
    let mut all = Vec::new();
    for (mut slot, own_length) in starts {
        if slot.is_date() && !first.start.is_date() {
            slot = first.start.with_local(slot.local.date().to_datetime(first.start.local.time()));
        }
        if is_among(&slot, &first.start, &taken) {
            continue;
        }
        taken.insert(slot_of(&slot, &first.start));
        let mut one = Occurrence { start: slot.clone(), length: own_length.unwrap_or(first.length), ..first.clone() };
        let is_before = |own: &Moment| own.instant() <= slot.instant();
        let begun = onward.partition_point(|one| one.slot.as_ref().is_none_or(is_before));
        if let Some(Occurrence { component, slot: Some(from), start, length, .. }) = onward[..begun].last() {
            let shift = slot.at(start.instant()).local.duration_since(slot.at(from.instant()).local);
            one = Occurrence {
                component: *component,
                start: slot.with_local(slot.local.saturating_add(shift)),
                length: *length,
                ..one
            };
        }
        all.push(Occurrence { slot: Some(slot), ..one });
    }
    Ok(all)
}

/// The starts that a rule gives, at least as far as `last` on the clock.
pub(crate) fn steps(
    rule: &ICalendarRecurrenceRule,
    start: &Moment,
    last: DateTime,
    zones: &Zones,
    steps_taken: &mut usize,
) -> Result<Vec<Moment>, Invalid> {
    let until = rule.until.as_ref().map(|until| Moment::read(until, None, zones)).transpose()?;
    let until = until.map(|until| match until.form {
        Form::Date => until.local.date().to_datetime(Time::MAX),
        Form::Utc if !start.is_date() => start.at(until.instant()).local,
        // Outlook ends an all-day series at the local midnight of its last day, written in UTC.
        Form::Utc if start.zone.to_datetime(until.instant()).time() == Time::midnight() => {
            start.zone.to_datetime(until.instant())
        }
        _ => until.local,
    });
    let last = until.map_or(last, |until| until.min(last));
    if last < start.local {
        return Ok(Vec::new());
    }
    // `calcard` stops at the first match after `last`, after 100,000 periods with none, or in the year 10000. Dates and
    // weekdays repeat every 400 years, so the rule is stepped in the last such cycle, where that year is near.
    let shift = i64::from((9998 - last.year().max(0)) / 400) * SECONDS_IN_400_YEARS;
    let naive = |local| PartialDateTime::from_naive_timestamp(as_utc_seconds(local) + shift);
    let mut event = ICalendarComponent::new(ICalendarComponentType::VEvent);
    event.add_property(ICalendarProperty::Dtstart, naive(start.local));
    event.add_property(ICalendarProperty::Rrule, ICalendarRecurrenceRule { until: Some(naive(last)), ..rule.clone() });
    let expanded = ICalendar { components: vec![event] }.expand_dates(Tz::Floating, MOST_STEPS);
    if !expanded.errors.is_empty() {
        return Err("its rule for repeating is not valid".into());
    }
    *steps_taken += if expanded.events.is_empty() { STEPS_FOR_NO_MATCH } else { expanded.events.len() };
    if expanded.events.len() >= MOST_STEPS {
        return Err(TOO_OFTEN.into());
    }
    let instants = expanded.events.iter().filter_map(|step| Timestamp::from_second(step.timestamps().0 - shift).ok());
    Ok(instants.map(|instant| start.with_local(TimeZone::UTC.to_datetime(instant))).collect())
}

/// Every value of `EXDATE` or of `RDATE`, each with its own length if it is a period.
pub(crate) fn moments(
    event: &ICalendarComponent,
    name: &ICalendarProperty,
    zones: &Zones,
) -> Result<Vec<(Moment, Option<Length>)>, Invalid> {
    let mut all = Vec::new();
    for entry in event.properties(name) {
        let read = |value| Moment::read(value, entry.tz_id(), zones);
        for value in &entry.values {
            all.push(match value {
                ICalendarValue::PartialDateTime(value) => (read(value)?, None),
                ICalendarValue::Period(ICalendarPeriod::Duration { start, duration }) => {
                    (read(start)?, Some(duration.into()))
                }
                ICalendarValue::Period(ICalendarPeriod::Range { start, end }) => {
                    (read(start)?, Some(Length::between(&read(start)?, &read(end)?)))
                }
                _ => return Err("it has a date that can't be read".into()),
            });
        }
    }
    Ok(all)
}

/// Programs do not always write an exception in the form of its series, which begins at `first`.
fn slot_of(moment: &Moment, first: &Moment) -> Slot {
    match moment.form {
        Form::Date => Slot::Day(moment.local.date()),
        // Exchange writes the user's midnight in UTC.
        Form::Utc if first.is_date() && moment.local.time() != Time::midnight() => {
            Slot::Day(first.at(moment.instant()).local.date())
        }
        _ if first.is_date() => Slot::Day(moment.local.date()),
        Form::Floating => Slot::Instant(first.with_local(moment.local).instant()),
        Form::Utc | Form::Zoned(_) => Slot::Instant(moment.instant()),
    }
}

fn is_among(moment: &Moment, first: &Moment, slots: &HashSet<Slot>) -> bool {
    let slot = slot_of(moment, first);
    slots.contains(&slot)
        || matches!(slot, Slot::Instant(instant) if slots.contains(&Slot::Day(first.at(instant).local.date())))
}
