//! Tells from a node what it defines.
//!
//! A [`Definition`] is the part of a symbol that differs between grammars: the name, the body, and
//! whether the node defines anything at all.

use tree_sitter::Node;

use super::language::Role;

pub(super) struct Definition<'tree> {
    pub role: Role,
    /// With any qualifiers: `Type::method`, or a Go method's receiver.
    pub path: Vec<String>,
    /// Where the signature ends.
    pub body: Option<Node<'tree>>,
}

pub(super) fn definition<'tree>(
    node: Node<'tree>,
    role: Role,
    parent: Option<Node>,
    text: &str,
) -> Option<Definition<'tree>> {
    let field = |name| node.child_by_field_name(name);
    let source = |node: Node| text.get(node.byte_range()).unwrap_or_default();
    match role {
        Role::Call => return test(node, text),
        Role::Closure => {
            let body = field("body").filter(|_| parent.is_some_and(|it| it.kind() == "export_statement"))?;
            return Some(Definition {
                role: Role::Function,
                path: vec!["default".to_owned()],
                body: Some(body),
            });
        }
        Role::Other | Role::Wrapper | Role::Lead | Role::Macro => return None,
        _ => {}
    }
    let (declared, is_function) = declarator(node);
    let (mut role, mut body) = (role, field("body"));
    let mut name = ["name", "property", "key", "left"].into_iter().find_map(field).or(declared);
    let value = field("value").or_else(|| field("right"));
    match node.kind() {
        "impl_item" => name = field("type"),
        "macro_definition" => body = name.and_then(|name| name.next_sibling()),
        "type_spec" => {
            body = field("type")
                .filter(|it| it.kind().ends_with("face_type") || it.kind() == "struct_type")
                .and_then(|it| it.child(1))
        }
        "property_declaration" | "indexer_declaration" | "event_declaration" => {
            body = field("accessors").filter(|it| it.byte_range().len() > 30).or(value)
        }
        "property_signature" if field("type")?.named_child(0)?.kind() == "function_type" => role = Role::Leaf,
        "preproc_def" if value.is_none() => return None,
        "variable_declarator" if source(value.unwrap_or(node)).starts_with("require(") => return None,
        "variable_declarator" | "assignment" if name?.kind() != "identifier" => return None,
        kind if kind.ends_with("_specifier")
            && (body.is_none() || (name.is_none() && kind != "enum_specifier")) =>
        {
            return None;
        }
        _ => {}
    }
    if matches!(role, Role::Value | Role::Member) {
        let holds = |kinds: &[&str]| value.filter(|it| kinds.contains(&it.kind()));
        if let Some(function) =
            holds(&["arrow_function", "function_expression", "generator_function", "class"])
        {
            (role, body) = (Role::Function, function.child_by_field_name("body"));
        } else if is_function {
            role = Role::Leaf;
        } else if role == Role::Member {
            return None;
        }
    }
    let mut path = match name.map(source) {
        Some(name) => segments(name),
        None => vec![unnamed(node, text)],
    };
    if let Some(receiver) = field("receiver").and_then(|it| it.named_child(0)?.child_by_field_name("type")) {
        path.splice(..0, segments(source(receiver)));
    }
    Some(Definition { role, path, body })
}

/// `test("name", () => {…})` and its kin.
fn test<'tree>(call: Node<'tree>, text: &str) -> Option<Definition<'tree>> {
    let callee = text.get(call.child(0)?.byte_range())?;
    let is_test =
        |name| callee.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
    let arguments = ["test", "it", "describe", "suite"]
        .into_iter()
        .any(is_test)
        .then(|| call.child_by_field_name("arguments"))??;
    let title = arguments.named_child(0).filter(|it| it.kind().ends_with("string"))?;
    let body =
        arguments.named_children(&mut arguments.walk()).find_map(|it| it.child_by_field_name("body"))?;
    let title = text.get(title.start_byte() + 1..title.end_byte() - 1)?;
    Some(Definition { role: Role::Function, path: vec![title.to_owned()], body: Some(body) })
}

/// The name at the core of a declarator such as `*(*name)[3]`, and whether it declares a function.
fn declarator(node: Node) -> (Option<Node>, bool) {
    let variables = node.named_children(&mut node.walk()).find(|it| it.kind() == "variable_declaration");
    let mut next = node.child_by_field_name("declarator").or_else(|| variables?.named_child(1));
    let (mut name, mut is_function) = (None, false);
    while let Some(node) = next {
        is_function |= matches!(node.kind(), "function_declarator" | "operator_cast");
        name = Some(node);
        next = node
            .kind()
            .ends_with("declarator")
            .then(|| {
                let named =
                    ["declarator", "name"].into_iter().find_map(|field| node.child_by_field_name(field));
                named.or_else(|| node.named_children(&mut node.walk()).last())
            })
            .flatten();
    }
    (name, is_function)
}

fn unnamed(node: Node, text: &str) -> String {
    match (node.kind(), node.child_by_field_name("operator").or_else(|| node.child_by_field_name("type"))) {
        ("indexer_declaration", _) => "this".to_owned(),
        (kind, Some(which)) if kind.contains("operator") => {
            format!("operator{}", text.get(which.byte_range()).unwrap_or_default())
        }
        _ => String::new(),
    }
}

/// The parts of a qualified name, without generics, parameters, pointers and quotes.
pub(super) fn segments(name: &str) -> Vec<String> {
    let operator = name.find("operator").filter(|&at| {
        let is_word = |char: char| char.is_alphanumeric() || char == '_';
        !name[..at].ends_with(is_word)
            && name[at + 8..].starts_with(|char| !is_word(char) && !".:".contains(char))
    });
    let (qualified, operator) = name.split_at(operator.unwrap_or(name.len()));
    let mut depth = 0usize;
    let outside = |char: &char| {
        depth += usize::from("<[(".contains(*char));
        let was_outside = depth == 0;
        depth = depth.saturating_sub(usize::from(">])".contains(*char)));
        was_outside
    };
    let plain: String = qualified.chars().filter(outside).collect();
    let parts = plain.split(['.', ':']).filter_map(|part| part.split_whitespace().next_back());
    let parts = parts
        .map(|part| part.trim_matches(['&', '*', '"', '\'', '#', '!']))
        .filter(|it| !it.is_empty() && *it != "prototype");
    let mut segments: Vec<_> = parts.map(str::to_owned).collect();
    segments.extend((!operator.is_empty()).then(|| operator.replace(' ', "")));
    if segments.is_empty() {
        segments.push(name.to_owned());
    }
    segments
}
