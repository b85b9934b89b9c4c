//! Undoes what terminals, loggers and issue trackers do to an error on its way to us.

use std::sync::LazyLock;

use regex::{Captures, Regex};

pub(super) fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("patterns are constant, and tested")
}

/// A space in `source` stands for any spaces, line breaks and quotes.
pub(super) fn worded(source: &str) -> Regex {
    pattern(&source.replace(' ', r#"[\s\\"'`“”]+"#))
}

/// Removes escapes, colours, links and the prefixes of lines.
pub(super) fn clean(text: &str) -> String {
    static ESCAPE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"\\+(?:[nrt]|u[0-9a-fA-F]{4}|x1[bB]|033)"));
    static COLOUR: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?:\x1b|\^\[|␛|\x{fffd})\[[0-9;?]*[A-Za-z]|\[[0-9;]{1,12}m"));
    static LINK: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"\[([^\[\]\n]*)\]\(https?://[^)\s]*\)|<https?://[^|>\s]*\|([^>\s]*)>")
    });
    // A CI system's timestamp, then the bars and marks of Terraform, quotes and comments.
    static PREFIX: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(?m)^(?:\[?[0-9]{4}-[0-9-]{5}[T ][0-9:.]+Z?\]?)?(?:[ \t]*(?:[│┃|#>]|â”‚))*")
    });
    let text = text.replace('\0', "");
    let text = ESCAPE.replace_all(&text, |found: &Captures| unescape(&found[0]));
    let text = html_escape::decode_html_entities(&text).replace('\u{a0}', " ");
    let text = COLOUR.replace_all(&text, "");
    let text = LINK
        .replace_all(&text, "$1$2")
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    PREFIX
        .replace_all(&without_log_prefixes(&text), "")
        .into_owned()
}

/// Takes from each line what a logger also put before the line above, such as a time and a name.
fn without_log_prefixes(text: &str) -> String {
    const LONGEST: usize = 160;
    static MESSAGE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"[Ff]ail|conversion|admission|couldn|unable|endpoint|service/|the server|http|tls:|x509|dial ",
        )
    });
    static MARK: LazyLock<Regex> = LazyLock::new(|| pattern(r"[0-9]:[0-9]{2}|[\]│┃|>]"));
    let (mut bare, mut above) = (String::with_capacity(text.len()), "");
    for line in text.split_inclusive('\n') {
        let is_alike = |(a, b): &(u8, u8)| a == b || (a.is_ascii_digit() && b.is_ascii_digit());
        let shared = line
            .bytes()
            .zip(above.bytes())
            .take(LONGEST)
            .take_while(is_alike);
        let shared = &line[..line.floor_char_boundary(shared.count())];
        let shared = &shared[..MESSAGE.find(shared).map_or(shared.len(), |it| it.start())];
        let prefix = shared
            .rfind(' ')
            .filter(|&end| MARK.is_match(&shared[..end]));
        bare.push_str(&line[prefix.unwrap_or(0)..]);
        above = line;
    }
    bare
}

fn unescape(escape: &str) -> String {
    let character = match escape.trim_start_matches('\\') {
        "n" | "r" => '\n',
        "x1b" | "x1B" | "033" => '\x1b',
        other => {
            let code = other
                .strip_prefix('u')
                .and_then(|hex| u32::from_str_radix(hex, 16).ok());
            code.and_then(char::from_u32).unwrap_or(' ')
        }
    };
    character.into()
}

/// Text without its spaces and quotes. A line may have been wrapped anywhere, also inside a word,
/// and a quote may be curly or escaped any number of times, so patterns are matched against this.
pub(super) struct Squeezed<'a> {
    pub text: String,
    original: &'a str,
}

impl<'a> Squeezed<'a> {
    pub fn new(original: &'a str) -> Self {
        let text = original
            .chars()
            .filter(|&character| is_kept(character))
            .collect();
        Self { text, original }
    }

    /// The original of the first `length` squeezed bytes, on one line.
    pub fn quote(&self, length: usize) -> String {
        let span = &self.original[..self.original.len() - skip(self.original, length).len()];
        let span = span.trim_end_matches(|character| !is_kept(character));
        let words: Vec<_> = span.split_whitespace().collect();
        let mut quote = words.join(" ").replace('\\', "");
        if quote.matches('"').count() % 2 == 1 {
            quote.push('"');
        }
        quote
    }
}

/// What is left of `text` after `length` squeezed bytes.
pub(super) fn skip(text: &str, length: usize) -> &str {
    let mut kept = 0;
    let mut characters = text
        .char_indices()
        .filter(|&(_, character)| is_kept(character));
    let first = characters.find(|(_, character)| {
        kept += character.len_utf8();
        kept > length
    });
    first.map_or("", |(at, _)| &text[at..])
}

fn is_kept(character: char) -> bool {
    if character.is_ascii() {
        character.is_ascii_graphic() && !matches!(character, '"' | '\'' | '`' | '\\')
    } else {
        character.is_alphanumeric()
    }
}
