//! What each grammar calls its definitions.
//!
//! A [`Language`] gives a [`Role`] to some kinds of node. The walk in `code` knows only roles, so a
//! new language is one more table here.

use std::path::Path;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Other,
    /// Listed without what is inside.
    Leaf,
    /// Listed with the functions and types inside, but not the variables.
    Function,
    /// Listed with its members.
    Type,
    Namespace,
    /// A constant, variable or field; listed outside functions, and wherever it holds a function.
    Value,
    /// Listed only if it holds a function.
    Member,
    /// Has no name, but the variables inside are local.
    Closure,
    /// Belongs to the definition inside it, like `export`.
    Wrapper,
    /// Belongs to the definition after it, and is no part of a signature.
    Lead,
    /// May be a test or a suite.
    Call,
    /// May hold definitions that the grammar leaves as tokens.
    Macro,
}

use Role::{Call, Closure, Function, Lead, Leaf, Macro, Member, Namespace, Type, Value, Wrapper};

pub(super) struct Language {
    pub grammar: fn() -> tree_sitter::Language,
    roles: &'static [(Role, &'static str)],
    pub has_preprocessor: bool,
}

impl Language {
    /// Indexed by the grammar's number for each kind of node.
    pub fn roles(&self, grammar: &tree_sitter::Language) -> Vec<Role> {
        let mut roles = vec![Role::Other; grammar.node_kind_count()];
        for &(role, kinds) in self.roles {
            let ids = kinds.split_whitespace().map(|kind| grammar.id_for_node_kind(kind, true));
            ids.filter(|&id| id != 0).for_each(|id| roles[usize::from(id)] = role);
        }
        roles
    }
}

pub(super) enum Format {
    Code(Language),
    Markdown,
}

impl Format {
    /// `text` tells a script without an extension, and a C++ header from a C header.
    pub fn of(path: &Path, text: &str) -> Option<Self> {
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let first_line = text.lines().next().unwrap_or_default();
        let is_cpp = || {
            ["\nclass ", "\nnamespace ", "template <", "template<", "public:", "std::"]
                .iter()
                .any(|it| text.contains(it))
        };
        let extension = match extension.as_str() {
            "" if first_line.starts_with("#!") && first_line.contains("python") => "py",
            "" if first_line.starts_with("#!") && first_line.contains("node") => "js",
            "" if first_line.contains("-*- C++ -*-") => "cpp",
            "h" if is_cpp() => "cpp",
            other => other,
        };
        let (grammar, roles): (fn() -> tree_sitter::Language, _) = match extension {
            "md" | "markdown" | "mdx" => return Some(Self::Markdown),
            "rs" => (|| tree_sitter_rust::LANGUAGE.into(), RUST),
            "ts" | "mts" | "cts" => (|| tree_sitter_typescript::LANGUAGE_TYPESCRIPT.into(), SCRIPT),
            "tsx" => (|| tree_sitter_typescript::LANGUAGE_TSX.into(), SCRIPT),
            "js" | "mjs" | "cjs" | "jsx" => (|| tree_sitter_javascript::LANGUAGE.into(), SCRIPT),
            "py" | "pyi" | "pyw" => (|| tree_sitter_python::LANGUAGE.into(), PYTHON),
            "go" => (|| tree_sitter_go::LANGUAGE.into(), GO),
            "java" => (|| tree_sitter_java::LANGUAGE.into(), JAVA),
            "cs" => (|| tree_sitter_c_sharp::LANGUAGE.into(), C_SHARP),
            "c" | "h" => (|| tree_sitter_c::LANGUAGE.into(), C),
            "cpp" | "cc" | "cxx" | "c++" | "hpp" | "hh" | "hxx" | "h++" | "ipp" | "tcc" | "inl" => {
                (|| tree_sitter_cpp::LANGUAGE.into(), C)
            }
            _ => return None,
        };
        Some(Self::Code(Language { grammar, roles, has_preprocessor: roles == C }))
    }
}

const RUST: &[(Role, &str)] = &[
    (Function, "function_item"),
    (Leaf, "function_signature_item macro_definition struct_item enum_item union_item"),
    (Type, "trait_item impl_item mod_item"),
    (Value, "const_item static_item type_item associated_type"),
    (Lead, "line_comment block_comment attribute_item"),
    (Closure, "block"),
    (Macro, "macro_invocation"),
];

const SCRIPT: &[(Role, &str)] = &[
    (Leaf, "function_signature method_signature abstract_method_signature enum_declaration"),
    (Function, "function_declaration generator_function_declaration method_definition"),
    (Type, "class_declaration abstract_class_declaration interface_declaration"),
    (Namespace, "internal_module module"),
    (Value, "variable_declarator type_alias_declaration"),
    (Member, "public_field_definition field_definition pair assignment_expression property_signature"),
    (Closure, "arrow_function function_expression generator_function class for_statement"),
    (
        Wrapper,
        "export_statement ambient_declaration lexical_declaration variable_declaration expression_statement",
    ),
    (Lead, "comment decorator"),
    (Call, "call_expression"),
];

const PYTHON: &[(Role, &str)] = &[
    (Function, "function_definition"),
    (Type, "class_definition"),
    (Value, "assignment type_alias_statement"),
    (Closure, "for_statement while_statement with_statement"),
    (Wrapper, "decorated_definition expression_statement"),
    (Lead, "comment decorator"),
];

const GO: &[(Role, &str)] = &[
    (Leaf, "function_declaration method_declaration method_elem"),
    (Type, "type_spec"),
    (Value, "const_spec var_spec type_alias"),
    (Closure, "func_literal"),
    (Wrapper, "type_declaration const_declaration var_declaration"),
    (Lead, "comment"),
];

const JAVA: &[(Role, &str)] = &[
    (Leaf, "method_declaration constructor_declaration compact_constructor_declaration"),
    (Leaf, "annotation_type_element_declaration"),
    (Type, "class_declaration interface_declaration enum_declaration record_declaration"),
    (Type, "annotation_type_declaration"),
    (Value, "field_declaration constant_declaration"),
    (Lead, "line_comment block_comment annotation marker_annotation"),
];

const C_SHARP: &[(Role, &str)] = &[
    (Leaf, "method_declaration constructor_declaration destructor_declaration operator_declaration"),
    (Leaf, "conversion_operator_declaration indexer_declaration property_declaration event_declaration"),
    (
        Leaf,
        "delegate_declaration enum_declaration local_function_statement file_scoped_namespace_declaration",
    ),
    (Type, "class_declaration struct_declaration interface_declaration record_declaration"),
    (Namespace, "namespace_declaration"),
    (Value, "field_declaration event_field_declaration"),
    (Wrapper, "global_statement"),
    (Lead, "comment documentation_comment attribute_list"),
];

const C: &[(Role, &str)] = &[
    (Leaf, "function_definition type_definition"),
    (Type, "struct_specifier class_specifier union_specifier enum_specifier"),
    (Namespace, "namespace_definition"),
    (Value, "declaration alias_declaration concept_definition preproc_def preproc_function_def"),
    (Member, "field_declaration"),
    (Closure, "compound_statement"),
    (Wrapper, "template_declaration friend_declaration"),
    (Lead, "comment"),
];
