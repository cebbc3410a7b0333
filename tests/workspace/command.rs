//! `ypi jobs`, and what a `kill -9` of it leaves.

use crate::project::Project;

everywhere!(
    jobs_are_listed_shown_applied_and_discarded,
    an_apply_that_is_killed_ends_whole_or_not_at_all,
    a_half_applied_change_is_reported_and_undone_or_finished
);

fn jobs(project: &Project, args: &str) -> (i32, String) {
    let output = project
        .command(env!("CARGO_BIN_EXE_ypi"))
        .arg("jobs")
        .args(args.split_whitespace())
        .output()
        .unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn jobs_are_listed_shown_applied_and_discarded(project: Project) {
    assert_eq!(jobs(&project, ""), (0, "No change waits to be applied.\n".into()));
    let (one, two) = (project.change("echo one > a.txt").id, project.change("echo two > a.txt").id);
    let dead = project.child();
    project.sh_in(&dead, "echo > left");
    drop(dead);
    let (_, list) = jobs(&project, "list");
    assert!(list.starts_with(&format!("{one}  unapplied")) && list.contains("    left\n"), "{list}");
    assert!(list.ends_with(" from a Pi that died.\n"), "{list}");
    assert!(jobs(&project, &format!("diff {}", &one.as_str()[..8])).1.ends_with("-a\n+one\n"));
    assert!(jobs(&project, "diff c1").1.starts_with("c1 names several changes"));
    assert_eq!(jobs(&project, "diff ../x").0, 1);

    let (code, said) = jobs(&project, &format!("apply {one} {two}"));
    assert!(
        code == 1 && said.starts_with(&format!("Applied {one}: a.txt\n{two}: Conflict in a.txt")),
        "{said}"
    );
    assert_eq!(jobs(&project, &format!("discard {two}")), (0, format!("Discarded {two}: a.txt\n")));
    let all: serde_json::Value = serde_json::from_str(&jobs(&project, "list --all --json").1).unwrap();
    assert_eq!([&all[0]["applied"], &all[1]["applied"]], [true, false]);
    assert_eq!(project.sh("cat a.txt"), "one");
}

fn an_apply_that_is_killed_ends_whole_or_not_at_all(project: Project) {
    let change =
        project.change("mkdir many; for n in $(seq 300); do echo $n > many/$n; done; mv lines.txt moved");
    // Only renames follow this command. The trap does the first of them, and then kills.
    let path = project.path_with_trap("*diff-index*", "mv lines.txt .rlm-apply/0; kill -9 $PPID");
    let mut ypi = project.command(env!("CARGO_BIN_EXE_ypi"));
    assert_eq!(
        ypi.args(["jobs", "apply", change.id.as_str()]).env("PATH", path).status().unwrap().code(),
        None
    );
    project.pool.recover().unwrap();
    assert!(project.pool.changes().unwrap()[0].applied);
    assert_eq!(project.sh("test ! -e .rlm-apply; cat many/300; ls"), "300\na.txt\nmany\nmoved\nsrc");
}

fn a_half_applied_change_is_reported_and_undone_or_finished(project: Project) {
    let change = project.change("echo child > a.txt; echo child > src/lib.txt").id;
    let path = project.path_with_trap("*diff-index*", "echo child > a.txt; kill -9 $PPID");
    let mut ypi = project.command(env!("CARGO_BIN_EXE_ypi"));
    assert_eq!(ypi.args(["jobs", "apply", change.as_str()]).env("PATH", path).status().unwrap().code(), None);
    project.sh("echo mine > src/lib.txt");
    let (_, list) = jobs(&project, "list");
    assert!(list.contains("was interrupted") && list.contains("a.txt") && list.contains("undo"), "{list}");

    assert_eq!(jobs(&project, &format!("undo {change}")).0, 0);
    assert_eq!(project.sh("test ! -e .rlm-apply; cat a.txt src/lib.txt"), "a\nmine");
    assert!(!jobs(&project, "list").1.contains("interrupted"));
    project.sh("echo lib > src/lib.txt");
    assert_eq!(jobs(&project, &format!("apply {change}")).0, 0);
    assert_eq!(project.sh("cat a.txt src/lib.txt"), "child\nchild");
}

#[test]
fn a_repository_of_dotfiles_does_not_claim_the_whole_home() {
    let project = Project::new(crate::project::Flavor::Git);
    project.sh("rm -rf .git; git init -q ..");
    let said = "This is not a git or jj repository. Run ypi jobs where the children worked.\n";
    assert_eq!(jobs(&project, "list"), (1, said.into()));
}
