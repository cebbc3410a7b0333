//! Repositories that are not a plain checkout of a branch.

use pi_recursive::base::home::Home;
use pi_recursive::workspace::{Error, Kind, Pool, Repo};

use crate::project::{Flavor, Project, child_of, listing, options, owner};

everywhere!(
    no_commit_yet,
    a_start_in_a_subdirectory,
    a_start_in_a_second_checkout,
    a_merge_with_conflicts_is_under_way,
    submodules_are_read_and_edited,
    the_home_lies_in_the_checkout,
    paths_never_lead_back_to_the_users_files,
);

fn no_commit_yet(project: Project) {
    let project = Project::empty(project.flavor);
    project.pool.apply(&project.change("echo 1 > one").id, None).unwrap();
    project.pool.apply(&project.change("cp one two").id, None).unwrap();
    assert_eq!(project.sh("cat one two"), "1\n1");
}

fn a_start_in_a_subdirectory(project: Project) {
    project.sh("mkdir src/hollow");
    let cwd = project.root.join("src/hollow");
    let pool = project.pool_at(&cwd, options());
    assert_eq!(pool.repo().root(), project.root);
    assert_eq!(pool.repo().kind(), if project.is_git() { Kind::Git } else { Kind::Jj });
    let child = child_of(&pool);
    std::fs::write(child.dir_for(&cwd).unwrap().join("new"), "x").unwrap();
    assert_eq!(child.finish().unwrap().unwrap().files, ["src/hollow/new"]);
    assert!(Repo::discover(&project.top).is_none());
}

fn a_start_in_a_second_checkout(project: Project) {
    project.sh(project.either("git worktree add -q --detach ../second", "jj workspace add ../second"));
    project.sh("echo second > ../second/a.txt");
    let pool = project.pool_at(&project.top.join("second"), Default::default());
    let child = child_of(&pool);
    project.sh_in(&child, "echo child >> a.txt");
    pool.apply(&child.finish().unwrap().unwrap().id, None).unwrap();
    assert_eq!(project.sh("cat a.txt ../second/a.txt"), "a\nsecond\nchild");
}

fn a_merge_with_conflicts_is_under_way(project: Project) {
    project.sh(project.either(
        "git switch -qc side; echo x > a.txt; git commit -qam x; git switch -q main
         echo y > a.txt; git commit -qam y; git merge side || :",
        "echo x > a.txt; jj bookmark create side; jj new main; echo y > a.txt; jj new @ side",
    ));
    let child = project.child();
    assert_eq!(listing(child.root()), project.files());
    project.sh_in(&child, "grep '<<<<' a.txt; echo both > a.txt");
    project.pool.apply(&child.finish().unwrap().unwrap().id, None).unwrap();
    assert_eq!(project.sh("cat a.txt"), "both");
}

pub fn add_submodule(project: &Project) {
    project.sh(
        "git init -q ../dep; cd ../dep; mkdir build; echo dep > build/dep.txt; git add .; git commit -qm dep",
    );
    if project.flavor == Flavor::Jj {
        project.sh("git clone -q ../dep vendor/dep");
    } else {
        project.sh("git submodule -q add ../dep vendor/dep; git commit -qm submodule");
        project.sh(project.either(":", "jj bookmark set main -r @-"));
    }
}

fn submodules_are_read_and_edited(project: Project) {
    add_submodule(&project);
    project.sh("echo dirty >> vendor/dep/build/dep.txt");
    let change = project.change("echo child >> vendor/dep/build/dep.txt; echo n > vendor/dep/new");
    assert_eq!(change.files, ["vendor/dep/build/dep.txt", "vendor/dep/new"]);
    project.pool.apply(&change.id, None).unwrap();
    assert_eq!(
        project.sh("cd vendor/dep; cat build/dep.txt; git status -s"),
        "dep\ndirty\nchild\n M build/dep.txt\n?? new"
    );
}

#[test]
fn edits_to_a_submodule_that_is_only_a_commit_id_are_refused_or_kept() {
    let project = Project::new(Flavor::Git);
    add_submodule(&project);
    let child = project.pool.checkout(&project.pool.snapshot_of_target("main").unwrap(), owner()).unwrap();
    let file = project.root.join("vendor/dep/build/dep.txt");
    assert_eq!(child.map_for_read(&file).unwrap(), file);
    assert!(matches!(child.map_for_write(&file), Err(Error::Submodule(_))));
    child.prepare_shell(&|| false).unwrap();
    project.sh_in(&child, "cp vendor/dep/build/dep.txt vendor/dep/copy");
    assert!(child.finish().unwrap().is_none());
    assert!(child.notes()[0].starts_with("Left out as in a submodule: vendor/dep/copy. Copies are in"));
    assert_eq!(project.sh("cat ../agent/recursive/workspaces/*/kept/*/vendor/dep/copy"), "dep");
}

fn the_home_lies_in_the_checkout(project: Project) {
    let home = Home::new(&project.root.join(".pi"));
    let pool = Pool::new(home.clone(), project.pool.repo().clone(), options());
    let (_first, second) = (child_of(&pool), child_of(&pool));
    assert!(!second.root().join(".pi").exists());
    assert_eq!(second.map(&home.path().join("context")), home.path().join("context"));
    assert_eq!(second.map(&second.root().join("a.txt")), second.root().join("a.txt"));
    assert_eq!(project.sh(project.either("git status -s", "jj diff -s")), "");
}

fn paths_never_lead_back_to_the_users_files(project: Project) {
    project.sh(r#"ln -s "$PWD" ../alias; ln -s "$PWD/src" absolute; ln -s '../my project/new' round
        ln -s ../outside away; ln -s loop loop"#);
    let child = project.child();
    for (named, inside) in [
        ("my project", ""),
        ("my project/src/../a.txt", "a.txt"),
        ("my project/../my project/./new/file", "new/file"),
        ("alias/src/lib.txt", "src/lib.txt"),
        ("my project/absolute/lib.txt", "src/lib.txt"),
        ("my project/round", "new"),
        ("my project/loop", "loop"),
    ] {
        assert_eq!(child.map(&project.top.join(named)), child.root().join(inside), "{named}");
    }
    assert_eq!(child.map(&project.root.join("away/x")), project.top.join("outside/x"));
    assert_eq!(child.map(&project.top.join("my project2/x")), project.top.join("my project2/x"));
}

#[test]
fn filters_and_sparse_checkouts_work_as_in_git() {
    let project = Project::new(Flavor::Git);
    project.sh("git config filter.rot.clean 'tr a-z b-za'; git config filter.rot.smudge 'tr b-za a-z'");
    project.sh("echo '*.rot filter=rot' > .gitattributes; echo abc > x.rot");
    project.commit();
    project.sh("git sparse-checkout set --sparse-index other; test ! -e src");
    let change = project
        .change("test ! -e src; git show HEAD:src/lib.txt >> x.rot; test \"$(git status -s)\" = ' M x.rot'");
    project.pool.apply(&change.id, None).unwrap();
    assert_eq!(project.sh("cat x.rot; git status -s"), "abc\nlib\n M x.rot");
}

#[test]
fn git_and_jj_agree_in_the_workspace_of_a_colocated_checkout() {
    let project = Project::new(Flavor::Colocated);
    for name in ["one", "two"] {
        let child = project.child();
        project.write_in(&child, &format!("echo > {name}"));
        assert_eq!(project.sh_in(&child, "git status -s; git log --format=%s"), format!("?? {name}\nwork"));
        let commit = format!("git add -f build {name}; git commit -qm mine; git branch x");
        project.sh_in(&child, &format!("mkdir build; echo > build/{name}; {commit}"));
        let added = format!("A build/{name}\nA {name}");
        assert_eq!(project.sh_in(&child, "jj diff -s -r x"), added);
        let change = child.finish().unwrap().unwrap();
        assert_eq!(project.sh(&format!("jj diff -s -r {}", change.id)), added);
    }
    assert_eq!(project.sh("git for-each-ref --format='%(refname)' refs/heads"), "refs/heads/main");
}

#[test]
fn an_ignored_directory_is_not_covered() {
    let project = Project::new(Flavor::Git);
    project.sh("mkdir -p build/deep src/build; echo '!build/' > src/.gitignore");
    let covers = |dir| project.pool.repo().covers(&project.root.join(dir));
    assert_eq!(["", "src", "src/build", "build", "build/deep"].map(covers), [true, true, true, false, false]);
}
