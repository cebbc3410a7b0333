//! Parsing shell lines, and the three checks that build on it.

use std::path::Path;

use pi_recursive::base::fault::Fault;
use pi_recursive::text::shell::{self, Confinement, Output, RedirectKind, Refusal, Rules, Verdict};
use proptest::prelude::*;

fn commands(line: &str) -> Vec<String> {
    let parsed = shell::parse(line);
    assert!(!parsed.has_errors, "{line}");
    parsed.commands.iter().map(shell::Command::text).collect()
}

#[test]
fn finds_every_command_however_it_is_nested() {
    for (line, expected) in [
        ("a 1 | b && c; d & e || ! f", &["a 1", "b", "c", "d", "e", "f"][..]),
        ("(a; { b; }); for x in 1; do c; done; f() { d; }", &["a", "b", "c", "d"]),
        ("if a; then b; else c; fi; case x in y) d;; esac", &["a", "b", "c", "d"]),
        ("a $(b) \"`c`\" <(d)", &["b", "c", "d", "a $(b) `c` <(d)"]),
        ("x=$(a) b", &["a", "b"]),
        ("cat <<E | b\n  $(c) `d` \\$(no)\nE", &["c", "d", "cat", "b"]),
        ("cat <<'E' && b\n$(no)\nE", &["cat", "b"]),
        ("bash <<'E'\na\nE", &["bash", "a"]),
        ("bash -euo pipefail -c 'a | b'", &["bash -euo pipefail -c a | b", "a", "b"]),
        ("eval 'a;' b", &["eval a; b", "a", "b"]),
        ("xargs -0 -n 1 -I{} sudo a {}", &["xargs -0 -n 1 -I{} sudo a {}", "a {}"]),
        ("find . -exec a {} \\; -exec b {} +", &["find . -exec a {} ; -exec b {} +", "a {}", "b {}"]),
        ("X=1 sudo -Eu me env -i Y=2 timeout -s 9 5 nice -n 3 nohup a b", &["a b"]),
        ("time (a); command -v b", &["a", "command -v b"]),
        ("a 'b c' \"d\\\"\" e\\ f g\\\nh $'i\\t' # no", &["a b c d\" e f gh i\t"]),
        ("a > f b 2>&1 c", &["a b c"]),
        ("a 1\n\\b 2", &["a 1", "b 2"]),
        ("a ${x#$(b)}", &["b", "a ${x#$(b)}"]),
        ("a `b` `c`", &["b", "c", "a `b` `c`"]),
    ] {
        assert_eq!(commands(line), expected, "{line}");
    }
}

#[test]
fn knows_where_output_goes() {
    use Output::{File, Pipe, Substitution, Terminal};
    for (line, expected) in [
        ("a 2>&1 | b", &[Pipe, Terminal][..]),
        ("a && b > f", &[Terminal, File]),
        ("cd x && a 2>&1 | b", &[Terminal, Pipe, Terminal]),
        ("a | b >> f", &[Pipe, File]),
        ("{ a; b; } &> f; c 2> f", &[File, File, Terminal]),
        ("(a; b) | c", &[Pipe, Pipe, Terminal]),
        ("a $(b) > f", &[Substitution, File]),
        ("cat <<E > f\nx\nE", &[File]),
        ("sh -c 'a' | b", &[Pipe, Pipe, Terminal]),
    ] {
        let outputs: Vec<_> = shell::parse(line).commands.iter().map(|command| command.stdout).collect();
        assert_eq!(outputs, expected, "{line}");
    }
}

#[test]
fn describes_words_and_redirects() {
    let command = shell::parse("/usr/bin/git '$a' \"${b}/c\" $d *.rs < in 2>&1").commands.remove(0);
    assert_eq!(command.program, "git");
    let args: Vec<_> =
        command.args().iter().map(|w| (w.text.as_str(), w.dynamic, w.splits, w.glob)).collect();
    let (y, n) = (true, false);
    assert_eq!(args, [("$a", n, n, n), ("$b/c", y, n, n), ("$d", y, y, n), ("*.rs", n, n, y)]);
    let kinds: Vec<_> = command.redirects.iter().map(|redirect| redirect.kind).collect();
    assert_eq!(kinds, [RedirectKind::Read, RedirectKind::Duplicate]);
}

#[test]
fn broken_and_bottomless_lines_are_errors_but_long_ones_are_not() {
    let deep = format!("{}a{}", "$(".repeat(5000), ")".repeat(5000));
    for line in
        ["echo 'a", "if a; then", "bash -c 'a \"'", &deep, &"eval ".repeat(500), &"xargs ".repeat(500)]
    {
        assert!(shell::parse(line).has_errors, "{line}");
    }
    assert_eq!(commands(&["a"; 2000].join(" && ")).len(), 2000);
}

/// The cases of a table, which has ` ¦ ` or a line end between them.
fn cases(table: &str) -> impl Iterator<Item = &str> {
    table.split(['¦', '\n']).map(str::trim).filter(|case| !case.is_empty())
}

fn denying(pattern: &str) -> Rules {
    Rules::new(&[pattern.to_owned()], &[]).unwrap()
}

#[test]
fn patterns_match_a_command_however_it_is_typed() {
    for (pattern, denied, allowed) in [
        (
            "git push",
            r#"git push ¦ git -C x push origin ¦ /usr/bin/git "push" ¦ a && sudo git push | b ¦ echo $(git push)
               sh -c 'git push' ¦ X=1 git -c a=b --no-pager push ¦ time { git push; } ¦ env -S 'git push'"#,
            r#"git stash push ¦ git --no-pager stash push ¦ echo git push ¦ git commit -m push ¦ git pushy
               git -C "$d" log ¦ "$venv/bin/python" x ¦ $PYTHON -m pytest ¦ x=$y git log"#,
        ),
        (
            "rm -rf *",
            "rm -rf x ¦ rm -fr x ¦ rm x -R -f ¦ rm --recursive --force x ¦ ls | xargs rm -rfv",
            "rm -r x ¦ rm x ¦ rm -- -rf",
        ),
        (
            "git push * --force",
            "git push --force ¦ git push origin main --force ¦ git push -uf origin",
            "git push ¦ git push --force-with-lease",
        ),
        ("rm -r ~", "rm -rf a $HOME/ ¦ rm -r \"${HOME}\"", "rm -r ~/x"),
        ("sudo", "sudo ls ¦ nohup sudo -u me ls ¦ sudo -i", "ls sudo"),
        ("sudo rm", "sudo -u me /bin/rm x", "rm x ¦ sudo ls rm"),
        ("cat *.env", "cat a ./b/.env", "cat env"),
        ("curl * | sh", "curl -s x | sudo sh", "curl x ¦ sh x"),
        ("kubectl delete:*", "kubectl -n prod delete pod", "kubectl get delete"),
        ("cargo publish", "cargo +nightly publish", "cargo test publish"),
        ("find -delete", "find . -delete", "find . -depth -ls -type f"),
        ("HUSKY=0 git commit", "HUSKY=0 git commit -m x", "git commit"),
        (
            "vercel deploy",
            "npx vercel deploy ¦ npx -y vercel@latest deploy ¦ npm exec -- vercel deploy ¦ yarn vercel deploy
             pnpm --filter web exec vercel deploy ¦ npx -c 'vercel deploy' ¦ dotenv -e .env -- npx vercel deploy
             cross-env A=1 vercel deploy ¦ mise exec node@22 -- vercel deploy ¦ direnv exec . vercel deploy",
            "npx vercel dev ¦ npm install vercel deploy ¦ npx echo vercel deploy ¦ yarn add vercel deploy",
        ),
        (
            "twine upload",
            "python3.12 -u -m twine upload x ¦ uv run --with twine python -m twine upload x ¦ uvx twine upload
             conda run -n a twine upload ¦ uv run bash -c 'twine upload' ¦ flock -w 5 lock twine upload
             git rebase -x 'twine upload' main ¦ git -C a submodule foreach 'twine upload' ¦ git bisect run twine upload",
            r#"python a.py -m twine upload ¦ uv add twine upload ¦ uv run --with "$extra" pytest ¦ python -m
               uv run --with 'twine >= 5' pytest ¦ uv run pytest -k "it's" ¦ uv run python -c 'print("a b")'"#,
        ),
        ("*", "ls", "# nothing"),
    ] {
        let rules = denying(pattern);
        for line in cases(denied) {
            assert!(matches!(rules.judge(line), Verdict::Deny { .. }), "{pattern}: {line}");
        }
        for line in cases(allowed) {
            assert_eq!(rules.judge(line), Verdict::Allow, "{pattern}: {line}");
        }
    }
}

#[test]
fn deny_beats_ask_and_doubt_asks() {
    let rules = Rules::new(&["git push".to_owned()], &["npm publish".to_owned()]).unwrap();
    let (pattern, command) = ("git push".to_owned(), "git push origin".to_owned());
    assert_eq!(rules.judge("npm publish; git push origin"), Verdict::Deny { pattern, command });
    assert!(matches!(rules.judge("echo 'a; git push"), Verdict::Deny { .. }));
    for line in cases("npm publish ¦ git $action ¦ $git push ¦ eval \"$line\" ¦ echo 'a") {
        assert!(matches!(rules.judge(line), Verdict::Ask { .. }), "{line}");
    }
    assert!(matches!(rules.judge(&"npx -y env ".repeat(200)), Verdict::Ask { .. }));
    assert_eq!(Rules::default().judge("echo 'a"), Verdict::Allow);
}

#[test]
fn a_bad_pattern_names_its_setting() {
    for pattern in ["", "git 'push", "Bash(git push:*)", "cat > x"] {
        let error = Rules::new(&[], &[pattern.to_owned()]).unwrap_err();
        assert!(error.to_string().contains("setting `ask`"), "{error}");
    }
}

fn isolated(line: &str, checkout: &Path, workspace: &Path) -> Result<(), Refusal> {
    shell::check_isolated(line, &Confinement { checkout, workspace, cwd: &workspace.join("src") })
}

fn in_app(line: &str) -> Result<(), Refusal> {
    isolated(line, Path::new("/srv/app"), Path::new("/srv/pool/1"))
}

#[test]
fn an_isolated_child_cannot_name_the_checkout() {
    let refused = r#"cd /srv/app ¦ echo x > /srv/app/f ¦ cat /srv//pool/../app/f ¦ ls ../../../app ¦ cc -I/srv/app
        cd /srv && rm app/f ¦ d=/srv/app; ls $d ¦ make --directory=/srv/app ¦ env -C /srv/app ls
        python -c "open('/srv/app/f')" ¦ PATH=$PATH:/srv/app/bin x ¦ ls $PWD/../../../app ¦ export D=/srv/app"#;
    for line in cases(refused).chain(["python <<E\nopen('/srv/app/f')\nE"]) {
        assert!(matches!(in_app(line), Err(Refusal::Checkout { .. })), "{line}");
    }
    let allowed = r#"ls /srv/app2 /srv/app.bak '/srv/app copy' /x/srv/app ¦ cat ../f /srv/pool/1/f
        (cd /srv); ls app ¦ cd a/b && ls ../../../app ¦ cd /srv; cd -; ls app ¦ curl http://host/srv/app"#;
    for line in cases(allowed) {
        assert_eq!(in_app(line), Ok(()), "{line}");
    }
    let fault = Fault::from(in_app("cat /srv/app/docs/a.md").unwrap_err()).to_string();
    assert!(fault.ends_with("Use the relative path `../docs/a.md` instead."), "{fault}");
    assert_eq!(in_app("echo 'a; git push"), Err(Refusal::Unparsed));
    assert!(in_app("echo 'a; rm /srv/app/f").is_err());
}

#[test]
fn the_checkout_may_be_the_home_directory() {
    let home = std::env::home_dir().unwrap();
    let check = |line| isolated(line, &home, &home.join(".pi/agent/recursive/pool/1"));
    for line in cases(r#"cat ~/.zshrc ¦ ls "$HOME" ¦ ls ${HOME}/x ¦ cd ¦ ls ../../../../../.."#) {
        assert!(matches!(check(line), Err(Refusal::Checkout { .. })), "{line}");
    }
    for line in cases("ls . .. ¦ cat ~/.pi/agent/recursive/outputs/1 ¦ git diff HEAD~1 ¦ ls $HOMEBREW") {
        assert_eq!(check(line), Ok(()), "{line}");
    }
}

#[test]
fn an_isolated_child_cannot_change_what_is_shared() {
    let refused = "git -C . push ¦ git config --global user.name x ¦ git config --system --unset a.b
        make && bash -c 'git push' ¦ jj git push ¦ jj gerrit upload ¦ jj --color never config set --user a b";
    for line in cases(refused) {
        assert!(matches!(in_app(line), Err(Refusal::Shared { .. })), "{line}");
    }
    let allowed = "git add -A && git commit -m 'git push' ¦ git stash ¦ git stash pop ¦ git pull ¦ git branch -D x
        git tag v1 ¦ git checkout main ¦ git checkout -b x ¦ git config user.name x ¦ git config --global user.name
        git gc ¦ git reset --hard ¦ git push --help ¦ jj undo ¦ jj bookmark set main ¦ jj new main ¦ jj git fetch
        jj config set --repo a b ¦ jj config list --user ¦ jj";
    for line in cases(allowed) {
        assert_eq!(in_app(line), Ok(()), "{line}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_denied_command_is_found_before_any_text(
        rest in r#"(git |jj |sed |cd |eval |sh -c |<<E|\nE\n|\$\(|\$\{|[ -/:-@\[-`{-~aé\n]){0,30}"#
    ) {
        let line = format!("git push\n{rest}");
        prop_assert_ne!(denying("git push").judge(&line), Verdict::Allow);
        prop_assert!(in_app(&line).is_err() && shell::check_read_only(&line, true).is_err());
    }
}
