//! An iCalendar file, and the events that it has in a range. Pure.

use std::ops::Range;

use base::ids::{Digest, Invalid, one_line};
use calcard::icalendar::{ICalendar, ICalendarProperty, ICalendarValue};
use calcard::{Entry, Parser};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::event::rule_in_words;
use crate::occurrences::{Occurrence, Series, all_series};
use crate::zones::{Zones, first_value};
use crate::{Event, Span};

/// The most events in one listing.
pub(crate) const MOST_EVENTS: usize = 20_000;

/// Of all the series of one listing, each from its start. That is 2,700 daily series, or 19,000 weekly ones, of ten years.
const MOST_STEPS_IN_ALL: usize = 10_000_000;

/// Of the titles, places, notes and guests of one listing. Each occurrence has its own copy.
const MOST_TEXT: usize = 128 << 20;

/// What one listing has taken so far, over all of its documents.
#[derive(Default)]
pub struct Cost {
    steps: usize,
    text_bytes: usize,
}

/// Whose calendar is being read.
#[derive(Clone)]
pub struct Reader {
    pub zone: TimeZone,
    /// In lower case.
    pub addresses: Vec<String>,
}

pub struct Document {
    pub(crate) calendar: ICalendar,
    pub(crate) zones: Zones,
}

/// An event, and what it came from.
pub struct Located {
    pub event: Event,
    pub(crate) occurrence: Occurrence,
    pub(crate) main: Option<usize>,
}

impl Document {
    /// A published calendar may be several, one after another.
    pub fn parse_all(text: &str, reader: &Reader) -> Result<Vec<Self>, Invalid> {
        let mut parser = Parser::new(text);
        let mut all = Vec::new();
        // The parser takes a calendar that is cut off for a whole one.
        let ends = text.to_ascii_uppercase().matches("END:VCALENDAR").count();
        loop {
            match parser.entry() {
                Entry::ICalendar(calendar) => all.push(Self { zones: Zones::of(&calendar, &reader.zone), calendar }),
                Entry::Eof if (1..=ends).contains(&all.len()) => return Ok(all),
                Entry::InvalidLine(_) | Entry::VCard(_) => {}
                _ => return Err("it is not in the iCalendar format, or is cut off".into()),
            }
        }
    }

    /// `place` tells this document from any other. A sentence is added to `warnings` for each event that can't be read.
    ///
    /// It stops at one event more than [`MOST_EVENTS`], which is enough for the caller to refuse the listing.
    pub fn events(
        &self,
        place: &str,
        range: &Range<Timestamp>,
        reader: &Reader,
        warnings: &mut Vec<String>,
        cost: &mut Cost,
    ) -> Result<Vec<Located>, Invalid> {
        let mut all = Vec::new();
        for (uid, series) in all_series(&self.calendar) {
            let occurrences =
                series.within(&self.calendar, &self.zones, range, &mut cost.steps).unwrap_or_else(|why| {
                    warnings.push(format!("\"{}\" is left out, because {why}.", self.title_of(&series)));
                    Vec::new()
                });
            if cost.steps > MOST_STEPS_IN_ALL {
                return Err(Invalid(format!(
                    "the events repeat over {MOST_STEPS_IN_ALL} times from their starts. End the series that are not in use"
                )));
            }
            for occurrence in occurrences {
                let mut event = self.describe(&occurrence, series.main, reader);
                cost.text_bytes += self.text_size(&occurrence, &event);
                if cost.text_bytes > MOST_TEXT {
                    return Err(Invalid(format!(
                        "the events in that range have over {} MiB of text. Ask for a shorter one",
                        MOST_TEXT >> 20
                    )));
                }
                let slot = occurrence.slot.as_ref().map(|slot| slot.instant().to_string()).unwrap_or_default();
                let day = reader.zone.to_datetime(event.span.start).strftime("%Y%m%d");
                event.id = format!("{day}-{}", Digest::of(format!("{place}\n{uid}\n{slot}")).short());
                all.push(Located { event, occurrence, main: series.main });
                if all.len() > MOST_EVENTS {
                    return Ok(all);
                }
            }
        }
        Ok(all)
    }

    /// Texts count as the file has them, because each is read whole before it is shortened.
    fn text_size(&self, occurrence: &Occurrence, event: &Event) -> usize {
        let component = &self.calendar.components[occurrence.component];
        let texts = [ICalendarProperty::Summary, ICalendarProperty::Location, ICalendarProperty::Description]
            .map(|name| first_value(component, &name).and_then(ICalendarValue::as_text).map_or(0, str::len));
        let guests = event.guests.iter().map(|guest| size_of::<String>() + guest.len());
        texts.into_iter().chain(guests).sum()
    }

    pub(crate) fn describe(&self, occurrence: &Occurrence, main: Option<usize>, reader: &Reader) -> Event {
        let (start, end) = (occurrence.start.instant(), occurrence.end());
        let span = Span { start, end, is_all_day: occurrence.start.is_date(), zone: reader.zone.clone() };
        let repeats = main.and_then(|main| rule_in_words(&self.calendar.components[main]));
        Event { repeats, ..Event::describe(&self.calendar.components[occurrence.component], span, &reader.addresses) }
    }

    fn title_of(&self, series: &Series) -> String {
        let event = series.main.iter().chain(&series.exceptions).next().map(|place| &self.calendar.components[*place]);
        let title =
            event.and_then(|event| first_value(event, &ICalendarProperty::Summary)).and_then(ICalendarValue::as_text);
        one_line(title.unwrap_or("An event"), 80)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub fn reader() -> Reader {
        Reader { zone: TimeZone::get("Europe/Berlin").unwrap(), addresses: vec!["me@example.org".to_owned()] }
    }

    /// `lines` have spaces between them, and an underscore for a space.
    pub fn calendar(lines: &str) -> String {
        let lines: Vec<_> =
            lines.split_whitespace().map(|line| line.replace('_', " ").replace("New York", "New_York")).collect();
        format!("BEGIN:VCALENDAR\r\n{}\r\nEND:VCALENDAR\r\n", lines.join("\r\n"))
    }

    pub fn located(text: &str) -> (Document, Vec<Located>, Vec<String>) {
        let document = Document::parse_all(text, &reader()).unwrap().remove(0);
        let range = "2027-03-01T00:00+01".parse().unwrap().."2027-04-06T00:00+02".parse().unwrap();
        let mut warnings = Vec::new();
        let mut events = document.events("", &range, &reader(), &mut warnings, &mut Cost::default()).unwrap();
        events.sort_by_key(|one| one.event.span.start);
        (document, events, warnings)
    }

    /// What Berlin sees from 1 March to 5 April 2027. Its clocks change on 28 March, and New York's on 14 March.
    pub fn times(text: &str) -> Vec<String> {
        let (_, events, warnings) = located(text);
        events.iter().map(|one| one.event.span.words().replace(" 2027", "")).chain(warnings).collect()
    }

    fn times_of_event(lines: &str) -> Vec<String> {
        times(&calendar(&format!("BEGIN:VEVENT UID:a SUMMARY:A {lines} END:VEVENT")))
    }

    #[test]
    fn a_series_keeps_the_clock_of_its_own_zone() {
        assert_eq!(
            times_of_event(
                "DTSTART;TZID=America/New_York:20200106T090000 DURATION:PT1H RRULE:FREQ=WEEKLY;UNTIL=20270329T130000Z"
            ),
            [
                "Mon 1 Mar, 15:00–16:00",
                "Mon 8 Mar, 15:00–16:00",
                "Mon 15 Mar, 14:00–15:00",
                "Mon 22 Mar, 14:00–15:00",
                "Mon 29 Mar, 15:00–16:00"
            ]
        );
        assert_eq!(
            times_of_event(
                "DTSTART;TZID=W._Europe_Standard_Time:20270327T023000 DURATION:PT10M RRULE:FREQ=DAILY;COUNT=3"
            ),
            ["Sat 27 Mar, 02:30–02:40", "Sun 28 Mar, 03:30–03:40", "Mon 29 Mar, 02:30–02:40"]
        );
    }

    #[test]
    fn exceptions_count_in_whatever_form_they_are_written() {
        let text = calendar(
            "BEGIN:VEVENT UID:a SEQUENCE:1 DTSTART;TZID=Europe/Berlin:20270301T090000 DTEND;TZID=Europe/Berlin:20270301T100000
            RRULE:FREQ=WEEKLY EXDATE:20270301T080000Z EXDATE;VALUE=DATE:20270308 RDATE;TZID=Europe/Berlin:20270303T120000 END:VEVENT
            BEGIN:VEVENT UID:a SEQUENCE:4 RECURRENCE-ID:20270315T080000Z DTSTART:20270316T170000Z DURATION:PT30M END:VEVENT
            BEGIN:VEVENT UID:a RECURRENCE-ID;TZID=Europe/Berlin:20270322T090000 DTSTART:20270322T080000Z STATUS:CANCELLED END:VEVENT
            BEGIN:VEVENT UID:a RECURRENCE-ID;RANGE=THISANDFUTURE:20270329T070000Z DTSTART:20270329T090000Z DURATION:PT2H END:VEVENT
            BEGIN:VEVENT UID:a RECURRENCE-ID:20270607T070000Z DTSTART:20270402T070000Z END:VEVENT",
        );
        assert_eq!(
            times(&text),
            [
                "Wed 3 Mar, 12:00–13:00",
                "Tue 16 Mar, 18:00–18:30",
                "Mon 29 Mar, 11:00–13:00",
                "Fri 2 Apr, 09:00–09:00",
                "Mon 5 Apr, 11:00–13:00"
            ]
        );
    }

    #[test]
    fn all_day_events_stay_on_their_days() {
        assert_eq!(times_of_event("DTSTART;VALUE=DATE:19600328 RRULE:FREQ=YEARLY"), ["Sun 28 Mar, all day"]);
        assert_eq!(
            times_of_event("DTSTART;VALUE=DATE:20270227 DTEND;VALUE=DATE:20270302"),
            ["Sat 27 Feb to Mon 1 Mar, all day"]
        );
        assert_eq!(times_of_event("DTSTART;VALUE=DATE:20270228 DTEND;VALUE=DATE:20270301"), [""; 0]);
        assert_eq!(
            times_of_event("DTSTART;VALUE=DATE:20270301 RRULE:FREQ=DAILY;UNTIL=20270303 EXDATE:20270301T230000Z"),
            ["Mon 1 Mar, all day", "Wed 3 Mar, all day"]
        );
        assert_eq!(times_of_event("DTSTART;VALUE=DATE:20270131 RRULE:FREQ=MONTHLY"), ["Wed 31 Mar, all day"]);
    }

    #[test]
    fn a_zone_that_only_the_file_describes_has_its_summer_time() {
        let text = calendar(
            "BEGIN:VTIMEZONE TZID:Customized_Time_Zone
            BEGIN:STANDARD DTSTART:16010101T020000 TZOFFSETFROM:-0400 TZOFFSETTO:-0500 RRULE:FREQ=YEARLY;BYDAY=1SU;BYMONTH=11 END:STANDARD
            BEGIN:DAYLIGHT DTSTART:16010101T020000 TZOFFSETFROM:-0500 TZOFFSETTO:-0400 RRULE:FREQ=YEARLY;BYDAY=2SU;BYMONTH=3 END:DAYLIGHT
            END:VTIMEZONE BEGIN:VEVENT UID:a DTSTART;TZID=Customized_Time_Zone:20270313T090000 RRULE:FREQ=DAILY;COUNT=2 END:VEVENT",
        );
        assert_eq!(times(&text), ["Sat 13 Mar, 15:00–15:00", "Sun 14 Mar, 14:00–14:00"]);
    }

    #[test]
    fn outlooks_names_for_zones_and_its_ends_of_all_day_series_are_understood() {
        let zone = "(UTC+05:30)_Chennai_and_Mumbai";
        let text = calendar(&format!(
            "BEGIN:VTIMEZONE TZID:{zone} BEGIN:STANDARD DTSTART:16010101T000000 TZOFFSETFROM:+0530 TZOFFSETTO:+0530 END:STANDARD END:VTIMEZONE
            BEGIN:VEVENT UID:a DTSTART;TZID=\"{zone}\":20270301T120000 DURATION:PT1H END:VEVENT"
        ));
        assert_eq!(times(&text), ["Mon 1 Mar, 07:30–08:30"]);
        assert_eq!(
            times_of_event("DTSTART;VALUE=DATE:20270301 RRULE:FREQ=WEEKLY;UNTIL=20270307T230000Z"),
            ["Mon 1 Mar, all day", "Mon 8 Mar, all day"]
        );
    }

    #[test]
    fn reading_stops_once_there_are_too_many_events() {
        let text = calendar("BEGIN:VEVENT UID:a DTSTART:20270301T090000Z RRULE:FREQ=MINUTELY END:VEVENT");
        assert_eq!(located(&text).1.len(), MOST_EVENTS + 1);
    }

    #[test]
    fn an_events_rules_share_one_limit() {
        assert_eq!(
            times_of_event("DTSTART:20200301T090000Z RRULE:FREQ=HOURLY RRULE:FREQ=HOURLY;WKST=SU"),
            ["\"A\" is left out, because it repeats too often."]
        );
    }

    #[test]
    fn rules_that_never_match_count_against_the_limit() {
        let event = |rules: usize| {
            let never = " RRULE:FREQ=YEARLY;BYMONTH=2;BYMONTHDAY=30".repeat(rules);
            times_of_event(&format!("DTSTART;VALUE=DATE:20270301{never}"))
        };
        assert_eq!(event(1), ["Mon 1 Mar, all day"]);
        let ended = " RRULE:FREQ=DAILY;UNTIL=20270201".repeat(1000);
        assert_eq!(times_of_event(&format!("DTSTART;VALUE=DATE:20270301{ended}")), ["Mon 1 Mar, all day"]);
        assert_eq!(event(1000), ["\"A\" is left out, because it repeats too often."]);
    }

    #[test]
    fn an_event_that_cannot_be_read_is_named() {
        assert_eq!(
            times_of_event("DTSTART;TZID=Nowhere:20270301T090000"),
            ["\"A\" is left out, because its time zone, Nowhere, is not known."]
        );
        assert_eq!(
            times_of_event("DTSTART:20200301T090000Z RRULE:FREQ=SECONDLY"),
            ["\"A\" is left out, because it repeats too often."]
        );
        assert!(Document::parse_all("<html>Sign in</html>", &reader()).is_err());
        assert!(Document::parse_all("BEGIN:VCALENDAR\r\nBEGIN:VEVENT\r\nUID:a\r\n", &reader()).is_err());
    }

    #[test]
    fn a_listing_has_one_limit_for_steps_and_one_for_text() {
        let text =
            calendar("BEGIN:VEVENT UID:a DESCRIPTION:abc DTSTART:20270301T090000Z RRULE:FREQ=DAILY;COUNT=5 END:VEVENT");
        let document = located(&text).0;
        let range = "2027-03-01T00:00Z".parse().unwrap().."2027-04-01T00:00Z".parse().unwrap();
        let fits = |mut cost: Cost| document.events("", &range, &reader(), &mut Vec::new(), &mut cost).is_ok();
        assert!(fits(Cost { steps: MOST_STEPS_IN_ALL - 5, text_bytes: MOST_TEXT - 15 }));
        assert!(!fits(Cost { steps: MOST_STEPS_IN_ALL - 4, text_bytes: 0 }));
        assert!(!fits(Cost { steps: 0, text_bytes: MOST_TEXT - 14 }));
    }
}
