//! Finds the files of a glob.
//!
//! The pattern means what it means in a shell, less what ignore rules exclude. Its leading
//! components that exist as written are the directory to walk, so nothing else is visited.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

use globset::{Glob, GlobBuilder, GlobSet};
use ignore::WalkBuilder;

use super::omissions::{is_key_file, unvisited};
use super::{Content, Error, Input};
use crate::base::home::expand_path;

/// A sorted walk that obeys ignore rules, also outside a repository.
pub(crate) fn walk(directory: &Path) -> WalkBuilder {
    // Inside a repository, `.gitignore` files above its root must not count.
    let real = dunce::canonicalize(directory).unwrap_or_default();
    let in_repository = real.ancestors().any(|it| it.join(".git").exists() || it.join(".jj").exists());
    let mut walk = WalkBuilder::new(directory);
    walk.require_git(in_repository).sort_by_file_name(Ord::cmp);
    walk
}

/// The files, and the ignored directories in which more might match.
pub(super) fn files(root: &Path, pattern: &str) -> Result<(Vec<Input>, Vec<String>), Error> {
    let expanded = expand_path(pattern);
    let mut components = expanded.components().filter(|&it| it != Component::CurDir).peekable();
    let mut prefix = PathBuf::new();
    while let Some(component) = components.next_if(|it| root.join(&prefix).join(it).exists()) {
        prefix.push(component);
    }
    let rest = components.map(|it| it.as_os_str().to_string_lossy()).collect::<Vec<_>>().join("/");
    let matcher =
        GlobBuilder::new(&rest).literal_separator(true).empty_alternates(true).build()?.compile_matcher();
    let dotted = rest.split(['/', '{', ',', '}']).filter(|part| part.starts_with('.'));
    let hidden =
        GlobSet::new(dotted.filter_map(|part| Glob::new(&format!("{}*", part.trim_end_matches('*'))).ok()))?;

    let base = root.join(&prefix);
    let depth = (!rest.is_empty() && !rest.contains("**")).then(|| rest.split('/').count());
    let mut walk = walk(&base);
    let is_visible = move |path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        !name.starts_with('.') || (hidden.is_match(&*name) && name != ".git" && name != ".jj")
    };
    let filter = is_visible.clone();
    walk.hidden(false).max_depth(depth).filter_entry(move |entry| filter(entry.path()));
    let matches = |path: &Path| rest.is_empty() || matcher.is_match(path.strip_prefix(&base).unwrap_or(path));
    let asks_for_keys = is_key_file(&pattern.rsplit('/').next().unwrap_or_default().replace('*', ""));
    let (mut searched, mut visited) = (Vec::new(), HashSet::new());
    let name = |path: &Path| {
        path.strip_prefix(root).unwrap_or(path).to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
    };
    let mut files = Vec::new();
    for entry in walk.build() {
        let (name, size, content) = match entry {
            Ok(entry) => {
                let path = entry.path();
                visited.insert(path.to_owned());
                if entry.file_type().is_some_and(|it| it.is_dir())
                    && depth.is_none_or(|depth| entry.depth() < depth)
                {
                    searched.push(path.to_owned());
                }
                if !matches(path) {
                    continue;
                }
                match path.metadata() {
                    Ok(metadata) if !metadata.is_file() => continue,
                    Ok(_)
                        if entry.depth() > 0
                            && entry.path_is_symlink()
                            && !leads_into(path, &[root, &base]) =>
                    {
                        (name(path), 0, Content::Unusable("it links to a file elsewhere".to_owned()))
                    }
                    Ok(_) if !asks_for_keys && is_key_file(&entry.file_name().to_string_lossy()) => (
                        name(path),
                        0,
                        Content::Unusable("it may hold a key; name it to have it sent".to_owned()),
                    ),
                    Ok(metadata) => (name(path), metadata.len(), Content::File(path.to_owned())),
                    Err(error) => (name(path), 0, Content::Unusable(error.to_string())),
                }
            }
            Err(ignore::Error::WithPath { path, err }) if err.is_io() => {
                (name(&path), 0, Content::Unusable(err.to_string()))
            }
            Err(error) if error.is_io() => (name(&base), 0, Content::Unusable(error.to_string())),
            // A bad line in an ignore file is passed over, as git does.
            Err(_) => continue,
        };
        files.push(Input { name, size, content });
    }
    let mut directories = Vec::new();
    for path in unvisited(&searched, &visited).into_iter().filter(|path| is_visible(path)) {
        if !path.is_dir() && matches(&path) {
            let content = Content::Unusable("an ignore rule excludes it; name it to have it sent".to_owned());
            files.push(Input { name: name(&path), size: 0, content });
        } else if path.is_dir()
            && depth.is_none_or(|depth| path.components().count() < base.components().count() + depth)
        {
            directories.push(name(&path));
        }
    }
    if files.is_empty() {
        return Err(Error::NoFiles { pattern: pattern.to_owned(), root: root.display().to_string() });
    }
    Ok((files, directories))
}

fn leads_into(link: &Path, directories: &[&Path]) -> bool {
    let mut directories = directories.iter().filter_map(|directory| dunce::canonicalize(directory).ok());
    dunce::canonicalize(link).is_ok_and(|target| directories.any(|directory| target.starts_with(directory)))
}
