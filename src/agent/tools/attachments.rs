//! A message's files go into the machine, and the start of each is read for the model, so that it needs no tool call.

use tokio_util::io::ReaderStream;

use super::lines::{End, LineRange};
use super::view::{self, View, Wanted};
use super::{Failed, Workbench, excerpt};
use crate::agent::Error;
use crate::agent::converter::ReadError;
use crate::agent::event::{Body, Reading, Seq, SharedFile};
use crate::machine::Guest;
use crate::model::SMALLEST_WINDOW;

/// For one message, however large the model's window is. Each file gets at least one picture.
const MOST_TEXT_BYTES: usize = 48_000;
const MOST_PICTURES: usize = 10;

/// A picture costs about 1,500 tokens, so with one for each this many, they take a quarter of the window.
const WINDOW_FOR_A_PICTURE: usize = 6000;

impl Workbench<'_> {
    /// Returns the events to log, or none if the user stopped it. It is safe to repeat.
    pub async fn deliver(&self, message: Seq, files: &[SharedFile]) -> Vec<Body> {
        let deliver = async {
            match self.put_in(files).await {
                Ok(guest) => self.read_all(&guest, message, files).await,
                Err(Failed(why)) => {
                    let error = Some(why.trim_start_matches("Error: ").to_owned());
                    vec![Body::Delivered { message, error, readings: Vec::new() }]
                }
            }
        };
        let events = self.stop.run_until_cancelled(deliver).await;
        self.show("", false);
        events.filter(|_| !self.stop.is_cancelled()).unwrap_or_default()
    }

    async fn put_in(&self, files: &[SharedFile]) -> Result<Guest, Failed> {
        let guest = self.guest().await?;
        for file in files {
            let stored = self.agents.open_file(&self.agent.id, file).await.map_err(Error::from)?;
            guest.write_file(&file.path, ReaderStream::with_capacity(stored.content, 64 << 10)).await?;
        }
        Ok(guest)
    }

    async fn read_all(&self, guest: &Guest, message: Seq, files: &[SharedFile]) -> Vec<Body> {
        let window = self.model_window().await as usize;
        // At four bytes to a token, the text takes a quarter of the window.
        let most_bytes = window.min(MOST_TEXT_BYTES) / files.len();
        let most_pictures = ((window / WINDOW_FOR_A_PICTURE).min(MOST_PICTURES) / files.len()).max(1);
        let lines = LineRange { first: 1, most_lines: u64::MAX, most_bytes };

        let mut readings = Vec::new();
        let mut notices = Vec::new();
        for file in files {
            self.show(&format!("Reading {}", file.name()), false);
            let has_preview = file.picture.as_ref().is_some_and(|picture| *picture != file.digest);
            match self.view(guest, &file.path, Wanted { lines, page: None, most_pictures }).await {
                Ok(view) => readings.push(reading(file, view, self.agent.tuning.harness.is_some())),
                // The agent may well have a use for an archive or a recording.
                Err(ReadError::UnknownFormat) => {}
                // Without a reading, the model is sent the picture that came with the upload.
                Err(ReadError::NotInstalled { .. }) if file.picture.is_some() => {}
                Err(_) if has_preview => {}
                Err(error) => {
                    let note = format!("{} could not be read: {error}.", file.name());
                    notices.push(Body::Notice { text: note.clone() });
                    readings.push(Reading { path: file.path.clone(), note, ..Reading::default() });
                }
            }
        }
        [vec![Body::Delivered { message, error: None, readings }], notices].concat()
    }

    /// The turn itself learns this only when it first asks the model.
    async fn model_window(&self) -> u32 {
        match (self.agent.tuning.window, &self.agent.model) {
            (None, Some(model)) => self.agents.0.models.window(&self.agent.owner, model, SMALLEST_WINDOW).await,
            _ => self.window,
        }
    }
}

/// A harness is sent only text, and has its own tools. So it is told where the converted files are.
fn reading(file: &SharedFile, view: View, is_for_a_harness: bool) -> Reading {
    let summary = match (&view.converted, &view.lines) {
        (Some(converted), _) => converted.summary.as_str(),
        (None, Some(_)) => "a text file",
        (None, None) => "empty",
    };
    let mut note = format!("{} is {summary}.", file.name());
    let mut text_path = &file.path;
    if let Some(converted) = &view.converted {
        if !is_for_a_harness {
            note += &view::describe_pages(converted);
        } else if !converted.pictures.is_empty() {
            let copies: Vec<_> = converted.pictures.iter().map(|picture| picture.file.as_str()).collect();
            note += &format!(" These copies are fit to look at: {}.", copies.join(", "));
        }
        if is_for_a_harness && let Some(text_file) = &converted.text_file {
            text_path = text_file;
        }
    }

    let mut reading = Reading { path: file.path.clone(), note, pictures: view.pictures, ..Reading::default() };
    let Some(lines) = view.lines else { return reading };
    if let Some(encoding_note) = lines.encoding_note {
        reading.note += &format!(" {encoding_note}");
    }
    reading.text = excerpt::readable(lines.text.as_bytes());
    reading.rest = match lines.end {
        End::OfFile => None,
        End::BeforeLine(line) | End::WithinLine(line) => {
            Some(format!("That is only its start. For more, call `read` with path {text_path} and offset {line}."))
        }
    };
    reading
}
