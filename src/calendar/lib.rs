//! Calendars and contacts, over CalDAV and CardDAV or from an ICS address. It knows nothing of grants or approvals.

mod calendars;
mod change;
mod contacts;
mod dav;
mod discovery;
mod document;
mod editing;
mod event;
mod free;
mod moment;
mod occurrences;
mod zones;

pub use self::calendars::{Calendars, Listing, Source};
pub use self::change::{Change, ChangeKind, Outline};
pub use self::contacts::{Contact, search_contacts};
pub use self::dav::Dav;
pub use self::discovery::{Account, Collection, Homes};
pub use self::document::{Cost, Document, Reader};
pub use self::editing::{NewEvent, Timing};
pub use self::event::{Event, Span};
pub use self::free::{Hours, free_time};
