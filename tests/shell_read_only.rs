//! What the shell of a read-only child runs, and what it refuses.

use pi_recursive::shell;

/// The cases of a table, which has ` ¦ ` or a line end between them.
fn cases(table: &str) -> impl Iterator<Item = &str> {
    table.split(['¦', '\n']).map(str::trim).filter(|case| !case.is_empty())
}

#[test]
fn a_read_only_child_reads() {
    let allowed = r#"git log --oneline -5 | head ¦ cd src && git --no-pager -C .. diff HEAD~1 --stat -- *.rs
        git show HEAD@{1}:f 2>/dev/null ¦ git blame -L1,9 f 2>&1 ¦ git branch -a ¦ git diff --text
        jj log -r '::@' -n 3 ¦ jj diff -s ¦ jj file show -r @- f ¦ wc -l "$CONTEXT" $RLM_PROMPT_FILE *.md
        sed -n 1,9p "$CONTEXT" ¦ sed -n '/^a/,$p;3q' f ¦ sed -E 's/[a-z]+/x/g' ¦ rg -n --pretty x src/*.rs
        cut -d, -f1 < "$CONTEXT" | sort -t, -k1,1nr | uniq -c ¦ find . -name '*.rs' ¦ printf '%s\n' "$x"
        for f in *.md; do echo "$f: $(wc -l < "$f")"; git log -1 -- "$f"; done ¦ timeout 5 jq .a f"#;
    for line in cases(allowed) {
        assert_eq!(shell::check_read_only(line, false), Ok(()), "{line}");
    }
    let recursive = r#"head "$CONTEXT" | rlm_query "Sum up""#;
    assert_eq!(shell::check_read_only(recursive, true), Ok(()));
    assert!(shell::check_read_only(recursive, false).is_err());
}

#[test]
fn a_read_only_child_does_nothing_else() {
    let refused = r#"rm f ¦ ./cat f ¦ echo x > f ¦ > f ¦ echo x >& f ¦ { ls; } >> f ¦ cat <> f ¦ ls | tee f
        echo $(touch f) ¦ cat <(touch f) ¦ echo "${x:-`touch f`}" ¦ X=1 ls ¦ PATH=.; ls ¦ export X=1 ¦ sudo ls
        for PATH in .; do ls; done ¦ ls() { cat; } ¦ echo $((x)) ¦ echo ${x@P} ¦ $x ¦ sh -c ls ¦ ls | xargs cat
        git commit ¦ git -c a=b log ¦ git log --output=f ¦ git diff --outp f ¦ git grep -nO x ¦ git log $x
        git log "$x" ¦ git diff * ¦ git log {--output=f,} ¦ git grep -e -- "$x" ¦ git branch x ¦ git stash
        git config a.b c ¦ git reflog "e$x" ¦ jj new ¦ jj log --config a=b ¦ jj diff --tool x ¦ jj util exec x
        sort -no f ¦ sort --out=f ¦ uniq a b ¦ uniq a* ¦ rg --pre x y ¦ find . -delete ¦ find -- . $x
        sed -i 1d f ¦ sed -n '1w f' ¦ sed 's/a/b/e' ¦ sed 's/[/]/;s/w f/y/' ¦ sed "s/a/$x/" ¦ awk 1
        printf -v PATH . ¦ time -o f ls ¦ echo 'a"#;
    for line in cases(refused).chain([
        "cat <<E\n`touch f`\nE",
        "cat <<E >f\nE",
        "git log --out\\\nput=f",
        "ls\\\n#;rm f",
    ]) {
        assert!(shell::check_read_only(line, true).is_err(), "{line}");
    }
}

#[test]
fn a_here_document_ends_where_the_shell_ends_it() {
    for line in [
        "cat <<E\"OF\"\nEOF\ntouch x\nE\"OF\"",
        "cat <<'E\\OF'\nE\\OF\ntouch x\nEOF",
        "cat <<$'EOF'\nEOF\ntouch x\n$'EOF'",
        "cat <<'EOF'\n EOF\ncat <<X\nEOF\ntouch x\nX",
        "cat <<'EOF'\n\tEOF\ncat <<X\nEOF\ntouch x\nX",
        "cat <<'EOF'\nEOF \ncat <<X\nEOF\ntouch x\nX",
    ] {
        assert!(shell::check_read_only(line, false).is_err(), "{line}");
    }
    for line in [
        "cat <<'EOF'\n$(touch x)\nEOF",
        "cat <<\\EOF\na\nEOF\nls",
        "cat <<\"THE END\"\nTHE END\n",
        "cat <<-EOF\n\ta\n\tEOF\n",
        "echo \"$(cat <<EOF\na\nEOF\n)\"",
    ] {
        assert_eq!(shell::check_read_only(line, false), Ok(()), "{line}");
    }
}
