//! Words that are to be forgotten. They are found in any case, and whatever spaces or punctuation lie between one and the next.

use std::borrow::Cow;
use std::ops::Range;
use std::str::FromStr;

use unicode_normalization::char::{decompose_compatible, is_combining_mark};

use crate::ids::Invalid;

#[derive(Clone)]
pub struct Phrase {
    letters: Vec<char>,
    /// Between each letter and the next, whether one word ends.
    breaks: Vec<bool>,
}

impl FromStr for Phrase {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let placed = letters(text);
        let letters: Vec<_> = placed.iter().map(|(letter, _)| *letter).collect();
        if !(3..=2000).contains(&letters.iter().map(|letter| letter.len_utf8()).sum::<usize>()) {
            return Err(Invalid("a phrase has from 3 to 2,000 letters and digits".to_owned()));
        }
        Ok(Self { letters, breaks: breaks(&placed).collect() })
    }
}

/// In lower case and without accents, each with the bytes that it came from.
fn letters(text: &str) -> Vec<(char, Range<usize>)> {
    let mut letters: Vec<(char, Range<usize>)> = Vec::with_capacity(text.len());
    for (at, whole) in text.char_indices() {
        let end = at + whole.len_utf8();
        decompose_compatible(whole, |part| match letters.last_mut() {
            Some((_, bytes)) if is_combining_mark(part) && bytes.end >= at => bytes.end = end,
            _ if part.is_alphanumeric() => letters.extend(part.to_lowercase().map(|letter| (letter, at..end))),
            _ => {}
        });
    }
    letters
}

fn breaks(letters: &[(char, Range<usize>)]) -> impl Iterator<Item = bool> {
    letters.windows(2).map(|pair| pair[0].1.end < pair[1].1.start)
}

impl Phrase {
    pub fn is_in(&self, text: &str) -> bool {
        matches!(self.replace(text, ""), Cow::Owned(_))
    }

    /// Only whole words match, in scripts that put spaces between them: "Ann" is not in "planning".
    pub fn replace<'a>(&self, text: &'a str, with: &str) -> Cow<'a, str> {
        let letters = letters(text);
        let has_spaces = |letter: char| letter < '\u{e00}' || ('\u{1e00}'..'\u{2e80}').contains(&letter);
        let joins = |at: usize| match (at.checked_sub(1).and_then(|before| letters.get(before)), letters.get(at)) {
            (Some((one, first)), Some((other, second))) => {
                first.end >= second.start && has_spaces(*one) && has_spaces(*other)
            }
            _ => false,
        };
        let (mut replaced, mut done) = (String::new(), 0);
        for (at, window) in letters.windows(self.letters.len()).enumerate() {
            let (start, end) = (window[0].1.start, window[window.len() - 1].1.end);
            if start >= done
                && !joins(at)
                && window.iter().map(|(letter, _)| letter).eq(&self.letters)
                && breaks(window).zip(&self.breaks).all(|(is_here, may_be)| !is_here || *may_be)
                && !joins(at + window.len())
            {
                replaced.extend([&text[done..start], with]);
                done = end;
            }
        }
        if done == 0 { text.into() } else { (replaced + &text[done..]).into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_phrase_is_found_however_it_is_spelt_but_not_inside_a_word() {
        for (phrase, text, left) in [
            (
                "Ann Lée",
                "ann-lee.md, ANN\n  Le\u{301}e's planning; Joann Lee, Ann Leeds",
                "_.md, _'s planning; Joann Lee, Ann Leeds",
            ),
            ("555 0100", "Call 555-0100 or 5550100, not 55501001", "Call _ or _, not 55501001"),
            ("1234", "1234, but not 12.34 or 12, 34", "_, but not 12.34 or 12, 34"),
            ("田中", "昨日田中さんに", "昨日_さんに"),
        ] {
            assert_eq!(phrase.parse::<Phrase>().unwrap().replace(text, "_"), left);
        }
        assert!(" a. ".parse::<Phrase>().is_err());
    }
}
