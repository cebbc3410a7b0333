//! A child's repository shows the user's, and nothing that the child does to it reaches theirs.

use crate::project::{Flavor, Project};

everywhere!(
    uncommitted_work_that_a_child_throws_away_is_no_part_of_its_change,
    a_deletion_by_hand_is_an_edit,
    edits_beside_a_harmless_command_are_kept,
);

const UNCOMMITTED: &str = "echo uncommitted >> a.txt; echo notes > NOTES.md";

#[test]
fn the_childs_git_answers_as_the_users_does() {
    let project = Project::new(Flavor::Git);
    project.sh("git tag v1; git switch -qc feature; echo 2 > two; git add two; git commit -qm second");
    project.sh(&format!("echo staged > lines.txt; git add lines.txt; echo more >> lines.txt; {UNCOMMITTED}"));
    let questions =
        "git status -sb; git diff HEAD; git diff --cached; git log --oneline --decorate; git branch";
    assert_eq!(project.sh_in(&project.child(), questions), project.sh(questions));
}

#[test]
fn the_childs_stash_branches_tags_and_settings_are_private() {
    let project = Project::new(Flavor::Git);
    project.sh("echo stashed > a.txt; git stash -q");
    let state = "git for-each-ref refs/heads refs/tags refs/stash; cat .git/config .git/HEAD";
    let before = project.sh(state);
    let change = project.change(
        "git checkout -qb mine; git tag v2; git config core.hooksPath hooks; git branch -qD main
         echo child > a.txt; git stash -q; test $(git stash list | wc -l) = 1; git stash pop -q; git stash clear",
    );
    assert_eq!((change.files, project.sh(state)), (vec!["a.txt".into()], before));
}

fn uncommitted_work_that_a_child_throws_away_is_no_part_of_its_change(project: Project) {
    project.sh(UNCOMMITTED);
    let mut ways = vec![
        "git add -A; git commit -qm wip; git reset -q --hard HEAD~",
        "git stash -qu",
        "git -c alias.wipe='stash -qu' wipe",
        "git checkout HEAD -- .; git reset -q; git clean -qfd",
    ];
    ways.extend((!project.is_git()).then_some("jj restore"));
    for discard in ways {
        let child = project.child();
        project.sh_in(&child, &format!("{discard}; test ! -e NOTES.md; echo child > src/lib.txt"));
        let change = child.finish().unwrap().unwrap();
        assert_eq!(change.files, ["src/lib.txt"], "{discard}");
        assert!(change.notes[0].contains("threw away uncommitted work in its own copy of: NOTES.md, a.txt"));
        project.pool.apply(&change.id, None).unwrap();
        assert_eq!(project.sh("cat a.txt NOTES.md src/lib.txt"), "a\nuncommitted\nnotes\nchild");
        project.sh("echo lib > src/lib.txt");
    }
}

fn a_deletion_by_hand_is_an_edit(project: Project) {
    project.sh(UNCOMMITTED);
    let child = project.child();
    for command in ["git stash -qu", "git stash pop -q", "rm NOTES.md; echo a > a.txt"] {
        project.sh_in(&child, command);
    }
    let change = child.finish().unwrap().unwrap();
    assert_eq!((change.files, change.notes), (vec!["NOTES.md".into(), "a.txt".into()], vec![]));
}

#[test]
fn a_child_that_moves_to_another_branch_brings_back_only_its_edits() {
    let project = Project::new(Flavor::Git);
    project.sh("git switch -qc old; echo old > a.txt; echo > only-old; git add .; git commit -qm old; git switch -q main");
    let child = project.child();
    project.sh_in(&child, "git switch -q old; echo child > src/lib.txt");
    let change = child.finish().unwrap().unwrap();
    assert_eq!(change.files, ["src/lib.txt"]);
    assert!(change.notes[0].starts_with("The child moved to commit"));
}

fn edits_beside_a_harmless_command_are_kept(project: Project) {
    project.sh(UNCOMMITTED);
    let mut commands = vec![
        "git checkout -qb other",
        "git stash -qu; test ! -e a.new; git stash pop -q",
        "git stash list; git restore --staged .",
        "git diff > ../patch; git checkout -- a.txt; git apply --include a.txt ../patch",
        "git commit -qam one; git commit -q --allow-empty -m two; git reset -q --soft HEAD~2",
    ];
    commands.extend((!project.is_git()).then_some("jj new -m next; jj op log"));
    for command in commands {
        let change = project.change(&format!(
            "echo a > a.new; echo changed >> a.new; cat a.new > a.txt; rm NOTES.md; {command}"
        ));
        assert_eq!(change.files, ["NOTES.md", "a.new", "a.txt"], "{command}");
        assert!(project.pool.diff(&change.id).unwrap().ends_with("-uncommitted\n+changed\n"), "{command}");
    }
}

#[test]
fn a_commit_hook_may_put_files_aside_and_reformat_them() {
    let project = Project::new(Flavor::Git);
    let hook = "git stash -q; git stash pop -q --index; sed s/un/UN/ a.txt > t; mv t a.txt; git add a.txt";
    project.sh(&format!("{UNCOMMITTED}; cd .git/hooks; echo '{hook}' > pre-commit; chmod +x pre-commit"));
    project.pool.apply(&project.change("git add a.txt; git commit -qm mine").id, None).unwrap();
    assert_eq!(project.sh("cat a.txt"), "a\nUNcommitted");
}
