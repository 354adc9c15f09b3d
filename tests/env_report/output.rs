//! What people read, and what they must not.

use crate::tree::Tree;
use crate::workstation::SYSTEM;

#[test]
fn the_text_report() {
    let mut tree = Tree::workstation();
    tree.search_first(SYSTEM);
    tree.set("HOME", &tree.at(""));
    let text = tree.text(&[]).replace(&tree.site, "venv/site-packages");
    let (verdict, facts) = text.split_once("\nDriver\n").unwrap();
    let verdict = verdict.replace("\n     ", " ");
    let (before, rest) = facts.split_once("System\n").unwrap();
    let after = &rest[rest.find("Every copy found").unwrap()..];
    insta::assert_snapshot!(format!("{verdict}\nDriver\n{before}{after}"));
}

#[test]
fn no_format_holds_a_secret_or_a_name() {
    let mut tree = Tree::workstation();
    let uuid = "GPU-0a1b2c3d-0000-1111-2222-333344445555";
    for (name, value) in [
        ("USER", "usr7"),
        ("HOSTNAME", "box3.example.invalid"),
        ("HF_TOKEN", "opensesame"),
        ("TORCH_HUB_TOKEN", "swordfish"),
        ("TORCH_HOME", "/scratch/usr7/box3/opensesame"),
        ("XLA_FLAGS", "--dump=https://me:letmein@store.invalid/x"),
        ("NCCL_COMM_ID", "10.1.2.3:5000"),
        ("CUDA_VISIBLE_DEVICES", uuid),
    ] {
        tree.set(name, value);
    }
    tree.set("HOME", &tree.at(""));
    for format in ["text", "markdown", "json"] {
        let text = tree.text(&["--format", format]);
        for private in [
            "usr7",
            "box3",
            "opensesame",
            "swordfish",
            "letmein",
            "10.1.2.3",
            "0a1b2c3d",
            &tree.at(""),
        ] {
            assert!(!text.contains(private), "{private} in {format}");
        }
        assert!(text.contains("/scratch/<user>/<host>/<redacted>"), "{format}");
    }
    assert!(tree.text(&["--keep-names"]).contains("/scratch/usr7/box3/<redacted>"));
}

#[test]
fn a_users_text_stays_text() {
    let mut tree = Tree::bare();
    tree.set("NCCL_DEBUG", "\x1b[2J\n```\n</details>");
    let escaped = r"NCCL_DEBUG=\u{1b}[2J\n```\n</details>";
    assert!(tree.text(&[]).contains(escaped));
    let markdown = tree.text(&["--format", "markdown"]);
    let (_, fenced) = markdown.split_once("\n````text\n").unwrap();
    assert!(fenced.split_once("\n````\n").unwrap().0.contains(escaped));
}
