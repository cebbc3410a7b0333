//! Reads the options of a program that may be given only some of them.
//!
//! Unlike [`Arguments`](crate::text::shell::arguments::Arguments), it fails on an option that is not listed,
//! and on any word that could turn into one when the line runs.

use super::{INPUT, may_be_option, may_multiply};
use crate::text::shell::Word;
use crate::text::shell::arguments::{among, is_option};

/// The options that a program may be given, as names separated by spaces.
#[derive(Clone, Copy)]
pub(super) struct Allowed {
    pub flags: &'static str,
    pub valued: &'static str,
}

#[derive(Default)]
pub(super) struct Options<'a> {
    /// Each name, with its value or else an empty text.
    pub given: Vec<(String, &'a str)>,
    pub operands: Vec<&'a Word>,
    /// A `--` ended the options.
    pub ended: bool,
}

impl Options<'_> {
    pub fn has(&self, names: &str) -> bool {
        self.given.iter().any(|(name, _)| among(names, name))
    }
}

impl Allowed {
    /// The options before the first operand. All that follows counts as operands, unchecked.
    pub fn leading(self, args: &[Word]) -> Result<Options<'_>, String> {
        let mut options = Options::default();
        options.operands = self.take(args, &mut options)?.iter().collect();
        Ok(options)
    }

    /// Options among the operands too.
    pub fn anywhere(self, mut args: &[Word]) -> Result<Options<'_>, String> {
        let mut options = Options::default();
        while let [operand, rest @ ..] = self.take(args, &mut options)? {
            options.operands.push(operand);
            args = rest;
        }
        Ok(options)
    }

    fn take<'a>(self, mut args: &'a [Word], options: &mut Options<'a>) -> Result<&'a [Word], String> {
        while let [word, rest @ ..] = args
            && !options.ended
        {
            let text = word.text.as_str();
            if !is_option(text) {
                return if may_be_option(word) { Err(could_be_option(word)) } else { Ok(args) };
            }
            args = rest;
            if text == "--" {
                options.ended = true;
                break;
            }
            let unknown = || format!("`{text}` is not among the options that it allows there");
            let (name, attached) = self.split(text, options).ok_or_else(unknown)?;
            // An attached value that turned out empty would make the next word the value.
            if may_multiply(word) || (word.dynamic && !(text.starts_with("--") && text.contains('='))) {
                return Err(could_be_option(word));
            }
            let value = match (attached, args) {
                (Some(value), _) => value,
                (None, [value, ..]) if among(self.valued, &name) && (value.splits || value.glob) => {
                    return Err(format!("`{}` could turn into several words (put it in quotes)", value.text));
                }
                (None, [value, rest @ ..]) if among(self.valued, &name) => {
                    args = rest;
                    &value.text
                }
                (None, _) => "",
            };
            options.given.push((name, value));
        }
        Ok(args)
    }

    /// The last option in a word, and the value attached to it. Flags clustered before it go to `options`.
    fn split<'a>(self, text: &'a str, options: &mut Options) -> Option<(String, Option<&'a str>)> {
        if among(self.flags, text) {
            return Some((text.to_owned(), None));
        }
        if text.starts_with("--") {
            let (name, value) =
                text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
            return among(self.valued, name).then(|| (name.to_owned(), value));
        }
        for (at, letter) in text.char_indices().skip(1) {
            let (name, rest) = (format!("-{letter}"), &text[at + letter.len_utf8()..]);
            if among(self.valued, &name) || (rest.is_empty() && among(self.flags, &name)) {
                return Some((name, Some(rest).filter(|rest| !rest.is_empty())));
            }
            if !among(self.flags, &name) {
                break;
            }
            options.given.push((name, ""));
        }
        None
    }
}

pub(super) fn could_be_option(word: &Word) -> String {
    if word.text.starts_with(INPUT) {
        return "the input of `xargs` could turn into an option (put `--` before it)".into();
    }
    format!("`{}` could turn into an option (spell it out, or quote it with `./` before it)", word.text)
}
