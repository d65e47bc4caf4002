//! Takes each part of a running server at a moment when it is whole. All of it blocks.
//!
//! A part is first copied or cloned, so that a slow destination holds up no agent. The database comes first, and so nothing
//! that it names is newer than the rest.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use base::ids::{AgentId, Digest, MachineId};
use base::sys::durable;
use machine::{CloneError, shared_volume};
use rusqlite::Row;
use store::{Sql, Time, value};
use tokio::runtime::Handle;

use super::archive::{DATABASE, IMAGES, Report, SETTINGS, VAULT_KEY, Within, Writer};
use super::progress::{Cancellable, Progress};
use super::{Backups, Error, Parts, Result, Scope};

pub const STAGE: &str = "backup-stage";

const MACHINES: &str = "SELECT m.id, users.name || '/' || coalesce(agents.name, 'browser ' || profiles.name) FROM machines m
    JOIN users ON users.id = m.owner_id LEFT JOIN agents ON agents.machine_id = m.id LEFT JOIN profiles ON profiles.machine_id = m.id
    WHERE coalesce(agents.name, profiles.name) IS NOT NULL";

impl Backups {
    pub(super) fn gather(&self, output: impl Write, scope: Scope) -> Result<Report> {
        let stage = self.0.parts.data.join(STAGE);
        durable::remove(&stage).and_then(|()| durable::create_private_folder(&stage))?;
        let progress = &self.0.progress;
        let archive = Writer::new(Cancellable { output, progress })?;
        let gathering = Gathering { parts: &self.0.parts, progress, stage: &stage, archive, images: BTreeSet::new() };
        let outcome = gathering.run(scope);
        durable::remove(&stage)?;
        outcome
    }
}

struct Gathering<'a, W: Write> {
    parts: &'a Parts,
    progress: &'a Progress,
    stage: &'a Path,
    archive: Writer<W>,
    images: BTreeSet<Digest>,
}

impl<W: Write> Gathering<'_, W> {
    fn run(mut self, scope: Scope) -> Result<Report> {
        let Parts { data, store, agents, recall, machines, .. } = self.parts;
        let runtime = Handle::current();
        let taken_at = Time::now();
        self.progress.step("Copying conversations and notes")?;
        machines.require_disk(fs::metadata(data.join(DATABASE))?.len())?;
        store::snapshot(&data.join(DATABASE), &self.stage.join(DATABASE))?;
        let read = store.read(|db| {
            let all_machines = db.all(MACHINES, [], |row: &Row| row.try_into())?;
            Ok((db.all("SELECT id FROM agents", [], value::<AgentId>)?, all_machines, shared_volume::all(db)?))
        });
        let (all_agents, all_machines, volumes) = runtime.block_on(read)?;
        self.add_staged(DATABASE)?;
        [VAULT_KEY, SETTINGS, "tls"].iter().try_for_each(|name| self.archive.add(name.as_ref(), &data.join(name)))?;
        for id in &all_agents {
            let Ok(agent) = runtime.block_on(agents.get(id)) else { continue };
            let files = Path::new("files").join(id.as_str());
            self.archive.add(&files, &data.join(&files))?;
            runtime.block_on(recall.memory(&agent).copy_out(&self.stage.join("memory")))?;
            self.add_staged(&format!("memory/{id}"))?;
        }

        let mut report = Report {
            taken_at,
            agents: all_agents.len(),
            has_disks: scope.has_disks,
            disks: Vec::new(),
            left_out: Vec::new(),
        };
        if scope.has_disks {
            self.add_machines(all_machines, scope.patience, &mut report)?;
        }
        self.images.extend(volumes);
        self.progress.step("Copying the machines' images")?;
        self.add_images()?;
        self.archive.finish(&report)?;
        Ok(report)
    }

    fn add_staged(&mut self, name: &str) -> Result<()> {
        if self.parts.closing.is_cancelled() {
            return Err(Error::Stopping);
        }
        self.archive.add(name.as_ref(), &self.stage.join(name))?;
        Ok(durable::remove(&self.stage.join(name))?)
    }

    /// Copies one machine at a time. A busy one is tried again, for up to `patience`. If one can't be copied, the backup fails.
    fn add_machines(
        &mut self,
        mut left: Vec<(MachineId, String)>,
        patience: Duration,
        report: &mut Report,
    ) -> Result<()> {
        let mut deadline = None;
        let mut families = machine::backup::Families::default();
        loop {
            for (id, name) in std::mem::take(&mut left) {
                if self.parts.closing.is_cancelled() {
                    return Err(Error::Stopping);
                }
                self.progress.step(format!("Copying the disks of {name}"))?;
                match Handle::current().block_on(self.parts.machines.keep(&id)) {
                    Ok(kept) => {
                        let folder = Path::new("machines").join(id.as_str());
                        self.images.extend(kept.all_images());
                        report.disks.extend(kept.image().map(|image| (id, image)));
                        kept.write_to(&mut Within { archive: &mut self.archive, folder: &folder }, &mut families)?;
                    }
                    Err(machine::Error::Clone(CloneError::Busy)) => left.push((id, name)),
                    Err(machine::Error::Deleted) => {}
                    Err(error) => return Err(Error::Incomplete { machine: name, why: error.to_string() }),
                }
            }
            let Some((_, name)) = left.first() else { return Ok(()) };
            self.progress.step(format!("Waiting for the machine of {name}, which is starting or busy"))?;
            if Instant::now() >= *deadline.get_or_insert_with(|| Instant::now() + patience) {
                let why = "it is still starting, or could not be paused".to_owned();
                return Err(Error::Incomplete { machine: name.clone(), why });
            }
            std::thread::sleep(Duration::from_millis(250));
        }
    }

    /// With the small files that say which recipe each is the latest build of.
    fn add_images(&mut self) -> Result<()> {
        for entry in fs::read_dir(self.parts.machines.images_folder())? {
            let (path, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
            let named = if path.is_dir() {
                name.to_string_lossy().into_owned()
            } else {
                fs::read_to_string(&path).unwrap_or_default()
            };
            if named.parse().is_ok_and(|image| self.images.contains(&image)) {
                self.archive.add(&Path::new(IMAGES).join(name), &path)?;
            }
        }
        Ok(())
    }
}
