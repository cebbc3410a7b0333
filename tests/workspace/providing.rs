//! Ignored files: dependencies, `.worktreeinclude` and the setup command.

use std::fs;

use pi_recursive::base::home::Home;
use pi_recursive::workspace::{Pool, PoolOptions};

use crate::project::{Flavor, Project, child_of, options, owner};

everywhere!(
    dependencies_lead_to_the_childs_own_packages,
    included_files_come_along_and_stay_out_of_the_change,
    ignored_files_are_read_where_the_parent_has_them,
    an_ignored_write_is_reported_whatever_else_was_written,
    the_setup_command_runs_once_in_a_new_workspace,
);

const MONOREPO: &str = r#"
    mkdir -p packages/lib packages/app/node_modules/@acme node_modules/left node_modules/.bin ../linked
    echo parent > packages/lib/index.js; echo app > packages/app/index.js
    echo 1.0 > node_modules/left/index.js; echo linked > ../linked/index.js
    ln -s ../../../lib packages/app/node_modules/@acme/lib
    ln -s "$PWD/packages/lib" node_modules/absolute; ln -s ../../linked node_modules/linked
    echo "cat '$PWD/packages/lib/index.js'" > node_modules/.bin/tool; chmod +x node_modules/.bin/tool"#;

fn dependencies_lead_to_the_childs_own_packages(project: Project) {
    project.sh(MONOREPO);
    let (child, before) = (project.child(), project.files());
    child.prepare_shell(&|| false).unwrap();
    let script = "echo child > packages/lib/index.js; cat packages/app/node_modules/@acme/lib/index.js
        cd node_modules; cat absolute/index.js linked/index.js; .bin/tool
        echo patched > left/index.js; mkdir extra .cache; echo > .cache/x";
    assert_eq!(project.sh_in(&child, script), "child\nchild\nlinked\nchild");
    assert_eq!(project.files(), before);

    let grandchild = project.pool.checkout(&project.pool.snapshot(Some(&child)).unwrap(), owner()).unwrap();
    grandchild.prepare_shell(&|| false).unwrap();
    let script =
        "echo grand > packages/lib/index.js; cd node_modules; cat left/* absolute/* linked/*; .bin/tool";
    assert_eq!(project.sh_in(&grandchild, script), "patched\ngrand\nlinked\ngrand");
    assert_eq!(child.finish().unwrap().unwrap().files, ["packages/lib/index.js"]);

    project.sh("echo 2.0 > node_modules/left/more.js; rm -r packages/app/node_modules");
    let next = project.child();
    next.prepare_shell(&|| false).unwrap();
    let script =
        "test ! -e packages/app/node_modules; cd node_modules; test ! -e extra; ls .cache; cat left/*";
    assert_eq!(project.sh_in(&next, script), "x\n1.0\n2.0");
}

fn included_files_come_along_and_stay_out_of_the_change(project: Project) {
    project.sh("echo logs >> .gitignore; mkdir logs; echo secret > .env; echo k > logs/a.key; echo l > logs/log; echo u > u.key");
    fs::write(project.root.join(".worktreeinclude"), "\u{feff}.env \r\n# keys\r\n\r\n*.key\r\n").unwrap();
    let child = project.child();
    project.write_in(&child, "echo mine > u.key");
    child.prepare_shell(&|| false).unwrap();
    assert_eq!(project.sh_in(&child, "cat .env logs/* u.key; : > .gitignore"), "secret\nk\nmine");
    let change = child.finish().unwrap().unwrap();
    assert_eq!(change.files, [".gitignore", "u.key"]);
    if !project.is_git() {
        assert_eq!(project.sh(&format!("jj diff -s -r {}", change.id)), "M .gitignore\nM u.key");
    }
}

fn ignored_files_are_read_where_the_parent_has_them(project: Project) {
    project.sh(&format!("{MONOREPO}; mkdir build; echo log > build/out.log"));
    let child = project.child();
    project.write_in(&child, "echo child > packages/lib/index.js; rm a.txt");
    project.sh("echo later > later.txt");
    let read = |path: &str| fs::read_to_string(child.map_for_read(&project.root.join(path)).unwrap()).ok();
    assert_eq!(read("build/out.log").unwrap(), "log\n");
    assert_eq!(child.map_for_read(&project.root.join("build")).unwrap(), project.root.join("build"));
    assert_eq!(read("node_modules/left/index.js").unwrap(), "1.0\n");
    assert_eq!(read("node_modules/linked/index.js").unwrap(), "linked\n");
    assert_eq!(read("packages/app/node_modules/@acme/lib/index.js").unwrap(), "child\n");
    assert_eq!((read("a.txt"), read("later.txt")), (None, None));

    fs::write(child.map_for_write(&project.root.join(".env")).unwrap(), "KEY=1").unwrap();
    let change = child.finish().unwrap().unwrap();
    assert!(change.notes[0].starts_with("Left out as ignored: .env. Copies are in"), "{:?}", change.notes);
}

#[test]
fn the_list_of_included_files_may_quote_a_space_and_end_lines_in_any_way() {
    let project = Project::new(Flavor::Git);
    project.sh(
        "echo logs >> .gitignore; mkdir logs; cd logs; echo 1 > 'a '; echo 2 > b; echo 3 > c; echo 4 > d",
    );
    fs::write(project.root.join(".worktreeinclude"), "logs/a\\ \r\n\tlogs/b\t\rlogs/c").unwrap();
    assert_eq!(project.sh_in(&project.child(), "cat logs/*"), "1\n2\n3");
}

fn an_ignored_write_is_reported_whatever_else_was_written(project: Project) {
    let repo = project.pool.repo().clone().with_env("GIT_LITERAL_PATHSPECS", "1");
    let child = child_of(&Pool::new(Home::new(&project.top.join("agent")), repo, options()));
    project.sh_in(&child, "mkdir app build");
    for path in ["app/new", "build/out"] {
        fs::write(child.map_for_write(&project.root.join(path)).unwrap(), "x").unwrap();
    }
    project.sh_in(&child, "mv app moved; ln -s moved app");
    let change = child.finish().unwrap().unwrap();
    assert!(change.notes.concat().starts_with("Left out as ignored: build/out."), "{:?}", change.notes);
}

fn the_setup_command_runs_once_in_a_new_workspace(project: Project) {
    let with = |setup: &str| {
        project.pool_at(&project.root, PoolOptions { max_idle: 1, setup: Some(setup.into()), ..options() })
    };
    for _ in 0..2 {
        let child = child_of(&with("mkdir -p build; echo ran >> build/log"));
        child.prepare_shell(&|| false).unwrap();
        child.prepare_shell(&|| false).unwrap();
        assert_eq!(project.sh_in(&child, "cat build/log"), "ran");
        child.finish().unwrap();
    }
    let failure = child_of(&with("echo no network >&2; exit 3")).prepare_shell(&|| false).unwrap_err();
    assert!(failure.to_string().ends_with("exit status: 3\nno network"), "{failure}");
}

#[test]
fn a_dependency_beside_the_checkout_is_found() {
    let project = Project::new(Flavor::Git);
    project.sh(r#"mkdir ../library ../other; echo code > ../library/lib.rs; echo 'x = { path = "../library" }' > Cargo.toml"#);
    assert_eq!(project.sh_in(&project.child(), "test ! -e ../other; cat ../library/lib.rs"), "code");
}

#[test]
fn what_the_user_built_from_uncommitted_files_does_not_reach_a_task() {
    let project = Project::new(Flavor::Git);
    project.sh("mkdir -p src/build lib/build; echo > lib/index.js; echo > src/build/wip.js; echo > lib/build/index.js");
    project.commit();
    project.sh("echo > src/wip.ts");
    let task = project.pool.checkout(&project.pool.snapshot_of_target("main").unwrap(), owner()).unwrap();
    assert_eq!(project.sh_in(&task, "ls */build/*"), "lib/build/index.js");
    assert_eq!(project.sh_in(&project.child(), "ls */build/*"), "lib/build/index.js\nsrc/build/wip.js");
}
