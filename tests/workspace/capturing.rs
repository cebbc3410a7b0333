//! What a child sees, and what its change holds.

use std::fs;

use pi_recursive::workspace::Error;

use crate::project::{Flavor, Project, listing, options, owner};

everywhere!(
    the_child_sees_the_files_as_they_are,
    every_kind_of_file_survives,
    the_childs_own_commits_are_one_change,
    the_parent_amends_while_the_child_runs,
    a_reused_workspace_keeps_only_build_caches,
    children_without_a_shell_share_a_workspace_in_turn,
    an_idle_workspace_is_checked_after_a_while,
    a_resumed_child_ends_with_one_change,
    hostile_configuration_drops_nothing,
    tracked_files_count_although_ignored,
    a_child_that_wrecks_its_repository_loses_nothing,
    sixteen_children_start_at_once,
    a_file_that_git_cannot_store_is_named_and_blocks_no_other,
    object_names_may_be_sha256,
);

pub const EVERY_KIND: &str = r#"
    printf '\000\001\377\r\n' > blob.bin; head -c 3000000 /dev/zero > big.bin
    printf 'one\r\ntwo\r\n' > dos.txt; printf 'one\ntwo\n' > unix.txt
    mv lines.txt 'moved é.txt'; rm src/lib.txt; rmdir src; echo now a file > src
    chmod +x a.txt; ln -s a.txt link; : > empty
    mkdir -p 'sp ace/日本'; echo x > 'sp ace/日本/:"[q]*'; echo y > ./-rf"#;

fn the_child_sees_the_files_as_they_are(project: Project) {
    project.sh(project.either("git switch -qc feature", "jj bookmark create feature"));
    project.sh("echo edited > a.txt; echo new > new.txt; rm lines.txt; head -c 2000000 /dev/zero > big");
    let state = project.either(
        "git --no-optional-locks status -s; git branch -a; cksum .git/index",
        "jj log --ignore-working-copy -r @ -T commit_id",
    );
    let (files, before) = (project.files(), project.sh(state));
    let child = project.child();
    assert_eq!(listing(child.root()), files);
    let uncommitted = project.either("git status -s", "jj diff -s");
    let expected =
        project.either(" M a.txt\n D lines.txt\n?? big\n?? new.txt", "M a.txt\nD lines.txt\nA new.txt");
    assert_eq!(project.sh_in(&child, &format!("{uncommitted} 2> /dev/null")), expected);
    assert!(child.finish().unwrap().is_none());
    assert!(matches!(child.finish(), Err(Error::Finished)));
    assert_eq!(project.files(), files);
    assert_eq!(project.sh(state), before);

    project.sh("echo new.txt >> .gitignore; echo again > a.txt");
    assert_eq!(project.sh_in(&project.child(), "cat a.txt; ls"), "again\na.txt\nbig\nsrc");
}

fn every_kind_of_file_survives(project: Project) {
    let child = project.child();
    project.write_in(&child, EVERY_KIND);
    let made = listing(child.root());
    let change = child.finish().unwrap().unwrap();
    assert_eq!(change.files.len(), 13, "{:?}", change.files);
    assert!(change.files.contains(&"moved é.txt".into()));
    assert!(project.pool.diff(&change.id).unwrap().contains("rename to moved é.txt"));
    project.sh(&format!(
        "cp -R . ../copy; cd ../copy; rm -rf .git .jj; git apply '{}'",
        change.patch_file.display()
    ));
    assert_eq!(listing(&project.top.join("copy")), made);
    assert!(project.pool.apply(&change.id, None).unwrap().applied);
    assert_eq!(project.files(), made);
    assert_eq!(listing(project.child().root()), made);
}

fn the_childs_own_commits_are_one_change(project: Project) {
    let commit = project.either("git add -A; git commit -qm mine", "jj commit -m mine");
    let change = project.change(&format!("echo 1 > one; {commit}; echo 2 > two; {commit}; echo 3 > three"));
    assert_eq!(change.files, ["one", "three", "two"]);
    if project.is_git() {
        assert_eq!(
            project.sh("git for-each-ref --format='%(subject)' refs/rlm"),
            "rlm c1: -- Fix \"it\" $(now)"
        );
        project.sh(&format!("git cherry-pick {}", change.id));
    } else {
        assert!(!project.clutter().contains("mine"), "{}", project.clutter());
        project.sh(&format!("jj squash --from {} -u", change.id));
        assert!(project.pool.changes().unwrap()[0].applied);
        assert_eq!(project.clutter(), "");
    }
    assert_eq!(project.sh("cat one two three a.txt"), "1\n2\n3\na");
}

fn the_parent_amends_while_the_child_runs(project: Project) {
    project.sh("echo first > a.txt");
    let child = project.child();
    project.sh("echo second > a.txt");
    project.sh(project.either("git commit -qa --amend -m amended", "jj squash -u"));
    project.sh_in(&child, "echo child > src/lib.txt");
    let status = project.sh_in(&child, project.either("git status -s", "jj diff -s"));
    assert_eq!(status.split_whitespace().collect::<Vec<_>>(), ["M", "a.txt", "M", "src/lib.txt"]);
    assert_eq!(project.sh_in(&child, "cat a.txt"), "first");
    project.pool.apply(&child.finish().unwrap().unwrap().id, None).unwrap();
    assert_eq!(project.sh("cat a.txt src/lib.txt"), "second\nchild");
    project.sh(project.either("git status", "jj status"));
}

fn a_reused_workspace_keeps_only_build_caches(project: Project) {
    let first = project.child();
    let script = "echo x > a.txt; rm lines.txt; echo n > new; mkdir build hollow; echo c > build/CACHEDIR.TAG
        echo invented > .env; mkdir node_modules; echo invented > node_modules/api.js";
    project.sh_in(&first, &format!("{script}; echo hidden >> .gitignore; echo h > hidden"));
    project.sh_in(&first, project.either("git add new; git bisect start", "jj commit -m x"));
    first.finish().unwrap();
    let second = project.child();
    assert_eq!(second.root(), first.root());
    assert_eq!(project.sh_in(&second, "cat build/CACHEDIR.TAG; rm -r build; ls"), "c\na.txt\nlines.txt\nsrc");
    assert_eq!(listing(second.root()), project.files());
    let status = project.either("git status -s; git status | grep bisect || :", "jj diff -s");
    assert_eq!(project.sh_in(&second, status), "");
    assert!(matches!(first.finish(), Err(Error::Finished)));
    assert!(second.finish().unwrap().is_none());
}

fn children_without_a_shell_share_a_workspace_in_turn(project: Project) {
    let track = project.either("git add -f", "jj file track --include-ignored");
    project.sh(&format!("echo old > .env; {track} .env"));
    project.commit();
    for (script, files) in [
        ("mkdir d; echo 1 > d/one; echo b > a.txt", &["a.txt", "d/one"][..]),
        ("echo hidden >> .gitignore; echo h > hidden", &[".gitignore"]),
        ("rm .env", &[".env"]),
        ("echo new > .env", &[".env"]),
        ("echo a > b.txt", &["b.txt"]),
    ] {
        let child = project.child();
        assert_eq!(listing(child.root()), project.files());
        project.write_in(&child, script);
        let change = child.finish().unwrap().unwrap();
        assert_eq!(change.files, files);
        assert!(
            project.is_git()
                || project.sh(&format!("jj diff --name-only -r {}", change.id)) == files.join("\n")
        );
    }
}

fn an_idle_workspace_is_checked_after_a_while(project: Project) {
    let first = project.child();
    first.finish().unwrap();
    project.write_in(&first, "rm a.txt; echo > stray; : > lines.txt; touch -t 202001010000 ../../../*.idle");
    let second = project.child();
    assert_eq!((second.root(), listing(second.root())), (first.root(), project.files()));
    assert!(second.finish().unwrap().is_none());
}

fn a_resumed_child_ends_with_one_change(project: Project) {
    let first = project.change("echo 1 > one");
    let resume = || project.pool.checkout(&project.pool.snapshot_of(&first.id).unwrap(), owner()).unwrap();
    assert_eq!(resume().finish().unwrap().unwrap().id, first.id);
    let (child, twin) = (resume(), resume());
    project.sh_in(&child, "cp one two");
    let second = child.finish().unwrap().unwrap();
    assert_eq!(second.files, ["one", "two"]);
    assert_eq!(project.pool.changes().unwrap().len(), 1);
    twin.finish().unwrap();
    assert_eq!(project.pool.change(first.id.as_str()).unwrap().id, second.id);
    project.pool.apply(&second.id, None).unwrap();
    assert_eq!(project.sh("cat one two"), "1\n1");
}

fn hostile_configuration_drops_nothing(project: Project) {
    project.sh(r"mkdir ../hooks; cd ../hooks; printf '#!/bin/sh\nexit 1\n' > x; chmod +x x
        for name in pre-commit post-checkout reference-transaction post-index-change; do cp x $name; done");
    let git = format!(
        "[user]\nuseConfigOnly=true\n[core]\nhooksPath={0}/hooks\npager=false\nautocrlf=true\nsafecrlf=true
        ignoreStat=true\nsplitIndex=true\nuntrackedCache=true\nfsmonitor={0}/hooks/x\nquotePath=true
        [color]\nui=always\n[commit]\ngpgSign=true\n[gpg]\nprogram=false\n[diff]\nnoprefix=true\nexternal=false
        [status]\nshowUntrackedFiles=no\n[clean]\nrequireForce=true\n[alias]\nadd=status\n",
        project.top.display()
    );
    let jj = r#"
        ui = { color = "always", pager = "false", paginate = "auto", editor = "false", log-word-wrap = true }
        snapshot = { auto-track = "none()", max-new-file-size = 10, auto-update-stale = true }
        signing = { behavior = "force", backend = "gpg", key = "0", backends.gpg.program = "false" }
        working-copy.exec-bit-change = "ignore"
        revsets.log = "none()"
        revset-aliases."immutable_heads()" = "bookmarks()"
        template-aliases.commit_id = "'no'"
        templates = { commit_trailers = "'Signed-off-by: me'", log = "'x'" }
        aliases = { st = ["abandon"] }
    "#;
    fs::write(project.top.join("gitconfig"), git).unwrap();
    fs::write(project.top.join("jj.toml"), jj).unwrap();
    project.sh("echo not tracked by the user > loose.txt");
    let child = project.child();
    project.sh_in(&child, "test -f loose.txt; printf 'b\\n' > a.txt");
    project.sh_in(&child, EVERY_KIND);
    let change = child.finish().unwrap().unwrap();
    assert_eq!((change.files.len(), &change.notes), (13, &vec![]));
    assert!(project.pool.diff(&change.id).unwrap().starts_with("diff --git a/-rf b/-rf\n"));
    if !project.is_git() {
        let show =
            |revision| project.sh(&format!("jj --ignore-working-copy --color=never file list -r {revision}"));
        assert!(show(change.id.as_str()).contains("big.bin"));
        let patch = format!("jj --ignore-working-copy --color=never diff --git -r {} a.txt", change.id);
        assert!(project.sh(&patch).contains("new mode 100755"));
        assert!(!show("@").contains("loose.txt"));
    }
    project.pool.apply(&change.id, None).unwrap();
    assert_eq!(
        project.sh("cat a.txt dos.txt unix.txt; wc -c < big.bin | tr -d ' '"),
        "b\none\r\ntwo\r\none\ntwo\n3000000"
    );
}

fn tracked_files_count_although_ignored(project: Project) {
    let track = project.either("git add -f", "jj file track --include-ignored");
    project.sh(&format!("mkdir build; echo old > build/kept; echo o > build/out; {track} build/kept"));
    project.commit();
    let change =
        project.change(&format!("echo new >> build/kept; echo f > build/forced; {track} build/forced"));
    assert_eq!(change.files, ["build/forced", "build/kept"]);
    if !project.is_git() {
        assert_eq!(project.sh(&format!("jj diff -s -r {}", change.id)), "A build/forced\nM build/kept");
    }
    project.pool.apply(&change.id, None).unwrap();
    assert_eq!(project.sh("cat build/kept build/forced"), "old\nnew\nf");
}

fn a_child_that_wrecks_its_repository_loses_nothing(project: Project) {
    let change = project.change("echo 1 > one; rm -rf .git .jj; git init -q app; echo 2 > app/two");
    assert_eq!(change.files, ["app/two", "one"]);
    if !project.is_git() {
        assert_eq!(project.sh(&format!("jj diff -s -r {} one", change.id)), "A one");
    }
    assert_eq!(project.change("test ! -e app; echo 3 > three").files, ["three"]);
    project.pool.apply(&change.id, None).unwrap();
    assert_eq!(project.sh("cat one app/two"), "1\n2");
}

fn sixteen_children_start_at_once(project: Project) {
    let other = project.pool_at(&project.root, options());
    let ready = std::sync::Barrier::new(16);
    std::thread::scope(|scope| {
        for number in 0..16 {
            let (pool, ready, project) =
                (if number % 2 == 0 { &project.pool } else { &other }, &ready, &project);
            scope.spawn(move || {
                ready.wait();
                let child = crate::project::child_of(pool);
                project.sh_in(
                    &child,
                    &format!("echo > {number}; {}", project.either("git status", "jj status")),
                );
                let change = child.finish().unwrap().unwrap();
                assert_eq!((change.files, change.notes), (vec![number.to_string()], vec![]));
            });
        }
    });
    assert_eq!(project.pool.changes().unwrap().len(), 16);
    if !project.is_git() {
        assert_eq!(project.sh("jj log --no-graph -r 'all()' -T 'if(divergent, change_id)'"), "");
        assert_eq!(project.clutter().matches("rlm c1").count(), 16);
    }
}

fn a_file_that_git_cannot_store_is_named_and_blocks_no_other(project: Project) {
    let child = project.child();
    project.sh_in(&child, "echo 1 > one; rm lines.txt; mkfifo lines.txt; echo 2 > src/two");
    let change = child.finish().unwrap().unwrap();
    assert_eq!(change.files, ["one", "src/two"]);
    assert!(
        change.notes[0].starts_with("Left out because git cannot store them: lines.txt."),
        "{:?}",
        change.notes
    );
    assert_eq!(project.sh_in(&project.child(), "tail -1 lines.txt"), "80");
}

fn object_names_may_be_sha256(project: Project) {
    project.sh("rm -rf .git .jj; git init -q --object-format=sha256 ../trial");
    if !project.is_git() && project.sh("cd ../trial; jj git init --colocate && echo opened || :").is_empty() {
        return eprintln!("This jj is too old for SHA-256.");
    }
    project.sh(match project.flavor {
        Flavor::Git => "git init -q -b main --object-format=sha256",
        Flavor::Colocated => "git init -q -b main --object-format=sha256; jj git init --colocate",
        Flavor::Jj => "git init -q --bare --object-format=sha256 ../store; jj git init --git-repo ../store",
    });
    project.commit();
    project.sh("echo uncommitted > a.txt");
    let change = project.change("echo child >> a.txt; git log --format=%H | grep -E '^.{64}$'");
    project.pool.apply(&change.id, None).unwrap();
    assert_eq!(project.sh("cat a.txt"), "uncommitted\nchild");
}
