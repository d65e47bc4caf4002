//! What state a machine is in. Nothing here wakes it.

use std::collections::HashMap;

use base::ids::MachineId;
use base::sys::lock;
use serde::{Deserialize, Serialize};

use crate::image::ImageId;
use crate::task::Activity;
use crate::{Error, Machines, Settings, Timing, record, snapshot, timing};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = MachineState)]
pub enum State {
    #[default]
    Off,
    Starting,
    Running,
    Suspending,
    Suspended,
    Failed,
}

pub struct Status {
    pub state: State,
    /// It is starting, and waits for memory.
    pub queued: bool,
    /// What it runs with, which is less than its size when memory is short. `None` if it is not running.
    pub memory_given_mib: Option<u32>,
    pub failure: Option<String>,
    pub image: Option<ImageId>,
    pub settings: Settings,
}

impl Machines {
    pub async fn status(&self, id: &MachineId) -> Result<Status, Error> {
        let activity = self.activity(id);
        Ok(self.status_from(id, activity, self.record(id).await?))
    }

    /// The status and the last start of each machine that has not been deleted, in one read.
    pub async fn statuses(&self, ids: Vec<MachineId>) -> Result<HashMap<MachineId, (Status, Option<Timing>)>, Error> {
        let read = self.0.store.read(move |db| {
            let mut found = Vec::new();
            for id in ids {
                if let Some(record) = record::get(db, &id)? {
                    found.push((timing::last_start(db, &id)?, record, id));
                }
            }
            Ok(found)
        });
        let mut statuses = HashMap::new();
        for (last_start, record, id) in read.await? {
            statuses.insert(id.clone(), (self.status_from(&id, self.activity(&id), record), last_start));
        }
        Ok(statuses)
    }

    fn status_from(&self, id: &MachineId, Activity { state, queued, .. }: Activity, record: record::Record) -> Status {
        let failure = record.failure.filter(|_| state == State::Off);
        let state = match state {
            State::Off if failure.is_some() => State::Failed,
            State::Off if snapshot::exists(&self.folder(id)) => State::Suspended,
            state => state,
        };
        let memory_given_mib = self.memory_given_mib(id);
        Status { state, queued, memory_given_mib, failure, image: record.image, settings: record.settings }
    }

    /// Whether it has a process, or is about to.
    pub fn is_awake(&self, id: &MachineId) -> bool {
        matches!(self.state(id), State::Starting | State::Running)
    }

    /// As its task has it, which knows nothing of snapshots and failures.
    pub(crate) fn state(&self, id: &MachineId) -> State {
        self.activity(id).state
    }

    pub(crate) fn activity(&self, id: &MachineId) -> Activity {
        lock(&self.0.tasks).handles.get(id).map(|handle| *handle.activity.borrow()).unwrap_or_default()
    }

    /// Those that have a process, or are about to.
    pub fn awake(&self) -> Vec<MachineId> {
        let ids: Vec<_> = lock(&self.0.tasks).handles.keys().cloned().collect();
        ids.into_iter().filter(|id| self.is_awake(id)).collect()
    }
}
