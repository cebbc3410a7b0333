//! Sorts a command's arguments into options and operands.
//!
//! [`Arguments`] follows the common conventions: options anywhere before `--`, clusters of letters,
//! and values attached or in the next word. Lists of names are strings separated by spaces.

use super::Word;

pub(super) fn among(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|entry| entry == word)
}

#[derive(Default)]
pub(super) struct Arguments<'a> {
    pub options: Vec<(String, Option<&'a str>)>,
    pub operands: Vec<&'a str>,
}

impl<'a> Arguments<'a> {
    /// `valued` lists the options that take a value.
    pub fn scan(args: &'a [Word], valued: &str) -> Self {
        let (mut all, mut rest) = Self::leading(args, valued);
        while let Some((operand, after)) = rest.split_first() {
            all.operands.push(&operand.text);
            rest = if all.has("--") { after } else { all.take_options(after, valued) };
        }
        all
    }

    /// The options before the first operand, and the words from that operand on.
    pub fn leading(args: &'a [Word], valued: &str) -> (Self, &'a [Word]) {
        let mut leading = Self::default();
        let rest = leading.take_options(args, valued);
        (leading, rest)
    }

    fn take_options(&mut self, args: &'a [Word], valued: &str) -> &'a [Word] {
        let mut words = args.iter();
        while let Some(text) =
            words.as_slice().first().map(|word| word.text.as_str()).filter(|t| is_option(t))
        {
            words.next();
            let mut value = |name: &str, attached: Option<&'a str>| {
                attached.or_else(|| among(valued, name).then(|| words.next()).flatten().map(|w| &*w.text))
            };
            if text.starts_with("--") {
                let (name, attached) = text.split_once('=').map_or((text, None), |(n, v)| (n, Some(v)));
                self.options.push((name.to_owned(), value(name, attached)));
                if text == "--" {
                    break;
                }
                continue;
            }
            for (at, letter) in text.char_indices().skip(1) {
                let name = format!("-{letter}");
                if among(valued, &name) {
                    let attached = Some(&text[at + letter.len_utf8()..]).filter(|rest| !rest.is_empty());
                    let value = value(&name, attached);
                    self.options.push((name, value));
                    break;
                }
                self.options.push((name, None));
            }
        }
        words.as_slice()
    }

    pub fn has(&self, names: &str) -> bool {
        self.options.iter().any(|(name, _)| among(names, name))
    }

    pub fn values(&self, names: &str) -> impl Iterator<Item = &'a str> {
        self.options.iter().filter(move |(name, _)| among(names, name)).filter_map(|(_, value)| *value)
    }

    /// The operand at `index`, or nothing.
    pub fn operand(&self, index: usize) -> &'a str {
        self.operands.get(index).copied().unwrap_or_default()
    }
}

pub(super) fn is_option(text: &str) -> bool {
    text.len() > 1 && text.starts_with('-')
}
