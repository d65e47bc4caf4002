//! What a page shows of a file.
//!
//! A file is shown as escaped text, as a picture that can hold no script, or in the browser's audio player. A PDF is shown as
//! pictures that the machine draws. Anything else can only be downloaded.

use conversation::Picture;
use conversation::event::is_audio;
use machine::{Guest, GuestError};
use tool::workspace::converter::is_pdf;

/// Text beyond this is not shown, and can't be edited here.
pub const LONGEST_TEXT: usize = 512 << 10;

const MOST_ROWS: usize = 200;
const MOST_COLUMNS: usize = 50;

pub enum Content {
    Text {
        text: String,
        is_whole: bool,
        table: Option<Table>,
    },
    /// Text that is not UTF-8, which is shown and not edited.
    Foreign {
        text: String,
        table: Option<Table>,
    },
    Picture,
    Audio,
    /// `pdf::preview` makes a [`Content::Pdf`] of it.
    UndrawnPdf,
    Pdf {
        /// The address of each of the first pages.
        pages: Vec<String>,
        page_count: u32,
        /// Of the first page. Each page is given room of that shape, so that nothing moves when its picture arrives.
        width: u32,
        height: u32,
    },
    Other,
    Unreadable(String),
}

/// The start of a CSV file.
pub struct Table {
    pub heading: Vec<String>,
    pub rows: Vec<Vec<String>>,
    pub is_whole: bool,
}

/// Whether a file of this name is likely to have a preview other than a picture or a player.
pub fn has_preview(name: &str) -> bool {
    matches!(upload::extension(name).as_str(), "pdf" | "csv" | "tsv" | "txt" | "md" | "json" | "log")
}

impl Content {
    pub fn is_readable(&self) -> bool {
        !matches!(self, Self::Unreadable(_))
    }

    /// `start` is all of the file, or else more than [`LONGEST_TEXT`] bytes of it.
    pub fn of(name: &str, start: &[u8]) -> Self {
        if Picture::media_type_of(start).is_some() {
            return Self::Picture;
        }
        if is_pdf(start, upload::extension(name) == "pdf") {
            return Self::UndrawnPdf;
        }
        if is_audio(upload::file_name(name)) {
            return Self::Audio;
        }
        let is_whole = start.len() <= LONGEST_TEXT;
        let text = start.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        // The last character of a file's start may be cut in two.
        let is_utf8 = text.len() >= start.len().min(LONGEST_TEXT - 3);
        if is_utf8 && !text.contains('\0') {
            let is_whole = is_whole && text.len() == start.len();
            let text = text[..text.floor_char_boundary(LONGEST_TEXT)].to_owned();
            return Self::Text { table: Table::of(name, &text, is_whole), text, is_whole };
        }
        match memory::text_of(start) {
            Ok(text) if is_whole => Self::Foreign { table: Table::of(name, &text, true), text: text.into_owned() },
            _ => Self::Other,
        }
    }
}

impl Table {
    fn of(name: &str, text: &str, is_all_of_the_file: bool) -> Option<Self> {
        if !matches!(upload::extension(name).as_str(), "csv" | "tsv") {
            return None;
        }
        let records = |delimiter: u8| {
            let mut builder = csv::ReaderBuilder::new();
            builder
                .delimiter(delimiter)
                .has_headers(false)
                .flexible(true)
                .from_reader(text.as_bytes())
                .into_records()
                .flatten()
        };
        // Where a comma is the decimal mark, spreadsheets put semicolons between the fields. The last wins a tie.
        let rows_split_by = |delimiter: &u8| records(*delimiter).take(MOST_ROWS).filter(|row| row.len() > 1).count();
        let delimiter = [b',', b';', b'\t'].into_iter().max_by_key(rows_split_by)?;
        let mut all: Vec<_> = records(delimiter).take(MOST_ROWS + 2).collect();
        let is_whole =
            is_all_of_the_file && all.len() <= MOST_ROWS + 1 && all.iter().all(|row| row.len() <= MOST_COLUMNS);
        if !is_all_of_the_file && all.len() > 1 {
            // It may have been cut in two.
            all.pop();
        }
        let mut rows = all.iter().map(|row| row.iter().take(MOST_COLUMNS).map(str::to_owned).collect());
        Some(Self { heading: rows.next()?, rows: rows.take(MOST_ROWS).collect(), is_whole })
    }
}

/// Returns the file's size, and what a page shows of it.
pub async fn read(guest: &Guest, path: &str) -> Result<(u64, Content), GuestError> {
    let (mut download, mut start) = (guest.read_file(path).await?, Vec::new());
    while let Some(piece) = download.next().await?.filter(|_| start.len() <= LONGEST_TEXT) {
        start.extend(piece);
    }
    Ok((download.size, Content::of(path, &start)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_is_the_same_however_a_spreadsheet_saved_it() {
        let utf16: Vec<u8> =
            "\u{feff}Item\tPrice\r\nCafé\t3,50\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for file in ["Item,Price\nCafé,\"3,50\"".as_bytes(), "\u{feff}Item;Price\r\nCafé;3,50\r\n".as_bytes(), &utf16]
        {
            let (Content::Text { table: Some(table), .. } | Content::Foreign { table: Some(table), .. }) =
                Content::of("A.CSV", file)
            else {
                panic!("no table in {file:?}")
            };
            assert_eq!(table.heading, ["Item", "Price"]);
            assert_eq!(table.rows, [["Café", "3,50"]]);
            assert!(table.is_whole);
        }
    }

    #[test]
    fn neither_a_title_nor_a_mark_in_a_cell_changes_where_rows_are_split() {
        for (text, last_row) in [
            ("Report for May\nitem;cost\ntea;3,50", ["tea", "3,50"]),
            ("Report, May\nitem;cost\ntea;3,50", ["tea", "3,50"]),
            ("tea;3,50", ["tea", "3,50"]),
            ("item,note\ntea,hot;strong", ["tea", "hot;strong"]),
        ] {
            let table = Table::of("a.csv", text, true).unwrap();
            assert_eq!(table.rows.last().unwrap_or(&table.heading), &last_row, "{text}");
        }
    }
}
