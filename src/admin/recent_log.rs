//! The last lines of the server's log, kept in memory for the console.

use std::collections::VecDeque;
use std::io;
use std::sync::Mutex;

use base::sys::lock;

const MOST_LINES: usize = 300;
const LONGEST_LINE: usize = 1000;

static LINES: Mutex<VecDeque<String>> = Mutex::new(VecDeque::new());

/// The oldest first.
pub fn lines() -> Vec<String> {
    lock(&LINES).iter().cloned().collect()
}

/// For the logger, which writes each line in one call.
pub struct Writer;

impl io::Write for Writer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let start = String::from_utf8_lossy(&line[..line.len().min(LONGEST_LINE)]);
        let mut lines = lock(&LINES);
        if lines.len() == MOST_LINES {
            lines.pop_front();
        }
        lines.push_back(start.trim_end().to_owned());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
