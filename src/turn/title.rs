//! A short title for a conversation, which its model writes after the first turn that ends well.

use std::time::Duration;

use agent::{Agent, Error};
use base::ids::{ConversationId, one_line};
use conversation::event::{Body, Channel, Event, Outcome};
use conversation::log;
use model::{Completion, Concessions, Message, Preamble, Prompt, Stop, USUAL_WINDOW};

use super::{Turn, Turns};

/// How much of the message the model is shown, in characters.
const LONGEST_OPENING: usize = 1000;
const LONGEST_TITLE: usize = 60;

/// A model that thinks first needs some room for that, in tokens.
const MOST_OUTPUT: u32 = 1024;

/// The first message of a conversation that is due a title.
struct Opening {
    /// The title that the conversation took from it.
    first_title: String,
    text: String,
}

impl Opening {
    /// A program's conversations get no title, so that a script pays for no call that it did not ask for.
    fn of(events: &[Event]) -> Option<Self> {
        let first = events.first().filter(|first| first.seq == 1 && first.body.command().is_none())?;
        let Body::Message { text, files, sender: Some(sender), .. } = &first.body else { return None };
        let is_from_a_program = matches!(sender.channel, Channel::Api | Channel::ChatClient | Channel::Ingle);
        let good_turns =
            events.iter().filter(|event| matches!(event.body, Body::TurnEnd { outcome: Outcome::Done, .. }));
        if is_from_a_program || text.is_empty() || good_turns.count() != 1 {
            return None;
        }
        let attached: String = files.iter().map(|file| format!("\n[Attached: {}]", file.name())).collect();
        Some(Self { first_title: log::first_title(text), text: one_line(text, LONGEST_OPENING) + &attached })
    }
}

impl Turn {
    /// For a turn that has just ended well. It does not wait, and if it fails the conversation keeps the title that it has.
    pub(super) fn ask_for_title(&self) {
        let Some(opening) = Opening::of(&self.events) else { return };
        let (turns, agent, id) = (self.turns.clone(), self.agent.clone(), self.id.clone());
        self.turns.background.spawn(async move {
            if let Err(error) = turns.write_title(&agent, id, opening).await {
                tracing::debug!(agent = %agent.name, "a conversation got no title: {error}");
            }
        });
    }
}

impl Turns {
    async fn write_title(&self, agent: &Agent, id: ConversationId, opening: Opening) -> Result<(), Error> {
        let own = id.clone();
        let present = self.store.read(move |db| log::title(db, &own)).await?;
        let has_been_named = present.as_ref() != Some(&opening.first_title);
        let Some(model) = agent.model.as_ref().filter(|_| !has_been_named) else { return Ok(()) };

        let preamble = Preamble { system: include_str!("../../assets/title-prompt.md").to_owned(), tools: Vec::new() };
        let messages = vec![Message::User(format!("The message to write a title for:\n{}", opening.text), Vec::new())];
        let call = Completion {
            account: &agent.account(),
            model,
            prompt: Prompt { preamble: &preamble, messages },
            window: USUAL_WINDOW,
            most_output: Some(MOST_OUTPUT),
            cancel: self.background.closing(),
            patience: Duration::ZERO,
        };
        let reply = self.models.complete(&call, &mut Concessions::default(), &mut |_| ()).await?;
        let Some(title) = title_in(&reply.text()).filter(|_| reply.stop == Stop::Finished) else { return Ok(()) };
        let write = self.tools.conversations.write(move |db| {
            db.touch(&id);
            log::replace_title(db, &id, &opening.first_title, &title)
        });
        Ok(write.await?)
    }
}

/// `None` if the model wrote something else than a title, as a small one may.
fn title_in(reply: &str) -> Option<String> {
    let is_decoration = |c: char| c.is_whitespace() || "\"“”„«»*#`.".contains(c);
    let reply = reply.trim_matches(is_decoration);
    let title = reply.strip_prefix("Title:").unwrap_or(reply).trim_matches(is_decoration);
    let is_a_title = (1..=LONGEST_TITLE).contains(&title.chars().count()) && !title.contains('\n');
    is_a_title.then(|| one_line(title, LONGEST_TITLE))
}

#[cfg(test)]
mod tests {
    use super::title_in;

    #[test]
    fn a_title_loses_its_decoration_and_an_answer_is_no_title() {
        assert_eq!(title_in("**Title:** “Boiler service dates.”\n").unwrap(), "Boiler service dates");
        assert_eq!(title_in("Sure!\n\nThe boiler is serviced in October."), None);
        assert_eq!(title_in(&"word ".repeat(20)), None);
        assert_eq!(title_in(" \"\" "), None);
    }
}
