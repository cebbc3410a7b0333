//! What one child did in a workspace stays out of the next child's change.

use std::fs;

use pi_recursive::workspace::Change;

use crate::project::{Flavor, Project};

everywhere!(a_forced_file_is_ignored_again, included_files_are_not_inherited);

fn assert_holds(project: &Project, change: &Change, files: &[&str]) {
    assert_eq!(change.files, files);
    if !project.is_git() {
        assert_eq!(project.sh(&format!("jj diff --name-only -r {}", change.id)), files.join("\n"));
    }
}

fn a_forced_file_is_ignored_again(project: Project) {
    let track = project.either("git add -f", "jj file track --include-ignored");
    let write = "mkdir -p build; echo x > build/out; echo 1 > one";
    for run in [Project::sh_in, Project::write_in] {
        assert_holds(
            &project,
            &project.change(&format!("{write}; {track} build/out")),
            &["build/out", "one"],
        );
        let next = project.child();
        run(&project, &next, write);
        assert_holds(&project, &next.finish().unwrap().unwrap(), &["one"]);
    }
}

fn included_files_are_not_inherited(project: Project) {
    project.sh("echo secret > .env; echo .env > .worktreeinclude");
    let look = project.either("git status", "jj status");
    assert_holds(&project, &project.change(&format!(": > .gitignore; {look}")), &[".gitignore"]);
    assert_holds(&project, &project.change("cp .env one"), &["one"]);
    let next = project.child();
    fs::write(next.map_for_write(&project.root.join(".gitignore")).unwrap(), "").unwrap();
    assert_holds(&project, &next.finish().unwrap().unwrap(), &[".gitignore"]);
}

#[test]
fn a_jj_child_may_squash_into_its_starting_point() {
    let project = Project::new(Flavor::Colocated);
    let sibling = project.child();
    for squash in ["JJ_EDITOR=true jj squash", "jj squash -u", "jj squash -m mine"] {
        let change = project.change(&format!("test ! -e one; echo 1 > one; {squash}; echo 2 > two"));
        assert_holds(&project, &change, &["one", "two"]);
        project.pool.discard(&change.id).unwrap();
    }
    assert_eq!(project.sh_in(&sibling, "jj diff -s; jj file list one"), "");
    assert!(sibling.finish().unwrap().is_none());
    assert_eq!(project.clutter(), "");
}
