//! Recovery, clean-up, clutter, and failures of the disk.

use std::time::Duration;

use pi_recursive::base::home::Home;
use pi_recursive::workspace::{LeftoverKind, PoolOptions, cleanup_all};

use crate::project::{Flavor, Project, child_of, options, owner};

everywhere!(
    edits_of_a_dead_process_are_recovered,
    clean_up_spares_live_and_unapplied_work,
    an_idle_pool_is_small_and_tidy,
    a_workspace_that_cannot_be_made_is_an_error,
    a_failed_capture_keeps_the_files,
    a_damaged_idle_workspace_is_replaced,
    unapplied_work_survives_garbage_collection,
    a_running_child_survives_garbage_collection,
);

fn edits_of_a_dead_process_are_recovered(project: Project) {
    assert!(project.pool.recover().unwrap().is_empty());
    assert!(!project.top.join("agent").exists());
    let (dead, untouched, live) = (project.child(), project.child(), project.child());
    project.sh_in(&dead, "echo dead > a.txt");
    project.sh_in(&live, "echo live > live");
    drop((dead, untouched));
    let next_start = project.pool_at(&project.root, options());
    let recovered = next_start.recover().unwrap();
    assert_eq!(
        recovered.iter().map(|it| (&*it.files[0], it.child.as_str())).collect::<Vec<_>>(),
        [("a.txt", "c1")]
    );
    assert!(next_start.recover().unwrap().is_empty());
    next_start.apply(&recovered[0].id, None).unwrap();
    assert_eq!(project.sh("cat a.txt"), "dead");
    assert_eq!(live.finish().unwrap().unwrap().files, ["live"]);
}

fn clean_up_spares_live_and_unapplied_work(project: Project) {
    let live = project.child();
    project.sh_in(&live, "echo > live");
    let (old, applied) = (project.change("echo > old"), project.change("echo > applied"));
    project.pool.apply(&applied.id, None).unwrap();
    assert!(project.pool.cleanup(Duration::from_secs(3600), true).unwrap().is_empty());
    let found = cleanup_all(&Home::new(&project.top.join("agent")), Duration::ZERO, false).unwrap();
    let kinds = found.iter().map(|it| it.kind).collect::<Vec<_>>();
    assert_eq!(kinds, [LeftoverKind::IdleWorkspace, LeftoverKind::AppliedChange]);
    assert!(found.iter().all(|it| it.path.exists()));
    project.pool.cleanup(Duration::ZERO, true).unwrap();
    assert!(found.iter().all(|it| !it.path.exists()));
    project.pool.apply(&old.id, None).unwrap();
    assert_eq!(live.finish().unwrap().unwrap().files, ["live"]);
}

fn an_idle_pool_is_small_and_tidy(project: Project) {
    let pool = project.pool_at(&project.root, PoolOptions { max_idle: 2, ..options() });
    let children = [(); 4].map(|()| child_of(&pool));
    for child in &children[1..] {
        project.sh_in(child, "echo > new");
    }
    for change in children.iter().filter_map(|child| child.finish().unwrap()) {
        pool.discard(&change.id).unwrap();
        assert!(!change.patch_file.exists());
    }
    assert_eq!(children.iter().filter(|child| child.root().exists()).count(), 2);
    if project.flavor != Flavor::Jj {
        assert_eq!(
            project.sh("git status -s; git for-each-ref --format='%(refname)' refs/heads refs/rlm"),
            "refs/heads/main"
        );
    }
    if !project.is_git() {
        assert_eq!(project.clutter(), "");
    }
    assert_eq!(project.sh(project.either("git worktree list", "jj workspace list")).lines().count(), 1);
    assert!(project.is_git() || project.clutter().is_empty());
}

fn a_workspace_that_cannot_be_made_is_an_error(project: Project) {
    let (snapshot, before) = (project.pool.snapshot(None).unwrap(), project.files());
    project.sh("cd ../agent/recursive/workspaces/*/; mv slots gone; : > slots");
    assert!(project.pool.checkout(&snapshot, owner()).is_err());
    assert_eq!(project.files(), before);
}

fn a_failed_capture_keeps_the_files(project: Project) {
    let child = project.child();
    project.sh_in(&child, "echo precious > new");
    project.sh("cd ../agent/recursive/workspaces/*/; rmdir patches; : > patches");
    assert!(child.finish().is_err());
    drop(child);
    assert!(project.pool.recover().is_err());
    project.sh("cd ../agent/recursive/workspaces/*/; rm patches; mkdir patches");
    project.pool.apply(&project.pool.recover().unwrap()[0].id, None).unwrap();
    assert_eq!(project.sh("cat new"), "precious");
    assert!(project.is_git() || project.clutter().is_empty());
}

fn a_damaged_idle_workspace_is_replaced(project: Project) {
    let child = project.child();
    child.finish().unwrap();
    project.sh("cd ../agent/recursive/workspaces/*/; rm -rf objects/*; for slot in slots/*/; do echo > $slot/index; done");
    assert_eq!(project.change("echo > one").files, ["one"]);
    project.sh("rm -r ../agent/recursive/workspaces/*/slots/*/w");
    assert_eq!(project.change("echo > two").files, ["two"]);
}

fn unapplied_work_survives_garbage_collection(project: Project) {
    project.sh("echo uncommitted > a.txt");
    let change = project.change("echo child >> a.txt");
    project.pool.cleanup(Duration::ZERO, true).unwrap();
    project.sh("echo loose > loose");
    project.pool.snapshot(None).unwrap();
    project.sh(project
        .either("git gc -q --prune=now", "jj abandon '~::@'; jj op abandon ..@-; jj util gc --expire=now"));
    assert!(!project.pool.changes().unwrap()[0].applied);
    project.pool.apply(&change.id, None).unwrap();
    assert_eq!(project.sh_in(&project.child(), "cat a.txt loose"), "uncommitted\nchild\nloose");
}

fn a_running_child_survives_garbage_collection(project: Project) {
    project.sh(&format!("echo uncommitted > a.txt; {}", project.either("git add a.txt", "jj status")));
    let child = project.child();
    project.sh_in(&child, "echo child >> a.txt");
    project.sh(project.either(
        "git reset -q --hard; git gc -q --prune=now",
        "jj restore; jj op abandon ..@-; jj util gc --expire=now",
    ));
    let change = child.finish().unwrap().unwrap();
    assert!(project.pool.diff(&change.id).unwrap().ends_with(" uncommitted\n+child\n"));
}

#[test]
fn the_user_restores_an_old_jj_operation_while_a_child_runs() {
    let project = Project::new(Flavor::Colocated);
    let operation = project.sh("jj op log --no-graph -n1 -T id");
    let child = project.child();
    project.sh_in(&child, "echo child > a.txt");
    project.sh(&format!("jj op restore {operation}"));
    project.sh(&format!("jj squash -u --from {}", child.finish().unwrap().unwrap().id));
    assert_eq!(project.sh("cat a.txt"), "child");
}
