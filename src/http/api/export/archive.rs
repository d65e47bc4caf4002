//! A zip file that is handed on as it is written.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use base::sys::lock;
use zip::write::{SimpleFileOptions, StreamWriter};
use zip::{CompressionMethod, ZipWriter};

use crate::problem::{Problem, Result};

pub struct Zip {
    writer: ZipWriter<StreamWriter<Written>>,
    written: Written,
    /// What goes before each name.
    pub folder: String,
}

#[derive(Clone, Default)]
struct Written(Arc<Mutex<Vec<u8>>>);

impl Write for Written {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        lock(&self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Zip {
    pub fn new() -> Self {
        let written = Written::default();
        Self { writer: ZipWriter::new_stream(written.clone()), written, folder: String::new() }
    }

    pub fn begin(&mut self, name: &str, method: CompressionMethod) -> Result<()> {
        self.begin_with_mode(name, method, 0o600)
    }

    pub fn begin_with_mode(&mut self, name: &str, method: CompressionMethod, mode: u32) -> Result<()> {
        let today = jiff::tz::TimeZone::UTC.to_datetime(jiff::Timestamp::now()).date();
        let today =
            zip::DateTime::from_date_and_time(today.year() as u16, today.month() as u8, today.day() as u8, 0, 0, 0);
        let options = SimpleFileOptions::default()
            .compression_method(method)
            .large_file(true)
            .unix_permissions(mode)
            .last_modified_time(today.unwrap_or_default());
        self.writer.start_file(format!("{}{name}", self.folder), options).map_err(Problem::internal)
    }

    /// Returns what is ready to be sent.
    pub fn add(&mut self, bytes: &[u8]) -> Result<Vec<u8>> {
        self.writer.write_all(bytes).map_err(Problem::internal)?;
        Ok(std::mem::take(&mut lock(&self.written.0)))
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        self.writer.finish().map_err(Problem::internal)?;
        Ok(std::mem::take(&mut lock(&self.written.0)))
    }
}
