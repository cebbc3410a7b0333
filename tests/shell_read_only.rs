//! What the shell of a read-only child runs, and what it refuses.

use pi_recursive::text::shell;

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
        for PATH in .; do ls; done ¦ ls() { cat; } ¦ echo $((x)) ¦ echo ${x@P} ¦ $x ¦ sh -c ls ¦ ls | xargs rm
        git commit ¦ git -c a=b log ¦ git log --output=f ¦ git diff --outp f ¦ git grep -nO x ¦ git log $x
        git log "$x" ¦ git diff * ¦ git log {--output=f,} ¦ git grep -e -- "$x" ¦ git branch x ¦ git stash
        git config a.b c ¦ git reflog "e$x" ¦ jj new ¦ jj log --config a=b ¦ jj diff --tool x ¦ jj util exec x
        sort -no f ¦ sort --out=f ¦ uniq a b ¦ uniq a* ¦ rg --pre x y ¦ find . -delete ¦ find -- . $x
        sed -i 1d f ¦ sed -n '1w f' ¦ sed 's/a/b/e' ¦ sed 's/[/]/;s/w f/y/' ¦ sed "s/a/$x/" ¦ awk -f x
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

/// Lines that compute, each with what it prints beside a file `f` of `a 3`, `b 4` and `c 5`.
const COMPUTING: &str = r#"
    test -f f && [ -d . ] && [ ! -e g ] && echo yes ⇒ yes
    if [ "$(cat f)" != "" -a \( 2 -gt 1 \) ]; then echo yes; fi ⇒ yes
    for x in f g; do [ -s "$x" ] || echo "$x"; done ⇒ g
    n=$(wc -l < f); [ $n -eq 3 ] && [ $(grep -c a f) -lt $((n + 1)) ] && echo yes ⇒ yes
    a=x; b=x; [ "$a" = "$b" ] && echo same ⇒ same
    echo $((1 + 2 * (3 - 1))) "$((0x10 << 1))" $((7 > 3 ? 10#08 : 0)) $(( (1+1) ** 3 )) ⇒ 5 32 8 8
    s=0; for i in $(seq 3) {4..5}; do s=$((s + i)); done; echo $((${s} * $s)) ⇒ 225
    for ((i = 0; i < 3; i++)); do printf %s $((i * i)); done ⇒ 014
    i=0; while [ $i -lt 3 ]; do i=$((i+1)); done; echo $i ⇒ 3
    w=abc; echo $(( ${#w} + $(cat f | wc -w) + $(head -1 f | tr -dc 0-9) + $(expr 2 \* 3) )) ⇒ 18
    echo $(( ($(date -u -d 2024-03-01 +%s) - $(date -ud '2024-02-01' +%s)) / 86400 )) ⇒ 29
    d=@86400; date --utc --date="$d" +%F; date -u -d "$d" -I ⇒ 1970-01-02 1970-01-02
    awk '{ s += $2 } END { print s, s / NR, (s + 3) / 5 }' f ⇒ 12 4 3
    awk '$2 > 3 && $1 ~ /^(b|c)$/ || NR >= 9 { print $1 }' f ⇒ b c
    awk -F' ' -v least="$(echo 4)" '$2 >= least { n++ } END { printf("%d > %s|\n", n, (n > 1 ? "x" : "y")) }' f ⇒ 2 > x|
    awk '{ print $1; if ($2 > 4) print "system" } # print > "f"' f ⇒ a b c system
    awk '{ gsub(/[^\/a-b]|"/, ""); t = length($0); t /= 1; n[NR] = t } END { print n[1] / 1 }' f ⇒ 1
    for x in f; do awk -- 'END { print NR }' "$x"; done ⇒ 3
    echo f | xargs wc -l; printf 'f\0' | xargs -0 -r -n1 grep -c a; echo 1 2 | xargs ⇒ 3 f 1 1 2
    echo f | xargs -I{} sed -n 2p ./{}; echo f | xargs sort -r -- | head -1 ⇒ b 4 c 5
    echo f | xargs awk -- 'NR == 1' ⇒ a 3
    wc -l $(ls) ⇒ 3 f"#;

#[test]
fn a_read_only_child_computes() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("f"), "a 3\nb 4\nc 5\n").unwrap();
    for (line, expected) in cases(COMPUTING).map(|case| case.split_once(" ⇒ ").unwrap()) {
        assert_eq!(shell::check_read_only(line, false), Ok(()), "{line}");
        // The options of `date` are GNU's.
        if cfg!(target_os = "linux") {
            assert_eq!(
                run(line, dir.path()).split_whitespace().collect::<Vec<_>>().join(" "),
                expected,
                "{line}"
            );
        }
    }
    let allowed = r#"echo 'scale=2; 1/3' | bc -l ¦ date ¦ date -j -f %F 2024-01-01 +%s ¦ date -v-1d +%F
        git diff $(git merge-base main HEAD) ¦ git log --oneline "$(git rev-parse --short HEAD~3)"..HEAD
        for c in $(git log -n 5 --format=%h); do git show --stat $c; git show $c:README.md; done
        n=3; git log -n $n ¦ echo $(($(git rev-list --count HEAD) - 1)) ¦ git ls-files | xargs git log -1 --
        git ls-files | xargs rg -e TODO -nc -- ¦ awk -F, 'NR > 1 { print $2 }' "$CONTEXT" logs/*.csv"#;
    for line in cases(allowed).chain([
        "awk '\n/a/ {\n  print $1,\n    $2\n  if ($2 > 1) n++\n}\n/b/' f",
        "ls\n[ -f f ]\n[ -d g ]",
        "cat <<E\n$((1 + 2))\nE",
    ]) {
        assert_eq!(shell::check_read_only(line, false), Ok(()), "{line}");
    }
}

fn run(line: &str, dir: &std::path::Path) -> String {
    let mut bash = std::process::Command::new("bash");
    String::from_utf8(bash.args(["-c", line]).env_remove("CONTEXT").current_dir(dir).output().unwrap().stdout)
        .unwrap()
}

/// Lines that look like computing. Each creates the file `made`, which the test confirms.
const WRITING: &str = r##"
    [ a > made ] ¦ [ a = b ] || touch made ¦ [ a || touch made ] ¦ test -v 'a[$(touch made)]'
    o=-v; [ "$o" 'a[$(touch made)]' ] ¦ o=-v; x='a[$(touch made)]'; e=; [ "$o" $e "$x" ]
    x='-v a[$(touch${IFS}made)]'; [ $x ] ¦ [ {-v,'a[$(touch made)]'} ] ¦ [ $'\x2dv' 'a[$(touch made)]' ]
    x='a[$(touch made)]'; [[ $x -eq 1 ]] ¦ x='a[$(touch made)]'; ((x)) ¦ x='a[$(touch made)]'; echo $[x]
    x='a[$(touch made)]'; echo $((x)) ¦ x='a[$(touch made)]'; echo "$(($x + 1))" ¦ echo $((a[$(touch made)]))
    x=1; y=2; for i in 1 2 3; do echo $((x)); x=$y; y='a[$(touch made)]'; done
    y='a[$(touch made)]'; x=y; echo $((x)) ¦ x=1; x+='+a[$(touch made)]'; echo $((x))
    x=1; n=1; x1='a[$(touch made)]'; echo $((x$n)) ¦ x=1; x1='a[$(touch made)]'; echo $((x$((1))))
    x=1; n=; xx='a[$(touch made)]'; echo $((x${n}x)) ¦ _=1; echo 'a[$(touch made)]'; echo $((_))
    ls='a[$(touch made)]'; echo $((ls)) ¦ x='a[$(touch made)]'; for ((i = x; i < 1; i++)); do :; done
    x='a[$(touch made)]'; echo $((x = x)) ¦ echo $(($(cat code))) ¦ x=$(<code); echo $((x))
    x=$(cat code; wc -l < code); echo $((x)) ¦ x=$(cat code 2>&1 >&2 | wc -l; cat code); echo $((x))
    x=$(date '+a[$(touch made)]'); echo $((x)) ¦ x=$(seq -s '+a[$(touch made)]+' 2); echo $((x))
    x=$(expr 'a[$(touch made)]'); echo $((x)) ¦ x="$(echo 1)+$(cat code)"; echo $((x))
    for x in 1 'a[$(touch made)]'; do echo $((x)); done ¦ echo $((1)); echo $((touch made) )
    awk 'BEGIN { system("touch made") }' ¦ awk 'BEGIN { print 1 > "made" }' ¦ awk 'BEGIN { printf("a") >> "made" }'
    awk 'BEGIN { print 1 | "touch made" }' ¦ awk 'BEGIN { "touch made" | getline }' ¦ awk 'BEGIN { print (1)(2) > "made" }'
    awk 'BEGIN { x = 1system("touch made") }' ¦ awk 'BEGIN { x = 4 / 2; print x > "made"; y = 4 / 2 }'
    awk 'BEGIN { print /;/ > "made" }' ¦ awk 'BEGIN { print ";}\"#" > "made" }' ¦ awk -f program
    awk '/"/; { system("touch made") } /"/' code
    p=$(cat program); awk "$p" ¦ awk -W exec program ¦ e=; awk -F"$e" 1 'BEGIN { system("touch made") }'
    v='a=1 -f program'; awk -v $v 1 ¦ awk -v -v -f program; awk -v a=1 -f program
    echo made | xargs touch ¦ echo -o made code | xargs sort ¦ echo code made | xargs uniq ¦ echo touch made | xargs env
    echo -omade | xargs -I{} sort {} code ¦ echo touch | xargs -I cat env cat made ¦ echo touch made | xargs timeout 5
    echo touch made | xargs xargs ¦ echo 'w made' | xargs -I% sed -n % code ¦ echo 'w made' | xargs -I p sed -n p code
    echo -omade | xargs -I{} -L1 sort code ¦ echo . -fprint made | xargs find ¦ xargs -a code sh -c 'touch made'
    xargs -0 -a program awk -- ¦ sort $(echo -omade) code
    git init -q r; cd r; git diff --no-index $(git rev-parse --output=../made) . .
    awk -F $CONTEXT 1 'BEGIN { system("touch made") }' ¦ awk -F "$@" 1 'BEGIN { system("touch made") }'
    x=$(y=>(cat code); echo); echo $((x)) ¦ x=$(cat code {y}>/dev/null); echo $((x))
    x='a[$(touch made)]'; echo {b[x]}>/dev/null"##;

#[test]
fn computing_cannot_write_or_run_a_program() {
    let multiline = [
        "awk 'BEGIN { print 1,\n2 > \"made\" }'",
        "awk 'BEGIN { print 1, # ;\n\n2 > \"made\" }'",
        "awk 'BEGIN { print 1 \\\n> \"made\" }'",
        "x='a[$(touch made)]'; cat <<E\n$((x))\nE",
    ];
    for line in cases(WRITING).chain(multiline) {
        assert!(shell::check_read_only(line, true).is_err(), "{line}");
        if cfg!(target_os = "linux") {
            let dir = tempfile::tempdir().unwrap();
            std::fs::write(dir.path().join("code"), "a[$(touch made)]\n").unwrap();
            std::fs::write(dir.path().join("program"), "BEGIN { system(\"touch made\") }").unwrap();
            run(line, dir.path());
            assert!(dir.path().join("made").exists(), "{line}");
        }
    }
}

/// These would change the machine, or work in only some shells and awks, so they are not run.
#[test]
fn computing_sets_no_clock_or_setting_and_no_awk_differs_on_it() {
    let refused = r#"date -s now ¦ date --set=now ¦ date --s now ¦ date -us now ¦ date 010100002030 ¦ date "$x"
        date -d $x ¦ date -f %F 2030-01-01 ¦ date -d -j 0101 ¦ date -I 0101 ¦ date +$x ¦ date -- 0101 ¦ ls | xargs date
        echo $((PATH = 0)) ¦ echo $((path = 0)) ¦ for ((IFS = 0; ; )); do :; done ¦ echo $((HOME)) ¦ n=1; ((n > 3))
        x=$(wc -l *); echo $((x)) ¦ x=$(grep -c a *); echo $((x)) ¦ x=$(wc -l 2>&1 < "$f"); echo $((x))
        x='$(wc -l < f '"$y"')'; [ $x ] ¦ x=$(git rev-parse HEAD); echo $((x)) ¦ dc -e '!ls'
        gawk -i inplace 1 f ¦ gawk -o 1 ¦ awk 1 -f g ¦ awk 1 * ¦ awk '@load "x"' ¦ awk '{ f = "sys" "tem"; @f("x") }'
        awk '{ print |& "x" }' ¦ awk '{ awk::system("x") }' ¦ awk 1 /inet/tcp/0/host/80 ¦ awk '/[/]"/; { system("x") } #"'
        awk '{ if (1) /"/; system("x") } #"' ¦ awk '{ length /"/; system("x") } #"' ¦ awk '{ (1) /="/; system("x") } #"'
        awk '{ for (print > "f"; ; ) x }' ¦ awk '{ print a[1] > "f" }' ¦ awk '{ switch (1) { case /"/: system("x") } } #"'
        awk 'BEGIN { x = 1; x++ / 2; system("touch made"); x / 1 }' ¦ xargs sort -t --
        xargs -p cat ¦ xargs --process-slot-var=PATH cat ¦ xargs -i sort {} ¦ xargs -I/ sort "$CONTEXT" ¦ xargs git
        xargs git log ¦ xargs -I{} git {} ¦ xargs -I{} {} ¦ xargs $x cat ¦ xargs -n $x cat ¦ xargs printf ¦ xargs rg x
        git -C $CONTEXT log commit ¦ jj -R $CONTEXT log new ¦ echo {PATH}>/dev/null; ls
        n=; git grep -e $n -- "$x" ¦ n=; git -C $n log commit ¦ n=; jj -R $n log new ¦ n=1; git branch $n
        git log $(git log --format=%s) ¦ git log $(git rev-parse 'a --output=f') ¦ n=; git log $n--output=f"#;
    for line in cases(refused).chain(["awk 'BEGIN { sys\\\ntem(\"x\") }'"]) {
        assert!(shell::check_read_only(line, true).is_err(), "{line}");
    }
}

#[test]
fn only_a_time_zone_or_a_locale_may_be_set_for_a_command() {
    for line in cases("TZ=Asia/Tokyo date -d @0 ¦ LC_ALL=C sort f | LANG=en_US.UTF-8 uniq -c") {
        assert_eq!(shell::check_read_only(line, false), Ok(()), "{line}");
    }
    for line in
        cases("TZ=$x date ¦ LC_ALL=C touch f ¦ LC_ALL=C PATH=. sort f ¦ LANG=zh_CN.GBK awk 1 f ¦ TZ=UTC")
    {
        assert!(shell::check_read_only(line, false).is_err(), "{line}");
    }
}
