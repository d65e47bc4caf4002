//! Earlier versions of one file or folder: looking at them, and bringing one back.

use agent::{Agent, Error, run_to_end};
use ingle_guest::protocol::WORKSPACE;
use machine::{Viewer, comparing};
use point::Cause;

use super::{Undo, UndoParts};

/// These are on no disk that a point has.
const NOT_IN_POINTS: [&str; 8] = ["memory", "skills", "harness", "proc", "sys", "dev", "run", "tmp"];

/// The absolute path, with no `.` or `..` in it, of one that may be relative to the workspace or start with `~/`.
pub fn absolute_path(given: &str) -> String {
    let (start, rest) = match given.strip_prefix("~/") {
        Some(rest) => ("/root", rest),
        None => (if given.starts_with('/') { "" } else { WORKSPACE }, given),
    };
    let mut parts = Vec::new();
    for part in start.split('/').chain(rest.split('/')) {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            part => parts.push(part),
        }
    }
    format!("/{}", parts.join("/"))
}

pub fn has_earlier_versions(absolute_path: &str) -> bool {
    absolute_path.split('/').nth(1).is_some_and(|top| !top.is_empty() && !NOT_IN_POINTS.contains(&top))
}

impl Undo {
    /// The machine's files as they were at a point.
    pub async fn view(&self, agent: &Agent, point: &str) -> Result<Viewer, Error> {
        let clone = self.parts.points.disks_of(agent, point).await?;
        Ok(self.parts.machines.view(&agent.machine, &clone).await?)
    }

    /// Puts one file or folder back as it was at a point. Files that have been added to a folder since stay. Returns the
    /// point that has everything as it was just before.
    pub async fn bring_back(&self, agent: &Agent, point: &str, path: &str) -> Result<String, Error> {
        let path = absolute_path(path);
        if !has_earlier_versions(&path) {
            return Err(Error::Invalid(
                "a restore point has no such part. Name a file or a folder, such as one in /workspace",
            ));
        }
        let viewer = self.view(agent, point).await?;
        if viewer.guest.list_folder(&path).await.is_err() {
            viewer.guest.read_file(&path).await.map_err(machine::Error::from)?;
        }
        let (undo, agent) = (self.clone(), agent.clone());
        run_to_end(async move {
            let UndoParts { machines, points, .. } = &*undo.parts;
            let guest = machines.wake(&agent.machine).await?;
            let alone = points.hold(&agent.id).await;
            let now = machines.clone_disks_for_now(&agent.machine).await?;
            let before = points.add(&agent, Cause::Undo, Some(now)).await?;
            drop(alone);
            comparing::copy_across(&viewer.guest, &guest, &path).await.map_err(machine::Error::from)?;
            drop(viewer);
            Ok(before)
        })
        .await
    }
}
