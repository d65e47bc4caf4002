//! An agent's machine as its tools use it: Ingle's own scripts, commands in the background, its repository, and wiping it.

mod arranging;
pub mod converter;
mod disposable;
pub mod jobs;
mod repository;
mod scripts;
pub mod work_tree;

use std::sync::Arc;

use base::sys::background::Background;
use conversation::{Conversations, Files};
use machine::Machines;
use store::Store;

pub use self::disposable::{give_files_to, keep_files_with_their_tasks, work_in};

#[derive(Clone)]
pub struct Workspaces(Arc<Parts>);

pub struct Parts {
    pub store: Store,
    pub machines: Machines,
    pub conversations: Conversations,
    pub files: Files,
    pub background: Background,
}

impl Workspaces {
    pub fn new(parts: Parts) -> Self {
        Self(Arc::new(parts))
    }

    pub fn machines(&self) -> &Machines {
        &self.0.machines
    }
}
