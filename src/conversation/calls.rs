//! The tool calls that are running now.
//!
//! A program that is refused a connection often says only that it was reset. The gateway knows why, but not for whom, so
//! every call that is running in that machine hears it, and adds it to its result.

use std::sync::{Arc, Mutex, Weak};

use base::ids::{ApprovalId, ConversationId, Digest, MachineId};
use base::sys::lock;
use memory::Origin;

/// The most refusals, and the most questions, that one call collects.
const MOST_COLLECTED: usize = 50;

#[derive(Default)]
pub struct Calls(Mutex<Vec<Weak<Running>>>);

pub struct Running {
    machine: MachineId,
    origin: Origin,
    is_unattended: bool,
    command: Option<String>,
    pub refusals: Mutex<Vec<String>>,
    pub questions: Mutex<Vec<ApprovalId>>,
    /// The last that a `tools` command in it has made.
    pub picture: Mutex<Option<Digest>>,
}

impl Calls {
    /// The call counts as running until the returned value is dropped.
    pub fn begin(
        &self,
        machine: &MachineId,
        origin: &Origin,
        is_unattended: bool,
        command: Option<String>,
    ) -> Arc<Running> {
        let running = Arc::new(Running {
            machine: machine.clone(),
            origin: origin.clone(),
            is_unattended,
            command,
            refusals: Mutex::default(),
            questions: Mutex::default(),
            picture: Mutex::default(),
        });
        let mut all = lock(&self.0);
        all.retain(|call| call.strong_count() > 0);
        all.push(Arc::downgrade(&running));
        running
    }

    pub fn latest_origin(&self, machine: &MachineId) -> Option<Origin> {
        self.in_machine(machine).last().map(|call| call.origin.clone())
    }

    /// Returns the conversation of the latest call, and prefers one in which the user is there to answer.
    pub fn likeliest_asker(&self, machine: &MachineId) -> Option<ConversationId> {
        self.in_machine(machine)
            .iter()
            .max_by_key(|call| !call.is_unattended)
            .map(|call| call.origin.conversation.clone())
    }

    /// The commands that a conversation is running, one under another.
    pub fn commands_in(&self, machine: &MachineId, conversation: &ConversationId) -> Option<String> {
        let calls = self.in_machine(machine);
        let own = calls.iter().filter(|call| call.origin.conversation == *conversation);
        let commands: Vec<_> = own.filter_map(|call| call.command.as_deref()).collect();
        (!commands.is_empty()).then(|| commands.join("\n"))
    }

    pub fn tell_of_question(&self, machine: &MachineId, id: &ApprovalId) {
        for call in self.in_machine(machine) {
            add_once(&call.questions, id.clone());
        }
    }

    /// It goes to the conversation's latest call. Which of several has asked for it is not known.
    pub fn show_picture(&self, machine: &MachineId, conversation: &ConversationId, picture: Digest) {
        if let Some(call) = self.in_machine(machine).iter().rfind(|call| call.origin.conversation == *conversation) {
            *lock(&call.picture) = Some(picture);
        }
    }

    fn in_machine(&self, machine: &MachineId) -> Vec<Arc<Running>> {
        lock(&self.0).iter().filter_map(Weak::upgrade).filter(|call| call.machine == *machine).collect()
    }
}

impl gateway::RefusalListener for Calls {
    fn refused(&self, machine: &MachineId, words: &str) {
        for call in self.in_machine(machine) {
            add_once(&call.refusals, words.to_owned());
        }
    }
}

fn add_once<T: PartialEq>(list: &Mutex<Vec<T>>, item: T) {
    let mut list = lock(list);
    if list.len() < MOST_COLLECTED && !list.contains(&item) {
        list.push(item);
    }
}
