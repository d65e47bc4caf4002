//! Images: the read-only systems that machines boot, named by the hash of their content.
//!
//! The images folder holds a folder for each image, and a pointer file for each recipe and set of options, which names
//! the image that was last built from them. Several servers may share it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::launcher::{Launcher, Setup, Task};
use crate::ids::Digest;

pub type ImageId = Digest;

pub(super) const ROOT: &str = "root.squashfs";
pub(super) const KERNEL: &str = "vmlinux";
pub(super) const MODULES: &str = "modules.cpio";

/// What a build runs, and the Debian package that has it.
pub const BUILD_PROGRAMS: [(&str, &str); 3] =
    [("mmdebstrap", "mmdebstrap"), ("mksquashfs", "squashfs-tools"), ("zstd", "zstd")];

/// The shell functions that every recipe begins with.
pub(super) const RECIPE_PRELUDE: &str = include_str!("../../assets/images/debian.sh");

/// Starts a line of a build's output that names a step.
pub(super) const STEP_MARK: &str = "==> ";

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ImageRecipe)]
pub enum Recipe {
    /// For agents
    Base,
    /// For browser profiles
    Browser,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ImageOptions {
    pub mirror: Option<String>,
    pub packages: Vec<String>,
}

/// The addresses of Debian's own packages.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DebianArchives {
    pub main: String,
    pub security: String,
}

impl Recipe {
    pub(super) fn script(self) -> String {
        let own = match self {
            Self::Base => include_str!("../../assets/images/base.sh"),
            Self::Browser => include_str!("../../assets/images/browser.sh"),
        };
        [RECIPE_PRELUDE, own].concat()
    }

    pub fn pointer(self, options: &ImageOptions) -> String {
        let packages = if self == Self::Base { options.packages.join(",") } else { String::new() };
        let inputs = [self.script(), options.mirror.clone().unwrap_or_default(), packages];
        format!("{self:?}.{}", Digest::of(inputs.join("\0")).short()).to_lowercase()
    }
}

pub fn built(images: &Path, recipe: Recipe, options: &ImageOptions) -> Option<ImageId> {
    let id: ImageId = std::fs::read_to_string(images.join(recipe.pointer(options))).ok()?.parse().ok()?;
    is_whole(images, &id).then_some(id)
}

fn is_whole(images: &Path, id: &ImageId) -> bool {
    [ROOT, KERNEL, MODULES].iter().all(|file| images.join(id.as_str()).join(file).is_file())
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum ImageState {
    Missing,
    Building { step: String, detail: String },
    Ready { id: Digest },
    Failed { reason: String },
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("the machine image could not be built:\n{0}")]
pub struct BuildFailed(String);

/// A recipe's image, built when it is first needed.
#[derive(Clone)]
pub struct Images(Arc<Shared>);

struct Shared {
    recipe: Recipe,
    folder: PathBuf,
    options: ImageOptions,
    launcher: Launcher,
    state: watch::Sender<ImageState>,
}

impl Images {
    pub fn new(setup: &Setup, launcher: Launcher, recipe: Recipe) -> Self {
        let (folder, options) = (setup.images.clone(), setup.image_options.clone());
        let state = built(&folder, recipe, &options).map_or(ImageState::Missing, |id| ImageState::Ready { id });
        Self(Arc::new(Shared { recipe, folder, options, launcher, state: watch::Sender::new(state) }))
    }

    pub fn watch(&self) -> watch::Receiver<ImageState> {
        self.0.state.subscribe()
    }

    pub fn state(&self) -> ImageState {
        self.0.state.borrow().clone()
    }

    pub fn has(&self, id: &ImageId) -> bool {
        is_whole(&self.0.folder, id)
    }

    /// The newest image, after building it if there is none.
    pub async fn current(&self) -> Result<ImageId, BuildFailed> {
        let Some(id) = self.built() else { return self.build(false).await };
        self.0.state.send_if_modified(|state| {
            let is_idle = !matches!(state, ImageState::Building { .. });
            is_idle && std::mem::replace(state, ImageState::Ready { id: id.clone() }) != *state
        });
        Ok(id)
    }

    /// Joins the build that is under way, if there is one. The build goes on if the caller stops waiting.
    pub async fn build(&self, even_if_built: bool) -> Result<ImageId, BuildFailed> {
        self.start_build(even_if_built);
        let mut states = self.watch();
        loop {
            match &*states.borrow_and_update() {
                ImageState::Ready { id } => return Ok(id.clone()),
                ImageState::Failed { reason } => return Err(BuildFailed(reason.clone())),
                ImageState::Missing | ImageState::Building { .. } => {}
            }
            let _ = states.changed().await;
        }
    }

    pub fn start_build(&self, even_if_built: bool) {
        self.0.state.send_if_modified(|state| {
            let idle = !matches!(state, ImageState::Building { .. });
            if idle {
                *state = ImageState::Building { step: "Starting".to_owned(), detail: String::new() };
                tokio::spawn(self.clone().follow_build(even_if_built));
            }
            idle
        });
    }

    pub fn built(&self) -> Option<ImageId> {
        built(&self.0.folder, self.0.recipe, &self.0.options)
    }

    async fn follow_build(self, even_if_built: bool) {
        let mut process = self.0.launcher.run(Task::BuildImage { recipe: self.0.recipe, even_if_built });
        let exited = loop {
            let line = match process.line().await {
                Ok(line) => line,
                Err(exited) => break exited,
            };
            self.0.state.send_modify(|state| match (state, line.strip_prefix(STEP_MARK)) {
                (state, Some(step)) => *state = ImageState::Building { step: step.to_owned(), detail: String::new() },
                (ImageState::Building { detail, .. }, None) if !line.is_empty() => detail.clone_from(&line),
                _ => {}
            });
        };
        self.0.state.send_replace(match self.built() {
            Some(id) if exited.success => ImageState::Ready { id },
            _ => ImageState::Failed { reason: exited.console.trim().to_owned() },
        });
    }
}
