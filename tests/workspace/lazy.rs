//! What is copied, stored or fetched only when a child needs it.

use std::fs;

use pi_recursive::workspace::{PoolOptions, Workspace};

use crate::project::{Flavor, Project, child_of, listing, options, owner};

everywhere!(
    file_tools_see_one_snapshot_without_a_tree,
    untouched_files_never_enter_the_repository,
    a_large_untracked_file_is_copied_when_a_command_names_it,
    what_is_too_large_to_copy_is_named,
);

fn open(project: &Project) -> Workspace {
    project.pool.open(&project.pool.snapshot(None).unwrap(), owner()).unwrap()
}

fn read(project: &Project, child: &Workspace, path: &str) -> Option<String> {
    fs::read_to_string(child.map_for_read(&project.root.join(path)).unwrap()).ok()
}

fn write(project: &Project, child: &Workspace, path: &str, text: &str) {
    fs::write(child.map_for_write(&project.root.join(path)).unwrap(), text).unwrap();
}

fn file_tools_see_one_snapshot_without_a_tree(project: Project) {
    project.sh("echo before > a.txt");
    let child = open(&project);
    project.sh("echo after > a.txt; rm src/lib.txt; echo > later");
    assert_eq!(read(&project, &child, "a.txt").unwrap(), "before\n");
    assert_eq!(read(&project, &child, "src/lib.txt").unwrap(), "lib\n");
    assert_eq!(read(&project, &child, "later"), None);
    write(&project, &child, "src/new.txt", "new\n");
    assert_eq!(listing(child.root()).len(), 2, "only the written file and .gitignore");

    assert_eq!(project.sh_in(&child, "test ! -e later; cat a.txt src/*"), "before\nlib\nnew");
    assert_eq!(child.finish().unwrap().unwrap().files, ["src/new.txt"]);
}

fn untouched_files_never_enter_the_repository(project: Project) {
    project.sh("echo 'private key' > id_rsa; echo uncommitted > a.txt");
    let untouched = project.sh("git hash-object id_rsa a.txt");
    let lazy = open(&project);
    write(&project, &lazy, "one", "1");
    let changes =
        [lazy.finish().unwrap().unwrap(), project.change("git add -A; git commit -qm all; echo 2 > two")];
    assert!(untouched.lines().all(|id| !project.objects().contains(id)), "{}", project.objects());
    for change in changes {
        project.sh(&format!("{} {}", project.either("git cherry-pick", "jj squash -u --from"), change.id));
    }
    assert_eq!(project.sh("cat one two a.txt"), "12\nuncommitted");
}

fn a_large_untracked_file_is_copied_when_a_command_names_it(project: Project) {
    project.sh("head -c 40000000 /dev/urandom > dump.bin");
    let child = project.child();
    assert_eq!(project.sh_in(&child, "echo > one; ls"), "a.txt\nlines.txt\none\nsrc");
    assert!(child.explain("ls", &project.root, "", false)[0].contains("names it: dump.bin"));
    assert_eq!(project.sh_in(&child, "cksum dump.bin"), project.sh("cksum dump.bin"));
    assert_eq!(child.finish().unwrap().unwrap().files, ["one"]);
    assert!(!project.objects().contains("40000000"));

    project.pool.apply(&project.change("echo short > dump.bin").id, None).unwrap();
    assert_eq!(project.sh("cat dump.bin"), "short");
}

fn what_is_too_large_to_copy_is_named(project: Project) {
    project.sh(
        "mkdir node_modules build; seq 9999 > node_modules/big.js; echo small > build/app; echo KEY > .env",
    );
    let child = child_of(&project.pool_at(&project.root, PoolOptions { max_copy: 1000, ..options() }));
    assert_eq!(project.sh_in(&child, "test ! -e node_modules; test ! -e .env; cat build/app"), "small");
    let told = child.explain("cat .env", &project.root, "cat: .env: No such file or directory", true);
    assert!(told[0].contains("Too large to copy into the workspace: node_modules."), "{told:?}");
    assert!(told[1].contains("The user has .env") && told[1].contains(".worktreeinclude"), "{told:?}");
    child.finish().unwrap();
    assert!(child.notes()[0].starts_with("Too large"));
}

/// Makes the project a clone of itself, whose remote then goes away.
fn clone_with(project: &Project, command: &str) {
    project.sh(&format!(
        "git config uploadpack.allowFilter true; cd ..; mv 'my project' remote
         {command} \"file://$PWD/remote\" 'my project'"
    ));
}

#[test]
fn a_sparse_and_partial_clone_fetches_nothing() {
    let project = Project::new(Flavor::Git);
    project.sh("mkdir other; seq 5000 > other/data");
    project.commit();
    clone_with(&project, "git clone -q --sparse --filter=blob:none");
    project.sh("git sparse-checkout add src; rm -rf ../remote; echo uncommitted >> a.txt");
    let lazy = open(&project);
    assert_eq!(read(&project, &lazy, "other/data"), None);
    write(&project, &lazy, "src/one", "1\n");
    let changes =
        [lazy.finish().unwrap().unwrap(), project.change("test ! -e other; git status -s > src/status")];
    for change in changes {
        project.pool.apply(&change.id, None).unwrap();
    }
    assert_eq!(project.sh("test ! -e other; cat src/one src/status"), "1\n M a.txt\n?? src/status");
}

#[test]
fn lfs_files_are_as_the_user_has_them() {
    let project = Project::new(Flavor::Git);
    project.sh("git lfs install; git lfs track '*.bin'; seq 1000 > here.bin; seq 2000 > away.bin");
    project.commit();
    clone_with(&project, "GIT_LFS_SKIP_SMUDGE=1 git clone -q");
    project.sh("git lfs pull --include here.bin; rm -rf ../remote");
    let lazy = open(&project);
    for name in ["here.bin", "away.bin"] {
        assert_eq!(read(&project, &lazy, name), fs::read_to_string(project.root.join(name)).ok());
    }
    let child = project.child();
    assert_eq!(listing(child.root()), project.files());
    assert_eq!(project.sh_in(&child, "git status -s; echo more >> here.bin"), "");
    project.pool.apply(&child.finish().unwrap().unwrap().id, None).unwrap();
    assert_eq!(project.sh("tail -2 here.bin; git status -s"), "1000\nmore\n M here.bin");
}
