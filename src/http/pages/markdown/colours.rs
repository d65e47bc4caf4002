//! Colours for code: comments, strings, numbers and keywords, or the lines of a diff.
//!
//! It is one pass with no grammar. A full highlighter would add megabytes to the program, and a streamed block is coloured
//! again with each piece that comes.

use super::escaped;

#[derive(Clone, Copy)]
pub enum Syntax {
    Code(&'static Language),
    Diff,
}

pub struct Language {
    /// As they come after a code fence, with spaces between them.
    names: &'static str,
    /// How each kind of comment starts and ends.
    comments: &'static [(&'static str, &'static str)],
    /// The longer first.
    quotes: &'static [&'static str],
    keywords: &'static str,
}

const HASH: &[(&str, &str)] = &[("#", "\n")];
const SLASHES: &[(&str, &str)] = &[("//", "\n"), ("/*", "*/")];
const QUOTES: &[&str] = &["\"", "'"];

static LANGUAGES: [Language; 10] = [
    Language {
        names: "sh bash shell zsh console dockerfile makefile",
        comments: HASH,
        quotes: QUOTES,
        keywords: "if then else elif fi for while until do done case esac in function return export local set sudo cd exit \
            FROM RUN COPY CMD ENV WORKDIR",
    },
    Language {
        names: "py python python3",
        comments: HASH,
        quotes: &["\"\"\"", "'''", "\"", "'"],
        keywords: "and as assert async await break class continue def del elif else except finally for from global if import in \
            is lambda match not or pass raise return try while with yield None True False",
    },
    Language {
        names: "js javascript jsx ts typescript tsx json jsonc",
        comments: SLASHES,
        quotes: &["\"", "'", "`"],
        keywords: "as async await break case catch class const continue default else enum export extends finally for from \
            function if import in instanceof interface let new of return switch this throw try type typeof var while yield null \
            undefined true false",
    },
    Language {
        names: "rs rust",
        comments: SLASHES,
        quotes: &["\""],
        keywords: "as async await break const continue dyn else enum fn for if impl in let loop match mod move mut pub return \
            self static struct trait type unsafe use where while true false",
    },
    Language {
        names: "c cpp c++ cs csharp go golang java kotlin swift php dart",
        comments: SLASHES,
        quotes: QUOTES,
        keywords: "bool break case catch char class const continue default defer double else enum extends float for fun func \
            function go if import include int interface let long namespace new package private protected public range return \
            static struct switch this throw try type using val var void while nil null true false",
    },
    Language {
        names: "rb ruby r perl",
        comments: HASH,
        quotes: QUOTES,
        keywords: "begin class def do else elsif end for function if in module my require rescue return sub unless while nil true false",
    },
    Language {
        names: "sql sqlite postgresql",
        comments: &[("--", "\n"), ("/*", "*/")],
        quotes: QUOTES,
        keywords: "ALTER AND AS BY CREATE DELETE DESC DROP FROM GROUP HAVING IN INDEX INSERT INTO IS JOIN LEFT LIMIT NOT NULL ON \
            OR ORDER SELECT SET TABLE UPDATE VALUES WHERE WITH and as by from group join on or order select where",
    },
    Language { names: "yaml yml toml ini conf nginx", comments: HASH, quotes: QUOTES, keywords: "true false null" },
    Language { names: "css scss", comments: &[("/*", "*/")], quotes: QUOTES, keywords: "import important media" },
    Language {
        names: "html xml svg",
        comments: &[("<!--", "-->")],
        quotes: &["\""],
        keywords: "body button div form h1 h2 head html img input li link meta script span style table title ul",
    },
];

impl Syntax {
    /// From all that follows a code fence.
    pub fn named(fence: &str) -> Option<Self> {
        let name = fence.split([' ', ',']).next()?.to_lowercase();
        if name == "diff" || name == "patch" {
            return Some(Self::Diff);
        }
        LANGUAGES.iter().find(|language| language.names.split(' ').any(|known| known == name)).map(Self::Code)
    }

    pub fn html(self, mut code: &str) -> String {
        let mut html = String::new();
        let mut follows_a_space = true;
        while !code.is_empty() {
            let (length, class) = match self {
                Self::Code(language) => language.token(code, follows_a_space),
                Self::Diff => line_of_diff(code),
            };
            let (token, rest) = code.split_at(length);
            match class {
                Some(class) => html += &format!(r#"<span class="{class}">{}</span>"#, escaped(token)),
                None => html += &escaped(token),
            }
            follows_a_space = token.ends_with(char::is_whitespace);
            code = rest;
        }
        html
    }
}

impl Language {
    /// The length of the token that `code` starts with, and its class if it has a colour.
    fn token(&self, code: &str, follows_a_space: bool) -> (usize, Option<&'static str>) {
        // Otherwise `${#list}` and `https://` would start comments.
        let comment = self.comments.iter().find(|(start, _)| code.starts_with(start)).filter(|_| follows_a_space);
        if let Some((start, end)) = comment {
            let length = code[start.len()..].find(end).map(|at| start.len() + at + end.trim().len());
            return (length.unwrap_or(code.len()), Some("comment"));
        }
        if let Some(quote) = self.quotes.iter().find(|quote| code.starts_with(**quote)) {
            return (string_length(code, quote), Some("string"));
        }
        let is_a_number = code.starts_with(|c: char| c.is_ascii_digit());
        let is_in_word = |c: char| c.is_alphanumeric() || c == '_' || is_a_number && c == '.';
        match code.find(|c| !is_in_word(c)).unwrap_or(code.len()) {
            0 => (code.ceil_char_boundary(1), None),
            length if is_a_number => (length, Some("number")),
            length => (length, self.keywords.split(' ').any(|word| word == &code[..length]).then_some("keyword")),
        }
    }
}

/// A string that is not closed ends with its line, unless it is of a kind that has several.
fn string_length(code: &str, quote: &str) -> usize {
    let has_lines = quote.len() > 1 || quote == "`";
    let mut characters = code.char_indices().skip(quote.len());
    while let Some((at, character)) = characters.next() {
        match character {
            '\\' => drop(characters.next()),
            '\n' if !has_lines => return at,
            _ if code[at..].starts_with(quote) => return at + quote.len(),
            _ => {}
        }
    }
    code.len()
}

/// The length of the line that `diff` starts with, and its class if it has a colour.
fn line_of_diff(diff: &str) -> (usize, Option<&'static str>) {
    let length = diff.find('\n').map_or(diff.len(), |at| at + 1);
    let marks = [("@@", "comment"), ("+", "added"), ("-", "removed")];
    (length, marks.into_iter().find(|(mark, _)| diff.starts_with(mark)).map(|(_, class)| class))
}
