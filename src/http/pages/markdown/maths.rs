//! Formulas in TeX, as MathML, which browsers set by themselves with no script and no font to load.

use std::borrow::Cow;
use std::ops::Range;

use math_core::{LatexToMathML, MathDisplay};
use pulldown_cmark::{CowStr, Event, LinkType, Options, Parser, Tag};

/// In bytes. A longer formula is shown as it was written.
const LONGEST: usize = 2000;

/// The converter recurses for each brace, with no limit of its own. Only the part of a stack that is used takes memory.
const STACK: usize = 128 << 20;

/// What indents a line, or quotes it.
const MARGIN: [char; 3] = [' ', '\t', '>'];

/// A formula that can't be converted is shown as code.
pub fn set(tex: CowStr<'_>, is_a_block: bool) -> Event<'_> {
    let display = if is_a_block { MathDisplay::Block } else { MathDisplay::Inline };
    // Models often put an answer in a box, which the library does not know.
    let known = tex.replace(r"\boxed{", r"\underline{");
    let convert = || LatexToMathML::default().convert_with_local_state(&known, display).ok();
    let converted = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK);
        (tex.len() <= LONGEST).then(|| thread.spawn_scoped(scope, convert))?.ok()?.join().ok()?
    });
    match converted {
        Some(converted) => {
            let mathml = ["left", "right"].into_iter().fold(converted.mathml, with_alignment_class);
            Event::InlineHtml(["style", "id", "href"].into_iter().fold(mathml, without_attribute).into())
        }
        None => Event::Code(tex),
    }
}

/// The library aligns a cell with an inline style, which is removed.
fn with_alignment_class(mathml: String, side: &str) -> String {
    mathml.replace(&format!("<mtd style=\"text-align: {side};"), &format!("<mtd class=\"{side}\" style=\""))
}

/// The pages' policy forbids inline styles, and ids are the page's own.
fn without_attribute(mathml: String, name: &str) -> String {
    let opening = format!(" {name}=\"");
    let without = |piece: &str| {
        // A piece ends with a tag, since text has no bare `<` or `>`.
        let tag_start = piece.rfind('<').unwrap_or(piece.len());
        let Some((before, value)) = piece[tag_start..].split_once(&opening) else { return piece.to_owned() };
        [&piece[..tag_start], before, value.split_once('"').unwrap_or(("", ">")).1].concat()
    };
    mathml.split_inclusive('>').map(without).collect()
}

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
            let tex = on_one_line(formula.tex, settled);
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
    let opening_line = before.rsplit('\n').next().unwrap_or_default();
    let quote_depth = opening_line.chars().take_while(|c| MARGIN.contains(c)).filter(|c| *c == '>').count();
    let mut joined = first.trim_end().to_owned();
    for mut line in rest.lines() {
        for _ in 0..quote_depth {
            line = line.trim_start().strip_prefix('>').unwrap_or(line);
        }
        joined.extend([" ", line]);
    }
    joined
}

struct Formula<'a> {
    tex: &'a str,
    is_a_block: bool,
    /// With its marks.
    length: usize,
}

impl<'a> Formula<'a> {
    /// Dollar signs are also prices, and say how dear a restaurant is. When in doubt, they are left as they were written.
    fn at_start_of(text: &'a str, before: &str) -> Option<Self> {
        const MARKS: [(&str, &str, bool); 4] =
            [("$$", "$$", true), ("$", "$", false), (r"\[", r"\]", true), (r"\(", r"\)", false)];
        let (opening, closing, is_a_block) = MARKS.into_iter().find(|(opening, ..)| text.starts_with(opening))?;
        let inside = &text[opening.len()..text.floor_char_boundary(2 * LONGEST)];
        let (tex, after) = inside.split_once(closing)?;
        let follows_a_price = tex.trim_start().starts_with([',', '.', ';', ')', '/', '*', '$']);
        let is_between_prices = follows_a_price || after.starts_with('$') || is_prose(tex);
        let is_a_formula = match opening {
            "$" => {
                // As in `US$20`, or `$5-$10`.
                let opens_with_a_price = tex.starts_with(|c: char| c.is_ascii_digit())
                    && (before.ends_with(char::is_alphabetic) || tex.ends_with(['*', '_', '(', '/', '-']));
                let runs_on = after.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '{');
                tex == tex.trim() && !tex.contains('\n') && !opens_with_a_price && !is_between_prices && !runs_on
            }
            "$$" => !is_between_prices && (!tex.contains('\n') || stands_apart(before, tex, after)),
            // `\[1\]` is also how Markdown writes [1].
            r"\[" => tex.contains(['\\', '=', '^', '_', '+', '\n']),
            _ => true,
        };
        let is_a_formula = is_a_formula && !tex.trim().is_empty() && !tex.contains("\n\n");
        is_a_formula.then_some(Self { tex, is_a_block, length: opening.len() + tex.len() + closing.len() })
    }
}

/// Whether it is several words, with none of a formula's signs.
fn is_prose(text: &str) -> bool {
    let has_a_word = text.split(|c: char| !c.is_alphabetic()).any(|word| word.chars().count() > 1);
    has_a_word && text.contains(char::is_whitespace) && !text.contains(['\\', '=', '^', '_', '+', '<', '>', '{'])
}

/// Whether `tex`, which has several lines, is set out as a formula is. Otherwise its marks are in different rows or items.
fn stands_apart(before: &str, tex: &str, after: &str) -> bool {
    let ends_in_a_margin = |text: &str| text.trim_end_matches(MARGIN).chars().next_back().is_none_or(|c| c == '\n');
    let starts_with_a_line_end =
        |text: &str| text.trim_start_matches([' ', '\r', '.', ',']).chars().next().is_none_or(|c| c == '\n');
    let is_fenced = starts_with_a_line_end(tex) && ends_in_a_margin(tex);
    is_fenced || ends_in_a_margin(before) && starts_with_a_line_end(after)
}
