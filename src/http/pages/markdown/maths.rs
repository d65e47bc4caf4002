//! Formulas in TeX, as MathML, which browsers set by themselves with no script and no font to load.

use math_core::{LatexToMathML, MathDisplay};
use pulldown_cmark::{CowStr, Event};

/// In bytes. A longer formula is shown as it was written.
pub const LONGEST: usize = 2000;

/// The converter recurses for each brace, with no limit of its own. Only the part of a stack that is used takes memory.
const STACK: usize = 128 << 20;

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
