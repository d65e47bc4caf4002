//! Finding the formulas in a text.
//!
//! A dollar sign is also a price, a shell's variable and a restaurant's rating. When in doubt, it is left as it was written.

use std::borrow::Cow;
use std::ops::Range;

use pulldown_cmark::{Event, LinkType, Options, Parser, Tag};

use super::maths::LONGEST;

/// What indents a line, or quotes it.
const MARGIN: [char; 3] = [' ', '\t', '>'];

/// Rewrites Markdown so that dollar signs are around every formula, and are escaped everywhere else.
///
/// Models also write `\(x\)` and `\[x\]`, which Markdown does not know. And Markdown would take "$5-$10" for a formula.
pub fn with_dollars_settled(source: &str, options: Options) -> Cow<'_, str> {
    if !["$", r"\(", r"\["].iter().any(|mark| source.contains(mark)) {
        return source.into();
    }
    let mut settled = String::new();
    let mut done = 0;
    for literal in literal_ranges(source, options - Options::ENABLE_MATH) {
        if literal.start >= done {
            settle(&source[done..literal.start], &mut settled);
            done = literal.end;
            settled += &source[literal];
        }
    }
    settle(&source[done..], &mut settled);
    settled.into()
}

/// Where a backslash escapes nothing.
fn literal_ranges(source: &str, options: Options) -> impl Iterator<Item = Range<usize>> {
    Parser::new_ext(source, options).into_offset_iter().filter_map(|(event, range)| match event {
        Event::Code(_)
        | Event::Start(Tag::CodeBlock(_) | Tag::HtmlBlock)
        | Event::Start(Tag::Link { link_type: LinkType::Autolink | LinkType::WikiLink { .. }, .. }) => Some(range),
        _ => None,
    })
}

fn settle(mut text: &str, settled: &mut String) {
    while let Some(at) = text.find(['$', '\\']) {
        *settled += &text[..at];
        text = &text[at..];
        if let Some(formula) = Formula::at_start_of(text, settled) {
            let mark = if formula.is_a_block { "$$" } else { "$" };
            // In TeX a bare percent sign hides the rest, and in a table a bare bar ends the cell.
            let signs = if formula.has_bars_in_a_table { "%$|" } else { "%$" };
            let tex = with_escaped(&on_one_line(formula.tex, settled), signs);
            settled.extend([mark, tex.trim(), mark]);
            text = &text[formula.length..];
        } else if text.starts_with('$') {
            let rest = text.trim_start_matches('$');
            *settled += &r"\$".repeat(text.len() - rest.len());
            text = rest;
        } else {
            let (escape, rest) = text.split_at(text.ceil_char_boundary(2));
            *settled += escape;
            text = rest;
        }
    }
    *settled += text;
}

/// On a line of its own, a minus or an equals sign would start a list or end a heading. `before` is the text before `tex`.
fn on_one_line(tex: &str, before: &str) -> String {
    let Some((first, rest)) = tex.split_once('\n') else { return tex.to_owned() };
    let quote_depth = last_line(before).chars().take_while(|c| MARGIN.contains(c)).filter(|c| *c == '>').count();
    let mut joined = first.trim_end().to_owned();
    for mut line in rest.lines() {
        for _ in 0..quote_depth {
            line = line.trim_start().strip_prefix('>').unwrap_or(line);
        }
        joined.extend([" ", line]);
    }
    joined
}

fn last_line(text: &str) -> &str {
    text.rsplit('\n').next().unwrap_or_default()
}

/// Puts a backslash before each of `signs` that has none.
fn with_escaped(tex: &str, signs: &str) -> String {
    let mut escaped = String::new();
    let mut follows_a_backslash = false;
    for character in tex.chars() {
        if signs.contains(character) && !follows_a_backslash {
            escaped.push('\\');
        }
        escaped.push(character);
        follows_a_backslash = character == '\\' && !follows_a_backslash;
    }
    escaped
}

struct Formula<'a> {
    tex: &'a str,
    is_a_block: bool,
    has_bars_in_a_table: bool,
    /// With its marks.
    length: usize,
}

impl<'a> Formula<'a> {
    fn at_start_of(text: &'a str, before: &str) -> Option<Self> {
        const MARKS: [(&str, &str, bool); 4] =
            [("$$", "$$", true), ("$", "$", false), (r"\[", r"\]", true), (r"\(", r"\)", false)];
        let (opening, closing, is_a_block) = MARKS.into_iter().find(|(opening, ..)| text.starts_with(opening))?;
        let inside = &text[opening.len()..text.floor_char_boundary(2 * LONGEST)];
        let is_escaped = |at: usize| closing == "$" && inside[..at].ends_with('\\');
        let (end, _) = inside.match_indices(closing).find(|(at, _)| !is_escaped(*at))?;
        let (tex, after) = (&inside[..end], &inside[end + closing.len()..]);
        let is_a_formula = match opening {
            "$" => reads_as_tex(tex, after) && is_set_off(before, tex, after),
            "$$" => reads_as_tex(tex, after) && (!tex.contains('\n') || stands_apart(before, tex, after)),
            // `\[1\]` is also how Markdown writes [1].
            r"\[" => tex.starts_with(' ') || tex.contains(['\\', '=', '^', '_', '+', '\n']),
            _ => true,
        };
        if !is_a_formula || tex.trim().is_empty() || tex.contains("\n\n") {
            return None;
        }
        let has_bars_in_a_table = tex.contains('|') && last_line(before).trim_start_matches(MARGIN).starts_with('|');
        // Between brackets, as in `P(A | B)`, a bar is the formula's own.
        let outside_brackets = tex.split(['(', '{']).next().unwrap_or_default();
        if has_bars_in_a_table && outside_brackets.contains(" | ") {
            return None;
        }
        Some(Self { tex, is_a_block, has_bars_in_a_table, length: opening.len() + tex.len() + closing.len() })
    }
}

/// Whether what is between two dollar signs could be a formula, and is not just what lies between two prices or variables.
fn reads_as_tex(tex: &str, after: &str) -> bool {
    let starts_mid_sentence = tex.trim_start().starts_with([',', '.', ';', ')', '/', '*', '$']);
    !starts_mid_sentence && !after.starts_with('$') && !is_prose(tex)
}

fn is_prose(text: &str) -> bool {
    if text.contains('\\') {
        return false;
    }
    let is_a_word = |word: &str| word.chars().count() > 1 && word.chars().all(char::is_alphabetic);
    let words: Vec<_> = text.split(' ').collect();
    let has_two_words_in_a_row = words.windows(2).any(|pair| is_a_word(pair[0]) && is_a_word(pair[1]));
    let has_a_word = words.len() > 1 && text.split(|c: char| !c.is_alphabetic()).any(is_a_word);
    has_two_words_in_a_row || has_a_word && !text.contains(['=', '^', '_', '+', '-', '/', '<', '>', '(', '{'])
}

/// Whether two single dollar signs are an opening and a closing one. Those in `$5-$10`, `5$-10$` and `$HOME/$USER` are not.
fn is_set_off(before: &str, tex: &str, after: &str) -> bool {
    let follows_a_number = before.ends_with(|c: char| c.is_ascii_digit());
    let opens_a_price = tex.starts_with(|c: char| c.is_ascii_digit())
        && (before.ends_with(|c: char| c.is_ascii_alphabetic()) || tex.ends_with(['*', '_', '-']));
    let breaks_off =
        tex.ends_with(['/', ':', '.']) || tex.matches(['(', '[']).count() > tex.matches([')', ']']).count();
    let runs_on = after.starts_with(|c: char| c.is_ascii_alphanumeric() || "{(@".contains(c));
    tex == tex.trim() && !tex.contains('\n') && !follows_a_number && !opens_a_price && !breaks_off && !runs_on
}

/// Whether `tex`, which has several lines, is set out as a formula is. Otherwise its marks are in different rows or items.
fn stands_apart(before: &str, tex: &str, after: &str) -> bool {
    let ends_in_a_margin = |text: &str| text.trim_end_matches(MARGIN).chars().next_back().is_none_or(|c| c == '\n');
    let starts_with_a_line_end =
        |text: &str| text.trim_start_matches([' ', '\r', '.', ',']).chars().next().is_none_or(|c| c == '\n');
    let is_fenced = starts_with_a_line_end(tex) && ends_in_a_margin(tex);
    tex.contains(r"\begin{") || is_fenced || ends_in_a_margin(before) && starts_with_a_line_end(after)
}
