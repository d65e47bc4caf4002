//! What a terminal's output comes to. The output is a guest's, so the time and memory that it may take are bounded.

use std::num::NonZeroU16;
use std::time::{Duration, Instant};

use vt100::{Callbacks, Parser, Screen};

use super::Size;

const SCROLLBACK: usize = 1000;

/// A few bytes can ask for the same thing 65,535 times. What is left of a piece after this long is dropped.
const LONGEST_FEED: Duration = Duration::from_secs(2);

pub struct Emulator {
    parser: Parser<Heard>,
    /// How much of the job's output it has had.
    offset: u64,
}

#[derive(Default)]
struct Heard {
    /// Lines that the scrollback has had no more room for.
    dropped: u64,
    answers: String,
}

impl Callbacks for Heard {
    fn on_scroll(&mut self, _: vt100::capture::RowContents<'_>, is_alternate_screen: bool) {
        self.dropped += u64::from(!is_alternate_screen);
    }

    /// Some programs wait to be told where the cursor is, or what kind of terminal this is.
    fn unhandled_csi(&mut self, screen: &mut Screen, prefix: Option<u8>, _: Option<u8>, values: &[&[u16]], verb: char) {
        let (row, column) = screen.cursor_position();
        match (prefix, values, verb) {
            _ if self.answers.len() > 256 => {}
            (None, [[6]], 'n') => self.answers += &format!("\x1b[{};{}R", row + 1, column + 1),
            (None, [] | [[0]], 'c') => self.answers += "\x1b[?6c",
            _ => {}
        }
    }
}

fn lengths(size: Size) -> [NonZeroU16; 2] {
    [size.rows, size.columns].map(|length| NonZeroU16::new(length).unwrap_or(NonZeroU16::MIN))
}

impl Emulator {
    pub fn new(size: Size) -> Self {
        let [rows, columns] = lengths(size);
        Self { parser: Parser::new_with_callbacks(rows, columns, SCROLLBACK, Heard::default()), offset: 0 }
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// How many lines have left the top of the ordinary screen, while that is the one that shows.
    pub fn scrolled(&self) -> u64 {
        self.parser.callbacks().dropped + self.parser.screen().scrollback_len() as u64
    }

    pub fn screen(&mut self) -> &mut Screen {
        self.parser.screen_mut()
    }

    pub fn resize(&mut self, size: Size) {
        let [rows, columns] = lengths(size);
        self.parser.set_size(rows, columns);
    }

    /// Takes what is new of the output that ends at `end`. Returns what the terminal has to say to the program.
    pub fn feed(&mut self, bytes: &[u8], end: u64) -> String {
        let new = end.saturating_sub(self.offset).min(bytes.len() as u64) as usize;
        self.offset = self.offset.max(end);
        let began = Instant::now();
        for part in bytes[bytes.len() - new..].chunks(64).take_while(|_| began.elapsed() < LONGEST_FEED) {
            self.parser.process(part);
        }
        std::mem::take(&mut self.parser.callbacks_mut().answers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_that_two_viewers_bring_counts_once_and_a_question_is_answered_once() {
        let mut emulator = Emulator::new(Size { rows: 4, columns: 20 });
        assert_eq!(emulator.feed(b"ab\x1b[6n", 6), "\x1b[1;3R");
        assert_eq!(emulator.feed(b"ab\x1b[6ncd", 8), "");
        assert_eq!(emulator.screen().contents(), "abcd");
    }
}
