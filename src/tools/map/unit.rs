//! What one call of a map is given, and what it is asked.

use std::sync::Arc;

use crate::agents::quoted;
use crate::budget::Model;
use crate::text::schema::Schema;
use crate::text::split::Piece;

pub enum Unit {
    Piece(Piece),
    /// Answers to combine, each with its heading.
    Answers(Vec<String>),
}

impl Unit {
    /// Two smaller units, for one that overflowed the window.
    pub fn halve(&self) -> Option<[Self; 2]> {
        match self {
            Self::Piece(piece) => piece.halve().map(|(one, other)| [one, other].map(Self::Piece)),
            Self::Answers(answers) => (answers.len() > 1).then(|| {
                let (one, other) = answers.split_at(answers.len() / 2);
                [one, other].map(|half| Self::Answers(half.to_vec()))
            }),
        }
    }
}

pub struct MapTask {
    pub prompt: String,
    pub schema: Option<Arc<Schema>>,
    pub model: Model,
    /// The source's name as the caller knows it, if it is one file.
    pub label: Option<String>,
}

impl MapTask {
    pub fn source<'a>(&'a self, piece: &'a Piece) -> &'a str {
        self.label.as_deref().unwrap_or(&piece.source)
    }

    /// The whole message of a call without tools.
    pub fn message(&self, unit: &Unit) -> String {
        let mut message = match unit {
            Unit::Piece(piece) => {
                let place = format!(
                    r#" source={:?} lines="{}-{}""#,
                    self.source(piece),
                    piece.first_line,
                    piece.last_line
                );
                quoted(&piece.text(), &place)
            }
            Unit::Answers(answers) => quoted(&answers.concat(), ""),
        };
        message.push_str(&self.prompt);
        if let Some(schema) = &self.schema {
            message.push_str("\n\n");
            message.push_str(&schema.instruction());
        }
        message
    }

    /// Names an answer by all that it depends on: the piece, the prompt, the schema and the model.
    pub fn key(&self, message: &str) -> [u8; 32] {
        let model = format!("{}:{}\0", self.model.name(), self.model.thinking);
        blake3::Hasher::new().update(model.as_bytes()).update(message.as_bytes()).finalize().into()
    }
}
