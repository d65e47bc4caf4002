//! Why a machine could not do what it was asked.

use std::sync::Arc;

use crate::image::BuildFailed;
use crate::{CloneError, GuestError};

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("the machine could not start: {0}")]
    CannotStart(String),
    /// It has failed so often that it is left alone for a while.
    #[error("the machine could not start: {0}")]
    Paused(String),
    #[error("the machine died: {0}")]
    Died(String),
    #[error("{0}")]
    OverLimit(String),
    #[error("the machine was stopped")]
    Stopped,
    #[error("the machine has been deleted")]
    Deleted,
    #[error("the machine no longer has this job: it has stopped since, or the job ended long ago")]
    JobLost,
    #[error("the terminal is not open")]
    NoTerminal,
    #[error("this machine has no desktop. Its owner can give it one, by rebuilding it with the desktop system")]
    NoDesktop,
    #[error("{0}")]
    Desktop(String),
    #[error("its volume could not be built: {0}")]
    Volume(String),
    #[error("the machine's files can't be read or changed: {0}")]
    Files(Arc<std::io::Error>),
    #[error(transparent)]
    Clone(#[from] CloneError),
    #[error(transparent)]
    Guest(#[from] GuestError),
    #[error(transparent)]
    Image(#[from] BuildFailed),
    #[error(transparent)]
    Store(Arc<store::Error>),
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Files(Arc::new(error))
    }
}

impl From<store::Error> for Error {
    fn from(error: store::Error) -> Self {
        Self::Store(Arc::new(error))
    }
}
