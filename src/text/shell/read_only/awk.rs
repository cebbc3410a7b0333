//! Tells whether a call of `awk` only prints.
//!
//! A program writes with `>` in a `print` statement, and runs others with `|`, `system` and gawk's `@`.
//! The same characters compare, or stand in strings and patterns, so the program is read token by
//! token. Where the awks disagree on what a token is, the program is refused.

use std::sync::LazyLock;

use regex::Regex;

use super::may_be_option;
use super::options::{Allowed, could_be_option};
use crate::text::regex;
use crate::text::shell::Word;
use crate::text::shell::arguments::{among, is_option};

/// Anything but a pattern, which only the token before it tells from a division.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let string = r#""(?:\\.|[^"\\\n])*""#;
    let (blank, comment) = (r"[ \t]+(?:\\\n)?", r"#[^\n]*");
    let signs = r"\|\||\+\+|--|[-+*/%^!<>=&|?:~$,;(){}\[\]\n]";
    regex(&format!("^(?:{blank}|{comment}|{string}|[A-Za-z0-9_.]+|{signs})"))
});

/// A pattern that ends at the same slash for every awk: its brackets hold no bare `/`, `[` or `]`.
static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
    let bracket = r"\[\^?(?:\[:[a-z]+:\]|\\.|[^\]\[/\\\n^])(?:\[:[a-z]+:\]|\\.|[^\]\[/\\\n])*\]";
    regex(&format!(r"^/(?:\\.|{bracket}|[^/\\\[\n])*/"))
});

/// What a `/` after a token would be.
#[derive(Clone, Copy, PartialEq)]
enum Slash {
    Pattern,
    Division,
    /// A division, or with `=` an assignment.
    Assignment,
    Unclear,
}

pub(super) fn check(args: &[Word]) -> Result<(), String> {
    let options = Allowed { flags: "", valued: "-F -v" }.leading(args)?;
    let [program, files @ ..] = &options.operands[..] else { return Ok(()) };
    if program.dynamic || program.glob {
        return Err(
            "an `awk` program must be spelled out (put it in single quotes, and pass values with `-v`)"
                .into(),
        );
    }
    if let Some(word) =
        files.iter().find(|word| !options.ended && (is_option(&word.text) || may_be_option(word)))
    {
        return Err(could_be_option(word));
    }
    if args.iter().any(|word| word.text.contains("/inet")) {
        return Err("`/inet` opens a connection in `awk`".into());
    }
    only_prints(&program.text).map_err(|reason| format!("the `awk` program {reason}"))
}

fn only_prints(mut rest: &str) -> Result<(), &'static str> {
    const UNCLEAR_SLASH: &str =
        "has a `/` that awks read differently (add parentheses or braces; in `[…]` write `\\/`)";
    let (mut slash, mut last) = (Slash::Pattern, "");
    // For each open parenthesis, whether it holds the condition of a statement.
    let mut conditions = Vec::new();
    // How many parentheses were open at the start of the `print` statement that is being read.
    let mut printing = None;
    while !rest.is_empty() {
        let is_pattern = rest.starts_with('/') && slash == Slash::Pattern;
        let token = if is_pattern {
            PATTERN.find(rest).ok_or(UNCLEAR_SLASH)?.as_str()
        } else {
            TOKEN.find(rest).ok_or("has an `@`, an open string or a stray character")?.as_str()
        };
        rest = &rest[token.len()..];
        if token.starts_with([' ', '\t', '#']) {
            continue;
        }
        match token {
            "system" | "extension" | "|" => return Err("can run another program"),
            ">" if printing.is_some_and(|open| conditions.len() <= open) => {
                return Err("can write a file (put a comparison after `print` in parentheses)");
            }
            "/" if slash == Slash::Unclear || (slash == Slash::Division && rest.starts_with('=')) => {
                return Err(UNCLEAR_SLASH);
            }
            "print" | "printf" => printing = Some(conditions.len()),
            // A statement goes on in the next line after an operator or a comma.
            "\n" if slash == Slash::Pattern && !among("print printf", last) => continue,
            ";" | "}" | "\n" => printing = None,
            "(" => conditions.push(among("if while for switch", last)),
            _ => {}
        }
        slash = match token {
            _ if is_pattern => Slash::Unclear,
            ")" if conditions.pop().ok_or("closes a parenthesis that is not open")? => Slash::Unclear,
            ")" => Slash::Division,
            "]" => Slash::Assignment,
            "++" | "--" | "$" => Slash::Unclear,
            _ if token.starts_with('"') => Slash::Division,
            _ if token.starts_with(|first: char| first.is_ascii_digit() || first == '.') => {
                // In `1system`, awk reads a number and then a name.
                if token.trim_end_matches(['e', 'E']).parse::<f64>().is_err() {
                    return Err("has a number that runs into a name");
                }
                Slash::Division
            }
            _ if token.contains('.') => return Err("has a name that runs into a number"),
            _ if among("print printf return else do exit", token) => Slash::Pattern,
            _ if among(KEYWORDS, token) => Slash::Unclear,
            _ if token.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_') => {
                Slash::Assignment
            }
            _ => Slash::Pattern,
        };
        last = token;
    }
    Ok(())
}

/// Words after which some awk takes a `/` for the start of a pattern, and another for a division.
const KEYWORDS: &str = "BEGIN BEGINFILE END ENDFILE break case continue default delete for func function getline \
    if in length next nextfile switch while";
