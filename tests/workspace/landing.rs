//! Landing work on a branch or bookmark.

use pi_recursive::workspace::{Candidate, Error, Workspace};

use crate::project::{Flavor, Project, options, owner, pool_at};

everywhere!(
    held_work_lands_as_one_commit,
    a_target_that_moved_is_left_alone,
    uncommitted_edits_in_the_way_stop_a_landing,
    a_conflict_is_repaired_in_the_workspace,
    a_target_that_is_not_checked_out_moves_alone,
    a_landing_keeps_submodules,
    a_landing_is_signed_as_the_users_commits_are,
    a_landing_killed_half_way_is_completed,
);

fn task(project: &Project, name: &str, script: &str) -> Workspace {
    let workspace =
        project.pool.hold(name, &project.pool.snapshot_of_target("main").unwrap(), owner()).unwrap();
    project.sh_in(&workspace, script);
    workspace
}

fn merge(project: &Project, workspace: &Workspace) -> Result<Candidate, Error> {
    project.pool.merge(&workspace.edits()?, "main", "Do the task", owner())
}

fn history(project: &Project) -> String {
    project.sh(project.either(
        "git log --format='%s by %an' main",
        r#"jj log --no-graph -r '..main' -T 'description.first_line() ++ " by " ++ author.name() ++ "\n"'"#,
    ))
}

fn held_work_lands_as_one_commit(project: Project) {
    project.sh("echo uncommitted > src/lib.txt");
    assert_eq!(project.pool.current_target().unwrap().unwrap(), "main");
    drop(task(
        &project,
        "t1",
        "test $(cat src/lib.txt) = lib; echo task > a.txt; rm lines.txt; echo n > new",
    ));
    let pool = project.pool_at(&project.root, options());
    assert!(pool.recover().unwrap().is_empty());
    assert!(matches!(pool.hold("t1", &pool.snapshot(None).unwrap(), owner()), Err(Error::Held(_))));
    let workspace = pool.reopen("t1").unwrap().unwrap();
    assert_eq!(workspace.edits().unwrap().files, ["a.txt", "lines.txt", "new"]);

    let candidate = merge(&project, &workspace).unwrap();
    assert_eq!(project.sh_in(candidate.workspace(), "cat a.txt; echo > junk"), "task");
    assert!(!pool.contains("main", candidate.commit().unwrap()).unwrap());
    pool.advance(&candidate).unwrap();
    assert!(pool.contains("main", candidate.commit().unwrap()).unwrap());
    drop(candidate);
    let again = merge(&project, &workspace).unwrap();
    assert_eq!(again.commit().unwrap(), pool.snapshot_of_target("main").unwrap().commit());
    drop(again);
    workspace.abandon().unwrap();

    assert_eq!(history(&project), "Do the task by Test\nwork by Test");
    assert_eq!(project.sh(project.either("git status -s", "jj diff -s")).trim(), "M src/lib.txt");
    assert_eq!(project.sh("cat a.txt; ls"), "task\na.txt\nnew\nsrc");
    assert!(pool.reopen("t1").unwrap().is_none() && pool.changes().unwrap().is_empty());
    assert!(project.is_git() || project.clutter().is_empty(), "{}", project.clutter());
}

fn a_target_that_moved_is_left_alone(project: Project) {
    let workspace = task(&project, "t1", "echo > one");
    let (edits, change) = (workspace.edits().unwrap(), workspace.finish().unwrap().unwrap());
    let merge = || project.pool.merge(&edits, "main", "One", owner()).unwrap();
    let stale = merge();
    project.sh("echo > two");
    project.commit();
    assert!(matches!(project.pool.advance(&stale), Err(Error::Moved(_))));
    drop(stale);
    project.pool.advance(&merge()).unwrap();
    assert!(project.pool.mark_landed(&change.id).unwrap().applied);
    assert_eq!(project.sh("ls one two"), "one\ntwo");
    assert!(project.is_git() || project.clutter().is_empty(), "{}", project.clutter());
    assert!(matches!(project.pool.snapshot_of_target("main~1"), Err(Error::NoTarget(_))));
}

fn uncommitted_edits_in_the_way_stop_a_landing(project: Project) {
    let workspace = task(&project, "t1", "echo task > a.txt; echo > new");
    project.sh("echo mine > a.txt");
    let before = project.files();
    let refusals = [
        project.pool.preflight(&workspace.edits().unwrap(), "main"),
        project.pool.advance(&merge(&project, &workspace).unwrap()),
    ];
    assert!(refusals.iter().all(|it| matches!(it, Err(Error::InTheWay { files }) if files == &["a.txt"])));
    assert_eq!((project.files(), &*history(&project)), (before, "work by Test"));
}

fn a_conflict_is_repaired_in_the_workspace(project: Project) {
    let workspace = task(&project, "t1", "echo task > a.txt; echo > one");
    project.sh("echo user > a.txt; echo > two");
    project.commit();
    let is_refused =
        || matches!(merge(&project, &workspace), Err(Error::Conflict { files }) if files == ["a.txt"]);
    assert!(is_refused());
    assert_eq!(workspace.rebase_onto(&project.pool.snapshot_of_target("main").unwrap()).unwrap(), ["a.txt"]);
    assert!(is_refused());
    project.sh_in(&workspace, "test -e two; grep -v '^[<=>|]' a.txt > t; mv t a.txt");
    let (edits, change) = (workspace.edits().unwrap(), workspace.finish().unwrap().unwrap());
    assert_eq!(change.files, ["a.txt", "one"]);
    project.pool.advance(&project.pool.merge(&edits, "main", "Both", owner()).unwrap()).unwrap();
    assert_eq!(project.sh("cat a.txt"), "user\ntask");
}

fn a_target_that_is_not_checked_out_moves_alone(project: Project) {
    project.sh(project
        .either("git switch -qc side", "echo s > side; jj commit -m side; jj bookmark create side -r @-"));
    assert_eq!(project.pool.current_target().unwrap().unwrap(), "side");
    let before = project.files();
    project.pool.advance(&merge(&project, &task(&project, "t1", "echo > one")).unwrap()).unwrap();
    assert_eq!((project.files(), &*history(&project)), (before, "Do the task by Test\nwork by Test"));
}

fn a_landing_keeps_submodules(project: Project) {
    crate::shapes::add_submodule(&project);
    let workspace = task(&project, "t1", "echo > one");
    workspace.prepare_shell(&|| false).unwrap();
    let candidate = merge(&project, &workspace).unwrap();
    project.pool.advance(&candidate).unwrap();
    let changed = project.either("git show --format= --name-only main", "jj diff --name-only -r main");
    assert_eq!(project.sh(&format!("{changed}; cat vendor/dep/build/dep.txt")), "one\ndep");
}

fn a_landing_killed_half_way_is_completed(project: Project) {
    if std::env::var_os("LAND_HERE").is_some() {
        let root = std::env::current_dir().unwrap();
        let pool = pool_at(root.parent().unwrap(), &root, options());
        let edits = pool.reopen("t1").unwrap().unwrap().edits().unwrap();
        return pool.advance(&pool.merge(&edits, "main", "Do the task", owner()).unwrap()).unwrap();
    }
    drop(task(&project, "t1", "echo task > a.txt"));
    // This same test, run again as a process that dies as soon as the target has moved.
    let path = project.path_with_trap("*'rlm: land'*|*'bookmark move'*", "kill -9 $PPID");
    let mut doomed = project.command(std::env::current_exe().unwrap().to_str().unwrap());
    doomed.args(["--exact", std::thread::current().name().unwrap()]).env("LAND_HERE", "1").env("PATH", path);
    assert_eq!(doomed.env("TMPDIR", &project.top).output().unwrap().status.code(), None);
    assert_eq!(project.sh("cat a.txt"), "a");
    assert!(project.pool.recover().unwrap().is_empty());
    assert_eq!(history(&project), "Do the task by Test\nwork by Test");
    assert_eq!(project.sh(project.either("cat a.txt; git status -s", "cat a.txt; jj diff -s")), "task");
}

#[test]
fn a_branch_checked_out_in_another_worktree_is_updated_there() {
    let project = Project::new(Flavor::Git);
    project.sh("git switch -qc side; git worktree add -q ../second main");
    project.pool.advance(&merge(&project, &task(&project, "t1", "echo 1 > one")).unwrap()).unwrap();
    assert_eq!(project.sh("test ! -e one; cd ../second; git status -s; cat one"), "1");
}

#[test]
fn a_landing_waits_for_an_operation_in_progress() {
    let project = Project::new(Flavor::Git);
    project.sh("git switch -qc side; echo x > a.txt; git commit -qam x; git switch -q main");
    project.sh("echo y > a.txt; git commit -qam y");
    let (workspace, tip) = (task(&project, "t1", "echo > one"), project.sh("git rev-parse main"));
    for operation in ["rebase", "merge", "cherry-pick"] {
        project.sh(&format!("! git {operation} side"));
        assert_eq!(project.pool.current_target().unwrap().unwrap(), "main");
        let refusal = project.pool.advance(&merge(&project, &workspace).unwrap()).unwrap_err();
        assert_eq!(
            refusal.to_string(),
            format!("main is in the middle of a {operation}; nothing was changed")
        );
        assert_eq!(project.sh(&format!("git {operation} --abort; git rev-parse main")), tip);
    }
    project.pool.advance(&merge(&project, &workspace).unwrap()).unwrap();
    assert_eq!(project.sh("ls one; git status -s"), "one");
}

fn a_landing_is_signed_as_the_users_commits_are(project: Project) {
    project.sh("ssh-keygen -q -t ed25519 -N '' -f ../key");
    project.sh(project.either(
        r#"git config commit.gpgsign true; git config gpg.format ssh; git config user.signingKey "$HOME/key""#,
        r#"printf '[signing]\nbehavior = "own"\nbackend = "ssh"\nkey = "%s/key"\n' "$HOME" >> ../jj.toml"#,
    ));
    project.pool.advance(&merge(&project, &task(&project, "t1", "echo > one")).unwrap()).unwrap();
    let is_signed = project.either(
        "git cat-file commit main | grep -c 'BEGIN SSH SIGNATURE'",
        "jj log -Gr main -T 'if(signature, 1)'",
    );
    assert_eq!(project.sh(is_signed), "1");

    project.sh("rm ../key*");
    let unsigned =
        merge(&project, &task(&project, "t2", "echo > two")).and_then(|it| project.pool.advance(&it));
    assert!(unsigned.is_err() && !project.root.join("two").exists());
}
