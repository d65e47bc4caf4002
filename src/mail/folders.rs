//! A mailbox's folders, and what each is for.

use async_imap::imap_proto::{MailboxDatum, NameAttribute, Response};
use base::ids::{Digest, Invalid};
use serde::Serialize;
use unicode_normalization::UnicodeNormalization;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Inbox,
    Sent,
    Drafts,
    Archive,
    Bin,
    Junk,
    /// Gmail's view of every mail.
    All,
}

/// For each role, the name of a folder that Ingle makes for it, and then the names that mail programs give it. These are
/// for servers that do not say what their folders are for.
const NAMES: [(Role, &str); 5] = [
    (
        Role::Sent,
        "Sent|Sent Items|Sent Messages|Sent Mail|Gesendet|Gesendete Elemente|Envoyés|Enviados|Verzonden|Отправленные",
    ),
    (Role::Drafts, "Drafts|Draft|Entwürfe|Brouillons|Borradores|Rascunhos|Concepten|Bozze|Черновики"),
    (Role::Archive, "Archive|Archives|Archiv|Archivo|Arquivo|Archief|Архив"),
    (Role::Bin, "Trash|Bin|Deleted Items|Deleted Messages|Papierkorb|Corbeille|Papelera|Prullenbak|Cestino|Корзина"),
    (Role::Junk, "Junk|Spam|Junk E-mail|Junk Email|Bulk Mail|Спам"),
];

impl Role {
    fn of_attribute(attribute: &NameAttribute) -> Option<Self> {
        match attribute {
            NameAttribute::Sent => Some(Self::Sent),
            NameAttribute::Drafts => Some(Self::Drafts),
            NameAttribute::Archive => Some(Self::Archive),
            NameAttribute::Trash => Some(Self::Bin),
            NameAttribute::Junk => Some(Self::Junk),
            NameAttribute::All => Some(Self::All),
            _ => None,
        }
    }

    fn of_name(name: &str) -> Option<Self> {
        let name = folded(name);
        let name = name.strip_prefix("inbox/").unwrap_or(&name);
        NAMES.iter().find(|(_, names)| names.split('|').any(|usual| folded(usual) == name)).map(|(role, _)| *role)
    }

    pub(crate) fn usual_name(self) -> &'static str {
        NAMES.iter().find(|(role, _)| *role == self).and_then(|(_, names)| names.split('|').next()).unwrap_or("INBOX")
    }
}

fn folded(name: &str) -> String {
    name.trim().nfc().collect::<String>().to_lowercase()
}

#[derive(Debug, Clone, Serialize)]
pub struct Folder {
    /// With a slash between a folder and one inside it.
    pub name: String,
    pub role: Option<Role>,
    /// As the server spells it.
    #[serde(skip)]
    pub(crate) wire_name: String,
}

impl Folder {
    /// The start of the ids of its mails.
    pub(crate) fn tag(&self) -> String {
        match self.role {
            Some(Role::Inbox) => "inbox".to_owned(),
            _ => Digest::of(&self.wire_name).as_str()[..8].to_owned(),
        }
    }
}

#[derive(Default)]
pub struct Folders {
    pub all: Vec<Folder>,
    delimiter: String,
}

impl Folders {
    /// Takes in one line of the answer to `LIST`.
    pub fn add(&mut self, response: &Response) {
        let Response::MailboxData(MailboxDatum::List(listed)) = response else { return };
        if listed.name_attributes.contains(&NameAttribute::NoSelect) {
            return;
        }
        self.delimiter = listed.delimiter.as_deref().unwrap_or("/").to_owned();
        let wire_name = listed.name.to_string();
        let name = encodify::utf7::IMAP.decode(&wire_name).unwrap_or_else(|_| wire_name.clone());
        let is_inbox = name.eq_ignore_ascii_case("inbox");
        let role =
            if is_inbox { Some(Role::Inbox) } else { listed.name_attributes.iter().find_map(Role::of_attribute) };
        self.all.push(Folder { name: name.replace(&self.delimiter, "/"), role, wire_name });
    }

    /// Gives the roles that the server has not given, by name, and puts the inbox first.
    pub fn finish(&mut self) {
        for (role, _) in NAMES {
            if self.with_role(role).is_some() {
                continue;
            }
            let named =
                self.all.iter_mut().find(|folder| folder.role.is_none() && Role::of_name(&folder.name) == Some(role));
            if let Some(folder) = named {
                folder.role = Some(role);
            }
        }
        self.all.sort_by_cached_key(|folder| (folder.role.map_or(u8::MAX, |role| role as u8), folded(&folder.name)));
    }

    pub fn with_role(&self, role: Role) -> Option<&Folder> {
        self.all.iter().find(|folder| folder.role == Some(role))
    }

    /// Finds a folder by its name, or by the usual name of its role. So "Sent" finds "[Gmail]/Gesendet".
    pub fn find(&self, name: &str) -> Option<&Folder> {
        let wanted = folded(name);
        let is_named = |folder: &&Folder| [wanted.clone(), format!("inbox/{wanted}")].contains(&folded(&folder.name));
        let by_role = || match Role::of_name(name)? {
            Role::Archive => self.with_role(Role::Archive).or(self.with_role(Role::All)),
            role => self.with_role(role),
        };
        let exact = self.all.iter().find(|folder| folder.name == name);
        exact.or_else(|| self.all.iter().find(is_named)).or_else(by_role)
    }

    pub fn require(&self, name: &str) -> Result<&Folder, Invalid> {
        self.find(name).ok_or_else(|| Invalid(format!("there is no folder {name}. `tools mail folders` lists them")))
    }

    /// A folder that is yet to be made. Some servers have all their folders inside the inbox.
    pub fn new_folder(&self, name: &str) -> Folder {
        let mut others = self.all.iter().filter(|folder| folder.role != Some(Role::Inbox)).peekable();
        let is_inside_inbox = others.peek().is_some() && others.all(|folder| folder.name.starts_with("INBOX/"));
        let role = Role::of_name(name);
        let name =
            if is_inside_inbox && !name.starts_with("INBOX/") { format!("INBOX/{name}") } else { name.to_owned() };
        Folder { wire_name: encodify::utf7::IMAP.encode(&name.replace('/', &self.delimiter)), name, role }
    }
}
