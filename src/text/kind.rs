//! Tells text from what only looks like it once it is decoded, and says how to convert the rest.

/// Why a file's content is not sent to a model as text.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum NotText {
    #[error("it is a binary file")]
    Binary,
    #[error("it is a binary file, an image; ask about it with rlm_query")]
    Image { mime: &'static str },
    #[error("it is {kind}; convert it first, with `{command}`")]
    Document { kind: &'static str, command: &'static str },
    #[error(
        "it is not UTF-8; convert it first with `iconv -f ENCODING -t UTF-8 FILE`, where ENCODING is its own, such as WINDOWS-1252 or SHIFT_JIS"
    )]
    Encoding,
}

const BINARY_PROBE: usize = 8000;
/// So many bad bytes, or one in a thousand, are strays in text that is otherwise UTF-8.
const STRAY_BYTES: usize = 4;

/// Text may hold a few zero bytes or runs of them, but not among many other control characters.
pub(crate) fn is_binary(text: &str) -> bool {
    let rest = text.trim_start_matches('\0').as_bytes();
    let probe = &rest[..rest.len().min(BINARY_PROBE)];
    let is_control = |byte: &u8| matches!(byte, 0..=6 | 14..=26);
    let controls =
        probe.chunk_by(|one, next| (*one, *next) == (0, 0)).filter(|run| is_control(&run[0])).count();
    let allowed = (probe.len() / 100).max(if probe.contains(&b'\n') { STRAY_BYTES } else { 0 });
    (rest.is_empty() && !text.is_empty()) || (probe.contains(&0) && controls > allowed)
}

/// Judges a file by its start. In a table every byte is data, so there no bad byte counts as a stray unless the rest
/// shows that the table is UTF-8.
pub fn check(start: &[u8], is_table: bool) -> Result<(), NotText> {
    let text = String::from_utf8_lossy(start);
    // The start may end inside a character.
    let whole = if start.len() > BINARY_PROBE { text.trim_end_matches('\u{fffd}') } else { &text };
    let bad = if matches!(text, std::borrow::Cow::Owned(_)) { whole.matches('\u{fffd}').count() } else { 0 };
    let is_foreign = bad > 0
        && bad > whole.chars().filter(|it| !it.is_ascii()).count() - bad
        && (is_table || bad > STRAY_BYTES.max(start.len() / 1000));
    let is_binary = is_binary(&text);
    let document = |kind, command| Err(NotText::Document { kind, command });
    // Many signatures are two plain letters, so they count only in what is not text anyway.
    let found = infer::get(start).filter(|_| is_binary || is_foreign || start.starts_with(b"%PDF-"));
    match found.map(|found| (found.extension(), found.mime_type())) {
        Some(("pdf", _)) => document("a PDF", "pdftotext FILE -"),
        Some(("xlsx" | "xls" | "ods", _)) => {
            document("a spreadsheet", "soffice --headless --convert-to csv FILE")
        }
        Some(("docx" | "odt" | "epub" | "pptx", _)) => document("an office document", "pandoc -t plain FILE"),
        Some(("zip", _)) => document(
            "a ZIP archive or an office file such as XLSX",
            "unzip FILE` or `soffice --headless --convert-to csv FILE",
        ),
        Some(("png" | "jpg" | "gif" | "webp", mime)) => Err(NotText::Image { mime }),
        _ if is_binary => Err(NotText::Binary),
        _ if is_foreign => Err(NotText::Encoding),
        _ => Ok(()),
    }
}
