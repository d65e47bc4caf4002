//! Markdown from a model, as HTML that can do nothing.
//!
//! HTML in the source becomes text, but for `<br>`, an image becomes a link to it, and a link must be to the web, to mail, to a phone, or to a page of Ingle's. Every tag
//! in the result is then one that the renderer wrote itself, so there is nothing left to sanitise.

mod colours;
mod formulas;
mod maths;

use base::ids::Name;
use conversation::path_in_machine;
use pulldown_cmark::{CodeBlockKind, Event, LinkType, Options, Parser, Tag, TagEnd, TextMergeStream, html};

use self::colours::Syntax;
use super::{asset, words};

const OPTIONS: Options = Options::ENABLE_TABLES
    .union(Options::ENABLE_STRIKETHROUGH)
    .union(Options::ENABLE_TASKLISTS)
    .union(Options::ENABLE_FOOTNOTES)
    .union(Options::ENABLE_MATH);

const CODE_BLOCK: &str = r#"<button class="copy" type="button" aria-label="Copy"></button><pre tabindex="0"><code>"#;

/// In bytes. A page shows no more of one reply, since rendering takes many times a text's size, here and on a phone.
pub const LONGEST_SHOWN: usize = 256 << 10;

/// As much of a text as a page shows.
pub fn shown_part(text: &str) -> &str {
    &text[..text.floor_char_boundary(LONGEST_SHOWN)]
}

/// A reply, in which a link to a path leads to that file in the agent's machine.
pub fn render(source: &str, agent: &Name) -> String {
    render_with(source, OPTIONS, |link| path_in_machine(link).map(|path| words::files_url(agent, "", &path)))
}

/// With `[[wiki-links]]`. `page_of` gives the address of the note that a link names, if there is one.
pub fn render_note(source: &str, page_of: impl Fn(&str) -> Option<String>) -> String {
    render_with(source, OPTIONS | Options::ENABLE_WIKILINKS, page_of)
}

fn render_with(source: &str, options: Options, page_of: impl Fn(&str) -> Option<String>) -> String {
    // For each link or image that is open, whether it was given an `<a>`.
    let mut links: Vec<bool> = Vec::new();
    let mut is_in_code = false;
    let mut syntax: Option<Syntax> = None;
    let source = formulas::with_dollars_settled(source, options);
    // The file of an open `![[picture.png|300]]`. What follows the bar there is a size, and no name for a link.
    let mut sized_picture = None;
    let events = TextMergeStream::new(Parser::new_ext(&source, options)).map(|event| match event {
        Event::Start(Tag::Image { link_type: LinkType::WikiLink { has_pothole: true }, ref dest_url, .. }) => {
            sized_picture = Some(dest_url.clone());
            event
        }
        Event::Text(text) => {
            let is_a_size = text.chars().all(|c| c.is_ascii_digit() || c == 'x');
            Event::Text(sized_picture.take().filter(|_| is_a_size).unwrap_or(text))
        }
        other => other,
    });
    let events = events.flat_map(|event| match event {
        Event::Text(text) if !is_in_code && links.is_empty() && text.contains("://") => with_links(&text),
        Event::Text(code) if is_in_code => match syntax {
            Some(syntax) => vec![Event::Html(syntax.html(&code).into())],
            None => vec![Event::Text(code)],
        },
        Event::InlineMath(tex) => vec![maths::set(tex, false)],
        Event::DisplayMath(tex) => vec![maths::set(tex, true)],
        // With no ids, which are the page's own.
        Event::FootnoteReference(name) => vec![Event::Text(format!("[{name}]").into())],
        Event::Start(Tag::FootnoteDefinition(name)) => {
            vec![Event::Html("<div class=\"footnote\">".into()), Event::Text(format!("[{name}]").into())]
        }
        // A table's cell has no other way to break a line.
        Event::InlineHtml(tag) if matches!(tag.to_lowercase().as_str(), "<br>" | "<br/>" | "<br />") => {
            vec![Event::HardBreak]
        }
        Event::Html(text) | Event::InlineHtml(text) => vec![Event::Text(text)],
        Event::Start(Tag::HtmlBlock) => vec![Event::Html("<p class=\"literal\">".into())],
        Event::End(TagEnd::HtmlBlock) => vec![Event::End(TagEnd::Paragraph)],
        Event::SoftBreak => vec![Event::HardBreak],
        // What scrolls sideways must be within a keyboard's reach.
        Event::Start(Tag::CodeBlock(kind)) => {
            is_in_code = true;
            syntax = if let CodeBlockKind::Fenced(name) = kind { Syntax::named(&name) } else { None };
            // Only a page that has coloured code loads the colours.
            let colours = syntax.map(|_| format!(r#"<link rel="stylesheet" href="{}">"#, asset("code.css")));
            vec![Event::Html(format!(r#"<div class="code">{}{CODE_BLOCK}"#, colours.unwrap_or_default()).into())]
        }
        Event::End(TagEnd::CodeBlock) => {
            is_in_code = false;
            vec![Event::Html("</code></pre></div>\n".into())]
        }
        Event::Start(Tag::Table(_)) => vec![Event::Html("<div class=\"table\" tabindex=\"0\">".into()), event],
        Event::End(TagEnd::Table) => vec![event, Event::Html("</div>\n".into())],
        Event::TaskListMarker(is_done) => {
            vec![Event::InlineHtml(format!("<span class=\"task\">{}</span> ", if is_done { "☑" } else { "☐" }).into())]
        }
        Event::Start(Tag::Link { ref dest_url, .. } | Tag::Image { ref dest_url, .. })
            if !links.contains(&true) && page_of(dest_url).is_some() =>
        {
            links.push(true);
            let href = escaped(&page_of(dest_url).unwrap_or_default());
            let mut opening = vec![Event::InlineHtml(format!("<a href=\"{href}\">").into())];
            // A picture in a note often has no words of its own to tap on.
            if options.contains(Options::ENABLE_WIKILINKS)
                && matches!(event, Event::Start(Tag::Image { link_type: LinkType::Inline, .. }))
            {
                opening.push(Event::Text("Image: ".into()));
            }
            opening
        }
        Event::Start(Tag::Link { link_type, dest_url, .. }) => open_link(
            &if link_type == LinkType::Email { format!("mailto:{dest_url}") } else { dest_url.to_string() },
            &mut links,
        ),
        Event::Start(Tag::Image { dest_url, .. }) => {
            [open_link(&dest_url, &mut links), vec![Event::Text("Image: ".into())]].concat()
        }
        Event::End(TagEnd::Link | TagEnd::Image) => {
            links.pop().filter(|linked| *linked).map(|_| Event::End(TagEnd::Link)).into_iter().collect()
        }
        other => vec![other],
    });
    let mut output = String::with_capacity(source.len() * 3 / 2);
    html::push_html(&mut output, events);
    // The pages' policy forbids inline styles. No text has a bare `<`, so these are the renderer's own.
    output.replace("<th style=\"text-align: ", "<th class=\"").replace("<td style=\"text-align: ", "<td class=\"")
}

/// Plain text as HTML, in which each web address is a link.
pub fn linked(text: &str) -> String {
    let mut output = String::new();
    html::push_html(&mut output, with_links(text).into_iter());
    output
}

fn escaped(text: &str) -> String {
    let Ok(escaped) = askama::filters::escape(text, askama::filters::Html);
    escaped.to_string()
}

/// Text in which each web address is a link.
fn with_links(text: &str) -> Vec<Event<'static>> {
    let mut events = Vec::new();
    for span in linkify::LinkFinder::new().kinds(&[linkify::LinkKind::Url]).spans(text) {
        let opening = if span.kind().is_some() { open_link(span.as_str(), &mut Vec::new()) } else { Vec::new() };
        let closing = opening.first().map(|_| Event::End(TagEnd::Link));
        events.extend(opening.into_iter().chain([Event::Text(span.as_str().to_owned().into())]).chain(closing));
    }
    events
}

fn open_link(target: &str, links: &mut Vec<bool>) -> Vec<Event<'static>> {
    let url = url::Url::parse(target)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https" | "mailto" | "tel") && !links.contains(&true));
    links.push(url.is_some());
    let tag = |url: url::Url| {
        let href = escaped(url.as_str());
        Event::InlineHtml(format!("<a href=\"{href}\" target=\"_blank\" rel=\"noopener noreferrer\">").into())
    };
    url.map(tag).into_iter().collect()
}

/// How much of a reply that is still being written will not change its look. The last two blocks can: a paragraph may
/// yet become a heading or a table, and a lone `2` may become the next item of the list before it.
pub fn settled_length(source: &str) -> usize {
    let (mut depth, mut starts) = (0, [0, 0]);
    for (event, range) in Parser::new_ext(source, OPTIONS).into_offset_iter() {
        if depth == 0 {
            starts = [starts[1], source[..range.start].rfind('\n').map_or(0, |end| end + 1)];
        }
        match event {
            Event::Start(_) => depth += 1,
            Event::End(_) => depth -= 1,
            _ => {}
        }
    }
    starts[0]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::settled_length;

    fn render(source: &str) -> String {
        super::render(source, &"ada".parse().unwrap())
    }

    #[test]
    fn an_image_is_a_link_and_html_is_text() {
        let link = r#"<a href="https://example.org/x.png" target="_blank" rel="noopener noreferrer">Image: cat</a>"#;
        assert_eq!(render("![cat](https://example.org/x.png)"), format!("<p>{link}</p>\n"));
        assert_eq!(render("a <img src=x> b"), "<p>a &lt;img src=x&gt; b</p>\n");
        assert_eq!(render("[a](javascript:alert(1)) [b](//example.org) [c](data:text/html,x)"), "<p>a b c</p>\n");
        assert_eq!(render("[a](/sign-out)"), "<p><a href=\"/agents/ada/files?path=%2Fsign%2Dout\">a</a></p>\n");
    }

    #[test]
    fn a_bare_address_is_a_link_unless_it_is_code_and_a_table_keeps_its_alignment() {
        let link = r#"<a href="https://example.org/a_b_c" target="_blank" rel="noopener noreferrer">https://example.org/a_b_c</a>"#;
        assert_eq!(render("See https://example.org/a_b_c."), format!("<p>See {link}.</p>\n"));
        assert!(
            !render("`https://example.org` javascript://x.org\n```\nhttps://example.org\n```\nx[^1]\n\n[^1]: foot")
                .contains("<a ")
        );
        assert!(render("| a |\n|-|\n| 1<br>2<BR />3 |").contains("<td>1<br />\n2<br />\n3</td>"));
        assert!(render("| a |\n|--:|\n| 1 |").contains(r#"<td class="right">1"#));
    }

    #[test]
    fn maths_is_set_in_both_of_its_spellings_and_prices_are_left_alone() {
        let squared = "<p><math><msup><mi>x</mi><mn>2</mn></msup></math></p>\n";
        assert_eq!(render("$x^2$"), squared);
        assert_eq!(render(r"\( x^2 \)"), squared);
        assert!(render("\\[\n\\frac{a}{b}\n\\]").contains(r#"<math display="block"><mfrac>"#));
        assert!(render("$$\na\n= b\n- c\n$$").starts_with(r#"<p><math display="block">"#));
        let aligned = render(r"$$\begin{aligned} a &= b \end{aligned}$$");
        assert!(aligned.contains(r#"<mtd class="right"><mi>a</mi></mtd><mtd class="left">"#), "{aligned}");
        for plain in ["$5-$10, or $7 and $8", "$HOME/$USER", "20$, 30$ or $$"] {
            assert_eq!(render(plain), format!("<p>{plain}</p>\n"));
        }
        assert_eq!(
            render(r"**$5**/**$10** `$a$` \[1\]"),
            "<p><strong>$5</strong>/<strong>$10</strong> <code>$a$</code> [1]</p>\n"
        );
        assert_eq!(render(r"$\nonsense{<b>}$"), "<p><code>\\nonsense{&lt;b&gt;}</code></p>\n");
        assert!(!render(r"$\color{red}{x} \text{<img>}$").contains("style="));
        for opening in ["{", r"\sqrt", "x^{"] {
            assert!(render(&format!("$${}x{}$$", opening.repeat(390), "}".repeat(390))).starts_with("<p>"));
        }
    }

    #[test]
    fn dollar_signs_that_rate_or_price_things_look_as_they_do_without_maths() {
        for source in [
            "| Place | Price |\n|---|---|\n| Chico | $$ |\n| Ramiro | $$$ |\n| Zé | $$ |\n| Kiosk | $ |",
            "| A | $$ |\n|---|---|\n| 1 + 1 | $$ |",
            "- Chico ($$), fado\n- Ramiro ($$$), seafood",
            "- Chico: fish + wine $$\n- Zé: fish + wine $$",
            "$$ = cheap\n$$$ = dear",
            "Chico is $$ and Zé is $$.",
            "From $-$$, or $$-$$$",
            "It costs $5 (about 7 CA$).",
            "US$20 and 30$, or US$20-30$",
            "| A | B |\n|---|---|\n| $$ | $$ |\n| $5 | 7$ |",
            "80$-120$ pro Nacht, or 20$+5$=25$",
            "$20 (≈R$ 100)",
            "cd $HOME/$(whoami)",
            "cp \"$DIR/$@\" $(pwd)/$(date)",
            "$?/$! and $@:$<",
            "$$ is the PID, while PID=$$ too",
        ] {
            assert_eq!(render(source), render(&source.replace('$', "¤")).replace('¤', "$"), "{source}");
        }
    }

    #[test]
    fn usual_formulas_are_set_to_their_ends() {
        for (source, end) in [
            (r"$$\text{Tip} = 20% \times 50 = 10$$", "<mn>10</mn></math>"),
            (r"\(200 \times 5\% = 10\)", "<mn>10</mn></math>"),
            (r"$\$5 + \$3 = \$8$", "<mn>8</mn></math>"),
            (r"\[ \text{Total} = $50 + $20 = $70 \]", "<mn>70</mn></math>"),
            (r"\[ 2x - 3 \]", "<mn>3</mn></math>"),
            ("$b - 4ac$", "<mi>c</mi></math>"),
            ("$dy / dx$", "<mi>x</mi></math>"),
            ("$O(n log n)$", ")</mo></math>"),
            ("$[0, 1)$", ")</mo></math>"),
            ("当$2x=6$时", "<mn>6</mn></math>时"),
            ("So: $$\\begin{aligned}\na &= b \\\\\nc &= d\n\\end{aligned}$$", "</mtable></math>"),
            ("| A | B |\n|-|-|\n| $|x|$ | kept |", "</math></td><td>kept</td>"),
            ("| A | B |\n|-|-|\n| $P(A | B)$ | kept |", "</math></td><td>kept</td>"),
        ] {
            assert!(render(source).contains(end), "{source}: {}", render(source));
        }
    }

    #[test]
    fn a_formula_of_several_lines_is_the_same_in_a_quote_or_a_list() {
        let formula = render("$$x = a + b$$");
        let formula = formula.trim().trim_start_matches("<p>").trim_end_matches("</p>");
        assert!(formula.starts_with("<math"));
        for source in [
            "> $$\n> x = a\n> + b\n> $$",
            "> > \\[\n> > x = a\n> > + b\n> > \\]",
            "1. So: $$\n   x = a\n   + b\n   $$ and more",
            "$$x = a\r\n+ b$$.\r\n",
        ] {
            assert!(render(source).contains(formula), "{source}");
        }
    }

    #[test]
    fn only_code_in_a_known_language_has_colours_and_loads_them() {
        let coloured = render("```python\nif a < 10: print(\"if # no\")  # why\n```");
        let spans = r#"<span class="keyword">if</span> a &#60; <span class="number">10</span>: print(<span class="string">&#34;if # no&#34;</span>)  <span class="comment"># why</span>"#;
        assert!(coloured.contains(spans) && coloured.contains("code.css"), "{coloured}");
        assert!(!render("```\nif a\n```").contains("code.css"));
    }

    #[test]
    fn a_diff_is_coloured_by_its_lines() {
        let coloured = render("```diff\n@@ -1 +1 @@\n a - b\n-<old>\n+new\n```");
        let lines = [
            "<span class=\"comment\">@@ -1 +1 @@\n</span>",
            " a - b\n",
            "<span class=\"removed\">-&#60;old&#62;\n</span>",
            "<span class=\"added\">+new\n</span>",
        ];
        assert!(coloured.contains(&lines.concat()), "{coloured}");
    }

    #[test]
    fn a_reply_streamed_in_pieces_looks_as_it_does_whole() {
        let source =
            "# Title\n\nOne\ntwo\n\n1. a\n\n2. b\n\n```sh\nls\n\ncd\n```\n\n| a |\n|---|\n| 1 |\n\n    code\n\nEnd\n";
        let (mut settled, mut shown) = (0, String::new());
        for end in 0..=source.len() {
            let more = settled_length(&source[settled..end]);
            shown += &render(&source[settled..settled + more]);
            settled += more;
        }
        assert!(settled > source.len() / 2);
        assert_eq!(shown + &render(&source[settled..]), render(source));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn nothing_makes_a_tag_that_loads_or_runs(pieces in prop::collection::vec(prop::sample::select(&[
            "<", ">", "<img src=x>", "<script>", "![", "[", "](", ")", "https://a.example/\"><img", "javascript:", "`", "```", "\n", "\n\n", "|", "-", "<!--",
            "$", "$$", "\\text{", "\\operatorname{", "}", "```html\n",
        ][..]), 0..24)) {
            let html = render(&pieces.concat());
            prop_assert!(!["<img", "<script", "<!--", "href=\"j"].iter().any(|danger| html.contains(danger)), "{html}");
        }
    }
}
