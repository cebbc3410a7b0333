//! Parsing shell lines, and the three checks that build on it.

use pi_recursive::shell::{self, Output, RedirectKind};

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
