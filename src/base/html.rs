//! A web page or a mail as a reader would want it: its own text, in Markdown. One pass, and no tree.
//!
//! The crates that do this build a tree, which a hostile page can make as deep as it likes. 10,000 nested elements overflow
//! `htmd`'s stack, which ends the process, and `dom_smoothie`'s time grows with the square of the depth.

use html5gum::{DefaultEmitter, StartTag, Token, Tokenizer};
use url::Url;

const LEFT_OUT: [&str; 9] = ["script", "style", "noscript", "template", "svg", "iframe", "select", "dialog", "title"];
/// The site around a page. In a mail, these are a part of what was written.
const MARGINS: [&str; 3] = ["nav", "footer", "aside"];
const PARAGRAPHS: [&str; 14] =
    ["p", "h1", "h2", "h3", "h4", "h5", "h6", "ul", "ol", "dl", "table", "blockquote", "article", "hr"];
const LINES: [&str; 10] = ["div", "section", "header", "br", "li", "tr", "dt", "dd", "figcaption", "summary"];

/// A `<main>` with less in it than this is a shell, and the text is elsewhere.
const LEAST_MAIN: usize = 200;

/// Short links on a long address could otherwise make a page grow without bound.
const LONGEST: usize = 8 << 20;

/// Without the site around it.
pub fn page(html: &str, url: &Url) -> String {
    let mut reader = Reader::default().read(html, Some(url));
    let main = reader.main.take().and_then(|(start, end)| reader.text.get(start..end.unwrap_or(reader.text.len())));
    let text = main.filter(|main| main.len() >= LEAST_MAIN).unwrap_or(&reader.text).trim();
    match one_line(&reader.title) {
        title if title.is_empty() => text.to_owned(),
        title => format!("Title: {title}\n\n{text}"),
    }
}

pub fn mail(html: &str) -> String {
    // A mail has no address of its own, so only its absolute links lead anywhere.
    let base = Url::parse("about:blank").ok();
    Reader { is_mail: true, ..Reader::default() }.read(html, base.as_ref()).text.trim().to_owned()
}

pub fn line(html: &str) -> String {
    one_line(&Reader::default().read(html, None).text)
}

fn one_line(text: &str) -> String {
    text.split(|c: char| c.is_whitespace() || c.is_control())
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join(" ")
}

#[derive(Default)]
struct Reader {
    text: String,
    title: String,
    /// Where `<main>` starts and ends in `text`.
    main: Option<(usize, Option<usize>)>,
    /// The element that is being passed over, and how many of its kind are open.
    skipping: Option<(String, u32)>,
    /// Where the open link's text starts, and its address.
    link: Option<(usize, Url)>,
    is_preformatted: bool,
    is_mail: bool,
}

impl Reader {
    fn read(mut self, html: &str, base: Option<&Url>) -> Self {
        let mut emitter = DefaultEmitter::<()>::default();
        emitter.naively_switch_states(true);
        for token in Tokenizer::new_with_emitter(html, emitter).flatten() {
            match token {
                _ if self.text.len() > LONGEST => {
                    self.text.push_str("\n\n[The rest is too long, and is left out.]");
                    break;
                }
                Token::StartTag(tag) => self.open(&String::from_utf8_lossy(&tag.name), &tag, base),
                Token::EndTag(tag) => self.close(&String::from_utf8_lossy(&tag.name)),
                Token::String(text) => self.write(&String::from_utf8_lossy(&text)),
                _ => {}
            }
        }
        self
    }

    fn open(&mut self, name: &str, tag: &StartTag<()>, base: Option<&Url>) {
        let attribute = |name: &str| tag.attributes.get(name.as_bytes()).map(|value| String::from_utf8_lossy(value));
        if let Some((skipped, depth)) = &mut self.skipping {
            *depth += u32::from(skipped == name && !tag.self_closing);
            return;
        }
        self.separate(name);
        // A page's script may show what its style hides. A mail has no script.
        let is_styled_away =
            || attribute("style").is_some_and(|style| style.replace(' ', "").to_lowercase().contains("display:none"));
        let is_hidden = ["div", "span", "section"].contains(&name)
            && (attribute("hidden").is_some() || self.is_mail && is_styled_away());
        let is_margin = !self.is_mail && MARGINS.contains(&name);
        match name {
            _ if (LEFT_OUT.contains(&name) || is_hidden || is_margin) && !tag.self_closing => {
                self.skipping = Some((name.to_owned(), 1));
            }
            "main" if self.main.is_none() => self.main = Some((self.text.len(), None)),
            "h1" | "h2" | "h3" | "h4" | "h5" | "h6" => {
                self.text.extend([&"######"[..name[1..].parse().unwrap_or(1)], " "]);
            }
            "li" => self.text.push_str("- "),
            "blockquote" if self.is_mail => self.text.push_str("> "),
            // Mail uses tables for its layout.
            "td" | "th" if self.is_mail => self.write(" "),
            "td" | "th" => self.write(" | "),
            "img" => {
                if let Some(alt) = attribute("alt").filter(|alt| !alt.trim().is_empty()) {
                    self.write(&format!(" (image: {alt}) "));
                }
            }
            "pre" => {
                self.break_lines(2);
                self.text.push_str("```\n");
                self.is_preformatted = true;
            }
            "a" if !self.is_preformatted => {
                let target =
                    attribute("href").filter(|href| !href.starts_with('#')).and_then(|href| base?.join(&href).ok());
                self.link =
                    target.filter(|url| matches!(url.scheme(), "http" | "https")).map(|url| (self.text.len(), url));
            }
            _ => {}
        }
    }

    fn close(&mut self, name: &str) {
        if let Some((skipped, depth)) = &mut self.skipping {
            *depth -= u32::from(skipped == name);
            self.skipping.take_if(|(_, depth)| *depth == 0);
            return;
        }
        match name {
            "main" => {
                if let Some((_, end)) = &mut self.main {
                    *end = Some(self.text.len());
                }
            }
            "pre" if self.is_preformatted => {
                self.is_preformatted = false;
                self.break_lines(1);
                self.text.push_str("```\n\n");
            }
            "a" => {
                let Some((start, url)) = self.link.take().filter(|(start, _)| self.text.is_char_boundary(*start))
                else {
                    return;
                };
                let inner = self.text.split_off(start);
                if !inner.trim().is_empty() {
                    let space = |is_there| if is_there { " " } else { "" };
                    self.text.extend([
                        space(inner.starts_with(' ')),
                        "[",
                        &one_line(&inner),
                        "](",
                        url.as_str(),
                        ")",
                        space(inner.ends_with(' ')),
                    ]);
                }
            }
            "br" => {}
            _ => self.separate(name),
        }
    }

    fn write(&mut self, text: &str) {
        match &self.skipping {
            Some((name, _)) if name == "title" && self.title.is_empty() => text.clone_into(&mut self.title),
            Some(_) => {}
            None if self.is_preformatted => self.text.push_str(text),
            None => {
                for character in text.chars() {
                    if !character.is_whitespace() {
                        self.text.push(character);
                    } else if !self.text.is_empty() && !self.text.ends_with([' ', '\n']) {
                        self.text.push(' ');
                    }
                }
            }
        }
    }

    fn separate(&mut self, name: &str) {
        // A list item's mark stays with its first line.
        if !self.text.ends_with("\n- ") {
            self.break_lines(if PARAGRAPHS.contains(&name) { 2 } else { LINES.contains(&name).into() });
        }
    }

    fn break_lines(&mut self, count: usize) {
        if count > 0 && !self.text.is_empty() {
            self.text.truncate(self.text.strip_suffix(' ').map_or(self.text.len(), str::len));
            let present = self.text.bytes().rev().take(count).take_while(|byte| *byte == b'\n').count();
            self.text.push_str(&"\n\n"[present..count]);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(html: &str) -> String {
        page(html, &"https://example.com/a/b".parse().unwrap())
    }

    #[test]
    fn a_text_that_is_cut_says_so() {
        let paragraph = format!("<p>{}", "a".repeat(1 << 20));
        assert!(mail(&paragraph.repeat(9)).ends_with("is left out.]"));
    }

    #[test]
    fn a_page_keeps_its_structure_and_loses_its_furniture() {
        let html = "<title> Tea &amp; more </title><script>if (a<b) '<p>'</script><nav><nav>x</nav>y</nav>
            <h2>How</h2><p>Boil   the\n<a href=../water>water</a>.<ul><li><p>One<li>Two</ul>
            <pre>a\n  b</pre><table><tr><th>Cup<td>2</table><div hidden>z</div><footer>legal</footer>";
        let text = "Title: Tea & more\n\n## How\n\nBoil the [water](https://example.com/water).\n\n- One\n- Two\n\n```\na\n  b\n```\n\n| Cup | 2";
        assert_eq!(read(html), text);
        let long = "word ".repeat(50);
        assert_eq!(read(&format!("Sign up!<main>{long}</main>Related")), long.trim());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn text_after_any_tangle_of_tags_is_still_read(pieces in prop::collection::vec(prop::sample::select(&[
            "<a href=x>", "</a>", "<main>", "</main>", "<p>", "<li>", "<pre>", "</pre>", "<td>", " ", "é", "<h1>", "</nav>",
        ][..]), 0..20)) {
            prop_assert!(read(&(pieces.concat() + "end")).ends_with("end"));
        }
    }
}
