//! The html and dot views.

use std::process::Command;

use tiedown::mir::text::{Printer, parse_module};
use tiedown::mir::view::{Page, dot};
use tiedown::{Context, Options, Pipeline};

const TEXT: &str = r#"
function @"</title><script>document.title='ran'</script>\"&amp;\\"(%n: i32, %x: f64) -> f64 {
entry:
    jump loop
loop:
    %i = phi [%n, entry], [%next, loop]
    %sum = phi [%x, entry], [%more, loop]
    %more:f64 = call @"<img src=x>"(%sum)
    %next = sub %i, 1
    switch %next, loop(9), 0, done
done: !cold
    ret %more
}"#;

fn page() -> String {
    let target = tiedown::target("x86_64").unwrap();
    let module = parse_module(TEXT, &[&*target]).unwrap();
    let (f, mut page) = (&module.functions[0], Page::new("<i>title", &module.symbols, &*target));
    page.function(f);
    let mut cx = Context::new(&Pipeline::new(target.clone(), Options::default()));
    cx.transform(f, &mut |name, f| page.pass(name, f)).unwrap();
    page.finish()
}

fn graph() -> String {
    let module = parse_module(TEXT, &[]).unwrap();
    dot(&module.functions, Printer { symbols: Some(&module.symbols), target: None })
}

/// Runs a tool on a file, and gives what it prints.
fn tool(program: &str, args: &[&str], name: &str, contents: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), contents).unwrap();
    let mut command = Command::new(program);
    let output = command.args(args).arg(folder.path().join(name)).current_dir(&folder).output().expect(program);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_page_has_each_pass_and_keeps_names_as_text() {
    let page = page();
    for piece in ["<summary>input ", "<summary>select ", "<summary>allocate ", "scalarise (no change)", "<b>$xmm0</b>"]
    {
        assert!(page.contains(piece), "{piece}");
    }
    assert_eq!(page.matches("<script>").count(), 1);
    assert!(!page.contains("<img") && !page.contains("<i>title"));
}

#[test]
fn the_graph_has_each_edge() {
    let graph = graph();
    assert_eq!(graph.matches(" -> ").count(), 3);
    assert!(graph.contains("f0bb1 -> f0bb1 [label=9];"), "{graph}");
}

#[test]
#[ignore = "needs Graphviz"]
fn graphviz_shows_names_as_they_are() {
    let picture = tool("dot", &["-Tsvg"], "graph.dot", &graph());
    assert!(picture.contains(r"&lt;/script&gt;&quot;&amp;amp;\</text>"), "{picture}");
}

#[test]
#[ignore = "needs Chromium"]
fn clicking_a_register_marks_it_in_every_column() {
    let probe = r#"<script>
        const names = [...document.querySelectorAll("b")], chosen = names.filter(name => name.textContent == "%1");
        const marked = () => names.filter(name => getComputedStyle(name).backgroundColor != "rgba(0, 0, 0, 0)");
        chosen[0].click();
        const facts = [
            document.title == "<i>title",
            marked().length == chosen.length && chosen.every(name => marked().includes(name)),
            new Set(chosen.map(name => name.closest(".pass"))).size > 1,
            [".k0", ".k1"].every(bank => document.querySelector("pre " + bank).getBoundingClientRect().width > 0),
        ];
        chosen[1].click();
        document.body.textContent = `facts: ${facts}, then ${marked().length}`;
    </script>"#;
    let args =
        ["--headless", "--no-sandbox", "--disable-background-networking", "--user-data-dir=profile", "--dump-dom"];
    let dom = tool("chromium", &args, "page.html", &(page() + probe));
    assert!(dom.contains("facts: true,true,true,true, then 0"), "{dom}");
}
