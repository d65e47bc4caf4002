//! Memories: their sync with machines, their timeline, search, forgetting, and moving them.

mod forget_faults;
mod forgetting;
mod importing;
mod learning;
mod meaning;
mod moving;
mod s3;
mod searching;
mod syncing;
mod timeline;
