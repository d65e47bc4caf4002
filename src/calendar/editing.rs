//! Writing a new event, and moving or cancelling one in its file. Pure.

use base::ids::Invalid;
use base::sys::clock;
use base::text::as_seen;
use base::units;
use calcard::common::PartialDateTime;
use calcard::icalendar::{
    ICalendar, ICalendarComponent, ICalendarComponentType, ICalendarEntry, ICalendarFrequency, ICalendarParameter,
    ICalendarParticipationStatus, ICalendarProperty as Property, ICalendarRecurrenceRule, ICalendarTransparency,
    ICalendarValue, Uri,
};
use jiff::civil::Time;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::document::{Document, Located};
use crate::moment::{Form, Length, Moment};
use crate::occurrences::{is_onward, moments, steps};
use crate::zones::{Zones, first_value};

const LONGEST_LINE: usize = 500;
const LONGEST_NOTES: usize = 20_000;
const USUAL_LENGTH: Length = Length { days: 0, seconds: 3600 };

/// When an event is to be, as it was typed.
#[derive(Default)]
pub struct Timing {
    /// A date alone makes it last all day.
    pub start: String,
    /// For an all-day event, its last day.
    pub end: Option<String>,
    pub duration: Option<String>,
}

#[derive(Default)]
pub struct NewEvent {
    pub title: String,
    pub timing: Timing,
    /// The zone whose clock it keeps to, if that is not the user's.
    pub zone: Option<TimeZone>,
    pub location: String,
    pub notes: String,
    /// `daily`, `weekly`, `monthly`, `yearly`, or an `RRULE`.
    pub repeat: Option<String>,
    /// Checked mail addresses.
    pub guests: Vec<String>,
}

fn is_a_date(text: &str) -> bool {
    !text.trim().contains([' ', 'T', 't', ','])
}

impl Timing {
    /// Its length is `None` if none was given.
    fn read(&self, zone: &TimeZone) -> Result<(Moment, Option<Length>), Invalid> {
        let form = match zone.iana_name() {
            _ if is_a_date(&self.start) => Form::Date,
            Some("UTC") | None => Form::Utc,
            Some(name) => Form::Zoned(name.to_owned()),
        };
        let own_zone = if form == Form::Utc { TimeZone::UTC } else { zone.clone() };
        let start = Moment { local: own_zone.to_datetime(clock::moment(&self.start, zone)?), zone: own_zone, form };
        let length = match (&self.end, &self.duration) {
            (Some(_), Some(_)) => return Err("give an end or a duration, and not both".into()),
            (Some(end), None) if is_a_date(end) != start.is_date() => {
                return Err("give the start and the end both with a date and a time, or both as dates alone".into());
            }
            (Some(end), None) => {
                let length = Length::between(&start, &start.at(clock::moment(end, zone)?));
                Length { days: length.days + i64::from(start.is_date()), ..length }
            }
            (None, Some(duration)) => match i64::from(units::seconds(duration)?) {
                seconds if !start.is_date() => Length { days: 0, seconds },
                seconds if seconds % 86_400 == 0 => Length { days: seconds / 86_400, seconds: 0 },
                _ => return Err("a start with no time makes an all-day event, which lasts whole days".into()),
            },
            (None, None) => return Ok((start, None)),
        };
        if length.days <= 0 && length.seconds <= 0 {
            return Err("an event ends after it starts".into());
        }
        Ok((start, Some(length)))
    }
}

fn usual_length(start: &Moment) -> Length {
    if start.is_date() { Length { days: 1, seconds: 0 } } else { USUAL_LENGTH }
}

fn set(event: &mut ICalendarComponent, entry: ICalendarEntry) {
    event.entries.retain(|old| old.name != entry.name);
    event.entries.push(entry);
}

fn set_times(event: &mut ICalendarComponent, start: &Moment, length: Length) {
    event.entries.retain(|entry| entry.name != Property::Duration);
    set(event, start.entry(Property::Dtstart));
    set(event, start.at(start.end_after(length)).entry(Property::Dtend));
}

/// Guests' programs take an update only if it has a higher `SEQUENCE`.
fn mark_changed(event: &mut ICalendarComponent, now: Timestamp) {
    let sequence = first_value(event, &Property::Sequence).and_then(ICalendarValue::as_integer).unwrap_or(0);
    set(event, ICalendarEntry::new(Property::Sequence).with_value(sequence.saturating_add(1)));
    for name in [Property::Dtstamp, Property::LastModified] {
        set(event, ICalendarEntry::new(name).with_value(PartialDateTime::from_utc_timestamp(now.as_second())));
    }
}

fn finish(mut calendar: ICalendar) -> String {
    calendar.add_missing_timezones();
    calendar.to_string()
}

impl NewEvent {
    pub(crate) fn write(
        &self,
        uid: &str,
        organizer: Option<&str>,
        users_zone: &TimeZone,
        now: Timestamp,
    ) -> Result<String, Invalid> {
        let [title, location] =
            [&self.title, &self.location].map(|text| as_seen(text).split_whitespace().collect::<Vec<_>>().join(" "));
        if title.is_empty() || title.len().max(location.len()) > LONGEST_LINE || self.notes.len() > LONGEST_NOTES {
            return Err(Invalid(format!(
                "an event has a title and a place of up to {LONGEST_LINE} bytes each, and notes of up to {LONGEST_NOTES}"
            )));
        }
        let (start, length) = self.timing.read(self.zone.as_ref().unwrap_or(users_zone))?;
        let mut event = ICalendarComponent::new(ICalendarComponentType::VEvent);
        event.add_uid(uid);
        event.add_dtstamp(PartialDateTime::from_utc_timestamp(now.as_second()));
        set_times(&mut event, &start, length.unwrap_or(usual_length(&start)));
        for (name, text) in
            [(Property::Summary, title), (Property::Location, location), (Property::Description, as_seen(&self.notes))]
        {
            if !text.is_empty() {
                event.add_property(name, text);
            }
        }
        if start.is_date() {
            event.add_property(Property::Transp, ICalendarTransparency::Transparent);
        }
        if let Some(repeat) = &self.repeat {
            event.add_property(Property::Rrule, rule(repeat, &start)?);
        }
        if !self.guests.is_empty() {
            let organizer = organizer
                .ok_or("guests can't be invited, because the calendar's server does not know the user's address")?;
            let person = |address: &str| Uri::Location(format!("mailto:{address}"));
            event.add_property(Property::Organizer, person(organizer));
            for guest in &self.guests {
                let asked = [
                    ICalendarParameter::partstat(ICalendarParticipationStatus::NeedsAction),
                    ICalendarParameter::rsvp(true),
                ];
                event
                    .entries
                    .push(ICalendarEntry::new(Property::Attendee).with_params(asked.into()).with_value(person(guest)));
            }
        }

        let mut root = ICalendarComponent::new(ICalendarComponentType::VCalendar);
        root.add_property(Property::Version, "2.0");
        root.add_property(Property::Prodid, "-//Ingle//EN");
        root.component_ids.push(1);
        Ok(finish(ICalendar { components: vec![root, event] }))
    }
}

fn rule(typed: &str, start: &Moment) -> Result<ICalendarRecurrenceRule, Invalid> {
    const PARTS: [&str; 11] = [
        "FREQ",
        "UNTIL",
        "COUNT",
        "INTERVAL",
        "BYDAY",
        "BYMONTHDAY",
        "BYYEARDAY",
        "BYWEEKNO",
        "BYMONTH",
        "BYSETPOS",
        "WKST",
    ];
    const HOW: &str =
        "an event repeats daily, weekly, monthly or yearly, or by a rule such as FREQ=WEEKLY;BYDAY=MO,WE;COUNT=10";
    let typed = typed.trim().to_uppercase();
    let rule =
        if typed.contains('=') { typed.trim_start_matches("RRULE:").to_owned() } else { format!("FREQ={typed}") };
    if rule.len() > LONGEST_LINE || !rule.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"=;,+-".contains(&byte)) {
        return Err(HOW.into());
    }
    // The parser passes over a part that it does not know, so a mistyped COUNT would make a series endless.
    if !rule.split_terminator(';').all(|part| part.split_once('=').is_some_and(|(name, _)| PARTS.contains(&name))) {
        return Err(HOW.into());
    }
    let parsed = ICalendar::parse(format!("BEGIN:VCALENDAR\r\nRRULE:{rule}\r\nEND:VCALENDAR\r\n")).map_err(|_| HOW)?;
    let value = parsed.components.first().and_then(|root| first_value(root, &Property::Rrule));
    let Some(ICalendarValue::RecurrenceRule(rule)) = value else { return Err(HOW.into()) };
    if steps(rule, start, start.local, &Zones::of(&parsed, &start.zone), &mut 0)?.is_empty() {
        return Err("its start must be one of the days on which it repeats".into());
    }
    Ok((**rule).clone())
}

impl Document {
    /// Returns the new file, and when the occurrence now starts.
    pub(crate) fn moved(
        mut self,
        found: &Located,
        timing: &Timing,
        is_series: bool,
        now: Timestamp,
    ) -> Result<(String, Timestamp), Invalid> {
        let old = &found.occurrence;
        let (typed, length) = timing.read(&self.zones.users)?;
        if typed.is_date() && !old.start.is_date() {
            return Err("give the time as well as the date".into());
        }
        let is_same_kind = typed.is_date() == old.start.is_date();
        let start = if is_same_kind { old.start.at(typed.instant()) } else { typed };
        let length = length.unwrap_or(if is_same_kind { old.length } else { USUAL_LENGTH });
        if is_series {
            self.move_series(found, &start, length, now)?;
        } else {
            let place = self.own_component(found)?;
            set_times(&mut self.calendar.components[place], &start, length);
            mark_changed(&mut self.calendar.components[place], now);
        }
        Ok((finish(self.calendar), start.instant()))
    }

    /// Returns the new file, or `None` if nothing would be left in it.
    pub(crate) fn without(mut self, found: &Located, now: Timestamp) -> Result<Option<String>, Invalid> {
        let Some(slot) = &found.occurrence.slot else { return Ok(None) };
        if let Some(main) = found.main {
            let slot = self.in_form_of_series(slot, main)?;
            self.calendar.components[main].entries.push(slot.entry(Property::Exdate));
            mark_changed(&mut self.calendar.components[main], now);
        }
        if found.occurrence.is_exception {
            let place = self.own_component(found)?;
            self.calendar.remove_component_ids(&[place as u32]);
        }
        let has_events =
            self.calendar.components.iter().any(|part| part.component_type == ICalendarComponentType::VEvent);
        Ok(has_events.then(|| finish(self.calendar)))
    }

    fn in_form_of_series(&self, slot: &Moment, main: usize) -> Result<Moment, Invalid> {
        let first =
            Moment::of(&self.calendar.components[main], &Property::Dtstart, &self.zones)?.ok_or("it has no start")?;
        let is_on_the_clock = slot.form == Form::Floating || first.is_date() && slot.local.time() == Time::midnight();
        Ok(if is_on_the_clock { first.with_local(slot.local) } else { first.at(slot.instant()) })
    }

    /// The place of a component that is for this occurrence alone. One is added if there is none.
    fn own_component(&mut self, Located { occurrence, main, .. }: &Located) -> Result<usize, Invalid> {
        let source = self.calendar.components[occurrence.component].clone();
        if occurrence.is_exception && is_onward(&source) {
            return Err("later occurrences follow this one, so the user must change it in their own calendar".into());
        }
        let (Some(slot), Some(main), false) = (&occurrence.slot, main, occurrence.is_exception) else {
            return Ok(occurrence.component);
        };
        let mut exception = ICalendarComponent { component_ids: Vec::new(), ..source.clone() };
        exception.entries.retain(|entry| ![Property::Rrule, Property::Rdate, Property::Exdate].contains(&entry.name));
        set(&mut exception, self.in_form_of_series(slot, *main)?.entry(Property::RecurrenceId));
        let components = &mut self.calendar.components;
        for alarm in source.component_ids {
            exception.component_ids.push(components.len() as u32);
            components.push(components[alarm as usize].clone());
        }
        let place = components.len();
        components[0].component_ids.push(place as u32);
        components.push(exception);
        Ok(place)
    }

    /// Moves every occurrence to another time of its day. All that names an occurrence by its time moves along.
    fn move_series(&mut self, found: &Located, start: &Moment, length: Length, now: Timestamp) -> Result<(), Invalid> {
        const ONLY_TIME: &str = "a series can be moved only to another time of the same day, from an occurrence that has not been moved. \
            For anything else, cancel the series and add a new one";
        let (old, zones) = (&found.occurrence, &self.zones);
        let is_plain = Some(old.component) == found.main && !start.is_date() && !old.start.is_date();
        if !is_plain || start.local.date() != old.start.local.date() {
            return Err(ONLY_TIME.into());
        }
        let shift: SignedDuration = start.local.duration_since(old.start.local);
        let shifted = |moment: &Moment| match moment.form {
            Form::Date => moment.clone(),
            Form::Floating => old.start.with_local(moment.local.saturating_add(shift)),
            _ => old.start.with_local(old.start.at(moment.instant()).local.saturating_add(shift)),
        };
        let uid = self.calendar.components[old.component].uid().map(str::to_owned);
        for (place, event) in
            self.calendar.components.iter_mut().enumerate().filter(|(_, event)| event.uid() == uid.as_deref())
        {
            for name in [Property::Exdate, Property::Rdate, Property::RecurrenceId] {
                let named = moments(event, &name, zones)?;
                if is_onward(event) || named.iter().any(|(_, own_length)| own_length.is_some()) {
                    return Err(ONLY_TIME.into());
                }
                event.entries.retain(|entry| entry.name != name);
                event.entries.extend(named.iter().map(|(moment, _)| shifted(moment).entry(name.clone())));
            }
            for value in event.properties_mut(&Property::Rrule).flat_map(|entry| &mut entry.values) {
                let ICalendarValue::RecurrenceRule(rule) = value else { continue };
                let is_within_days = matches!(
                    rule.freq,
                    ICalendarFrequency::Hourly | ICalendarFrequency::Minutely | ICalendarFrequency::Secondly
                );
                if is_within_days || !rule.byhour.is_empty() || !rule.byminute.is_empty() {
                    return Err(ONLY_TIME.into());
                }
                if let Some(until) = &mut rule.until {
                    let old_until = Moment::read(until, None, zones)?;
                    *until = old_until.at(shifted(&old_until).instant()).value();
                }
            }
            if place == old.component {
                let first = Moment::of(event, &Property::Dtstart, zones)?.ok_or("it has no start")?;
                set_times(event, &shifted(&first), length);
            }
            mark_changed(event, now);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::document::tests::{calendar, located, reader, times};

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    fn at(start: &str) -> Timing {
        Timing { start: start.to_owned(), ..Timing::default() }
    }

    fn series() -> String {
        calendar(
            "BEGIN:VEVENT UID:a SUMMARY:Choir DTSTART;TZID=Europe/Berlin:20270315T180000 DURATION:PT1H X-OWN:kept
            RRULE:FREQ=WEEKLY;UNTIL=20270405T160000Z EXDATE:20270322T170000Z BEGIN:VALARM TRIGGER:-PT5M END:VALARM END:VEVENT",
        )
    }

    #[test]
    fn a_new_event_reads_back_as_it_was_given() {
        let new = NewEvent {
            title: "Tea; with,\r\nATTENDEE:mailto:x@example.org".to_owned(),
            notes: "a\\n\nEND:VEVENT".to_owned(),
            timing: at("2027-03-27 4pm"),
            repeat: Some("FREQ=DAILY;COUNT=2".to_owned()),
            guests: vec!["jo@example.org".to_owned()],
            ..NewEvent::default()
        };
        let text = new.write("a", Some("me@example.org"), &reader().zone, NOW).unwrap();
        assert_eq!(times(&text), ["Sat 27 Mar, 16:00–17:00", "Sun 28 Mar, 16:00–17:00"]);
        let event = located(&text).1.remove(0).event;
        assert_eq!(
            (event.title.as_str(), event.notes, event.guests),
            ("Tea; with, ATTENDEE:mailto:x@example.org", new.notes, new.guests)
        );
        assert_eq!(event.repeats.as_deref(), Some("every day, 2 times"));
        assert!(text.contains("BEGIN:VTIMEZONE"));

        let trip = NewEvent {
            title: "Trip".to_owned(),
            timing: Timing { end: Some("2027-03-29".to_owned()), ..at("2027-03-27") },
            ..NewEvent::default()
        };
        assert_eq!(times(&trip.write("b", None, &reader().zone, NOW).unwrap()), ["Sat 27 Mar to Mon 29 Mar, all day"]);
    }

    #[test]
    fn a_rule_with_a_mistake_or_without_its_start_is_refused() {
        let write = |rule: &str| {
            let new = NewEvent {
                title: "Swim".to_owned(),
                timing: at("2027-03-16 7:00"),
                repeat: Some(rule.to_owned()),
                ..NewEvent::default()
            };
            new.write("a", None, &reader().zone, NOW).is_ok()
        };
        let rules = [
            "fortnightly",
            "FREQ=DAILY;COUTN=2",
            "FREQ=WEEKLY;BYDAY=MO,TH",
            "FREQ=WEEKLY;BYDAY=TU,TH;COUNT=3",
            "yearly",
        ];
        assert_eq!(rules.map(write), [false, false, false, true, true]);
    }

    #[test]
    fn one_occurrence_is_moved_and_cancelled_and_the_others_stay() {
        let (document, found, _) = located(&series());
        let (moved, _) = document.moved(&found[1], &at("2027-03-30 9:00"), false, NOW).unwrap();
        assert_eq!(times(&moved), ["Mon 15 Mar, 18:00–19:00", "Tue 30 Mar, 09:00–10:00", "Mon 5 Apr, 18:00–19:00"]);
        assert_eq!((moved.matches("X-OWN:kept").count(), moved.matches("BEGIN:VALARM").count()), (2, 2));

        let (document, found, _) = located(&moved);
        let cancelled = document.without(&found[1], NOW).unwrap().unwrap();
        assert_eq!(times(&cancelled), ["Mon 15 Mar, 18:00–19:00", "Mon 5 Apr, 18:00–19:00"]);
        assert_eq!(cancelled.matches("BEGIN:VEVENT").count(), 1);
    }

    #[test]
    fn a_series_is_moved_with_its_gaps_and_its_end() {
        let (document, found, _) = located(&series());
        let (moved, _) = document.moved(&found[1], &at("2027-03-29 20:00"), true, NOW).unwrap();
        assert_eq!(times(&moved), ["Mon 15 Mar, 20:00–21:00", "Mon 29 Mar, 20:00–21:00", "Mon 5 Apr, 20:00–21:00"]);
        let (document, found, _) = located(&series());
        assert!(document.moved(&found[1], &at("2027-03-30 20:00"), true, NOW).is_err());
    }
}
