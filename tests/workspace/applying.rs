//! Merging changes into a parent's files.

use pi_recursive::workspace::Error;

use crate::project::{Flavor, Project, options, owner};

everywhere!(
    eight_edits_to_one_file_all_apply,
    a_conflict_changes_nothing,
    an_ignored_file_is_never_overwritten,
    a_grandchilds_change_goes_to_its_parent,
    an_edit_follows_the_parents_rename,
    line_ends_and_permissions_stay_as_the_user_has_them,
);

fn edit_line(number: usize, text: &str) -> String {
    format!("sed '{number}s/.*/{text}/' lines.txt > t; mv t lines.txt")
}

fn eight_edits_to_one_file_all_apply(project: Project) {
    let changes = (1..=8).map(|child| project.change(&edit_line(child * 9, "child"))).collect::<Vec<_>>();
    project.sh(&edit_line(1, "parent"));
    std::thread::scope(|scope| {
        for change in &changes {
            let pool = project.pool_at(&project.root, options());
            scope.spawn(move || pool.apply(&change.id, None).unwrap());
        }
    });
    assert_eq!(project.sh("grep -c child lines.txt; head -1 lines.txt"), "8\nparent");
    assert!(matches!(project.pool.apply(&changes[0].id, None), Err(Error::Applied { .. })));
}

fn a_conflict_changes_nothing(project: Project) {
    let first = project.change(&edit_line(5, "first"));
    let second = project.change(&format!("{}; echo more > more; rm a.txt", edit_line(5, "second")));
    project.pool.apply(&first.id, None).unwrap();
    let before = project.files();
    let refusal = project.pool.apply(&second.id, None).unwrap_err();
    assert_eq!(refusal.to_string(), "Conflict in lines.txt; nothing was changed");
    assert_eq!(project.files(), before);
    project.sh("seq 80 > lines.txt");
    project.pool.apply(&second.id, None).unwrap();
    assert_eq!(project.sh("sed -n 5p lines.txt; ls"), "second\nlines.txt\nmore\nsrc");
}

fn an_ignored_file_is_never_overwritten(project: Project) {
    let change =
        project.change("rm src/lib.txt; echo b > a.txt; mkdir -p d/e; echo > d/e/f; echo child > z.local");
    project.sh("echo z.local >> .gitignore; echo precious > z.local");
    let before = project.files();
    let refusal = project.pool.apply(&change.id, None).unwrap_err();
    assert!(matches!(&refusal, Error::Conflict { files } if files == &["z.local"]), "{refusal}");
    assert_eq!(project.files(), before);
    assert_eq!(project.sh("ls"), "a.txt\nlines.txt\nsrc\nz.local");
}

fn a_grandchilds_change_goes_to_its_parent(project: Project) {
    let (pool, before) = (&project.pool, project.files());
    let child = project.child();
    project.sh_in(&child, "echo child > one");
    let grandchild = pool.checkout(&pool.snapshot(Some(&child)).unwrap(), owner()).unwrap();
    assert_eq!(grandchild.map(&child.root().join("one")), grandchild.root().join("one"));
    project.sh_in(&grandchild, "cp one two; mkdir build; echo forced > build/f");
    project.sh_in(&grandchild, project.either("git add -f build", "jj file track --include-ignored build"));
    project.sh_in(&child, "echo later >> one");
    let inner = grandchild.finish().unwrap().unwrap();
    assert_eq!(inner.files, ["build/f", "two"]);
    pool.apply(&inner.id, Some(&child)).unwrap();
    assert_eq!(project.files(), before);
    pool.apply(&child.finish().unwrap().unwrap().id, None).unwrap();
    assert_eq!(project.sh("cat one two build/f"), "child\nlater\nchild\nforced");
}

fn an_edit_follows_the_parents_rename(project: Project) {
    let change = project.change(&edit_line(40, "child"));
    project.sh("mv lines.txt src/numbers.txt");
    project.pool.apply(&change.id, None).unwrap();
    assert_eq!(project.sh("test ! -e lines.txt; sed -n 40p src/numbers.txt"), "child");
}

fn line_ends_and_permissions_stay_as_the_user_has_them(project: Project) {
    project.sh(r"echo '* text=auto' > .gitattributes; printf 'a\r\nb\r\n' > dos.txt; chmod 600 dos.txt");
    project.commit();
    let change = project.change(r"sed s/b/c/ dos.txt > t; mv t dos.txt; printf 'n\r\n' > new.txt");
    project.pool.apply(&change.id, None).unwrap();
    assert_eq!(project.sh("cat dos.txt new.txt; ls -l dos.txt | cut -c1-10"), "a\r\nc\r\nn\r\n-rw-------");
}

#[test]
fn staged_changes_and_the_stash_stay() {
    let project = Project::new(Flavor::Git);
    project.sh("echo stashed > a.txt; git stash -q; echo staged > a.txt; git add a.txt");
    let state = "git diff --cached; git stash list; git rev-parse HEAD; cksum .git/index";
    let before = project.sh(state);
    project.pool.apply(&project.change("echo child >> a.txt; echo n > new").id, None).unwrap();
    assert_eq!(project.sh(state), before);
    assert_eq!(project.sh("git status -s; cat a.txt"), "MM a.txt\n?? new\nstaged\nchild");
}

#[test]
fn edits_that_git_was_told_to_overlook_are_seen() {
    let project = Project::new(Flavor::Git);
    project.sh("git update-index --assume-unchanged a.txt; git update-index --skip-worktree src/lib.txt");
    project.sh("echo local > a.txt; echo local > src/lib.txt");
    project.pool.apply(&project.change("cat src/lib.txt >> a.txt").id, None).unwrap();
    assert_eq!(project.sh("cat a.txt; git status -s"), "local\nlocal");
}
