//! `ypi jobs`, and what a `kill -9` of it leaves.

use std::os::unix::fs::PermissionsExt;

use crate::project::Project;

everywhere!(jobs_are_listed_shown_applied_and_discarded, an_apply_that_is_killed_ends_whole_or_not_at_all);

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
    // The last git command before the renames kills its caller, having done the first rename for it.
    let wrapper = project.top.join("bin/git");
    let script = format!(
        "#!/bin/sh\ncase \"$*\" in *diff-index*) mv lines.txt .rlm-apply/0; kill -9 $PPID;; esac\nexec {} \"$@\"\n",
        which::which("git").unwrap().display()
    );
    project.sh("mkdir ../bin");
    std::fs::write(&wrapper, script).unwrap();
    std::fs::set_permissions(&wrapper, std::fs::Permissions::from_mode(0o755)).unwrap();
    let ypi = env!("CARGO_BIN_EXE_ypi");
    project.sh(&format!("! PATH='{}/bin':$PATH '{ypi}' jobs apply {}", project.top.display(), change.id));
    project.pool.recover().unwrap();
    assert!(project.pool.changes().unwrap()[0].applied);
    assert_eq!(project.sh("test ! -e .rlm-apply; cat many/300; ls"), "300\na.txt\nmany\nmoved\nsrc");
}
