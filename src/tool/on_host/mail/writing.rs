//! What the tools that write a mail share.

use base::amounts::size;
use connection::{Act, Connections, Grant, Kind};
use machine::Machines;
use mail::{Address, Attached, LARGEST_ATTACHMENTS, Outgoing};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::caller::Caller;
use crate::on_host::accounts::{self, file_in_machine};
use crate::output::{Failed, Output};

#[derive(Deserialize, JsonSchema)]
pub struct Content {
    /// A recipient. It can be given more than once
    #[serde(default)]
    to: Vec<String>,
    #[serde(default)]
    cc: Vec<String>,
    #[serde(default)]
    bcc: Vec<String>,
    subject: Option<String>,
    /// Plain text. Without this, it is read from standard input
    #[serde(default)]
    #[schemars(extend("x-cli" = "input"))]
    pub text: String,
    /// A file in your machine. It can be given more than once
    #[serde(default)]
    attach: Vec<String>,
    /// Which connection, if you have several
    pub connection: Option<String>,
}

/// Sends a mail that is no reply or forward, or saves it as a draft.
pub async fn write_new(
    connections: &Connections,
    machines: &Machines,
    caller: &Caller<'_>,
    content: Content,
    is_a_draft: bool,
) -> Result<Output, Failed> {
    let grant = accounts::one(connections, caller, Kind::Mail, content.connection.clone()).await?;
    let mail = Outgoing { text: content.text.clone(), ..Outgoing::from(grant.mail_account()?) };
    Letter { caller, grant, mail, answers: None }.finish(machines, content, is_a_draft).await
}

/// A mail that is being put together.
pub struct Letter<'a> {
    pub caller: &'a Caller<'a>,
    pub grant: Grant,
    pub mail: Outgoing,
    /// The id of the mail that it replies to.
    pub answers: Option<String>,
}

impl Letter<'_> {
    /// The file is held from now on, so what is sent is what the user was shown.
    pub async fn attach(&mut self, name: String, content: Vec<u8>) -> Result<(), Failed> {
        let length = content.len() as u64;
        if self.mail.attachments.iter().map(|file| file.size).sum::<u64>() + length > LARGEST_ATTACHMENTS {
            return Err(Failed::because(format!("a mail's attachments can be {} together", size(LARGEST_ATTACHMENTS))));
        }
        self.mail.attachments.push(Attached { name, size: length, digest: self.grant.hold(content).await? });
        Ok(self.mail.tidy()?)
    }

    /// Adds the recipients, the subject and the files of `content`, and then sends the mail or saves it as a draft.
    pub async fn finish(mut self, machines: &Machines, content: Content, is_a_draft: bool) -> Result<Output, Failed> {
        let mail = &mut self.mail;
        for (typed, addresses) in [(content.to, &mut mail.to), (content.cc, &mut mail.cc), (content.bcc, &mut mail.bcc)]
        {
            addresses.extend(Address::list(&typed.join(","))?);
        }
        if let Some(subject) = content.subject {
            mail.subject = subject;
        }
        mail.tidy()?;
        if mail.text.is_empty() && mail.attachments.is_empty() && content.attach.is_empty() {
            return Err(Failed::because("the mail has no text. Give it on standard input, or with --text"));
        }
        if !is_a_draft && mail.recipients().is_empty() {
            return Err(Failed::because("the mail has no recipient. Give one with --to"));
        }
        if !is_a_draft && self.grant.mail_account()?.smtp.is_none() {
            return Err(Failed::because("this connection has no server for sending. Save a draft instead"));
        }
        self.grant.require_acting(if is_a_draft { "save a draft" } else { "send a mail" }).await?;
        for path in content.attach {
            let bytes = file_in_machine(machines, self.caller, &path, LARGEST_ATTACHMENTS).await?;
            self.attach(path.rsplit('/').next().unwrap_or_default().to_owned(), bytes).await?;
        }
        let Self { caller, grant, mail, answers } = self;
        caller.perform(&grant, if is_a_draft { Act::DraftMail { mail } } else { Act::SendMail { mail, answers } }).await
    }
}
