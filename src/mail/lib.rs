//! Mail over IMAP and SMTP. It knows nothing of grants or approvals, and keeps nothing between calls.

mod account;
mod address;
mod changing;
mod folders;
mod imap;
mod mailbox;
mod message;
mod outgoing;
mod query;
mod quotes;
mod searching;
mod smtp;

pub use self::account::{Account, Server};
pub use self::address::Address;
pub use self::changing::Mark;
pub use self::folders::{Folder, Role};
pub use self::mailbox::{MailId, Mailbox};
pub use self::message::{Attachment, Fetched, Message, Person, Summary};
pub use self::outgoing::{Attached, LARGEST_ATTACHMENTS, Outgoing};
pub use self::query::Query;
pub use self::quotes::remove_history;
pub use self::searching::{Found, InboxPosition, Thread};
pub use self::smtp::{SMTP_IS_OFF, Smtp};
