//! The HTML report in headless Chromium. Screenshots are left in `target/tmp/screenshots`.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use crate::*;

/// Holds the report in a frame, which can be narrower than a window, and measures it.
const FRAME: &str = include_str!("frame.html");

fn measure(name: &str, page: &str, width: u32, scheme: &str) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let shots = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("screenshots");
    fs::create_dir_all(&shots).unwrap();
    // Without its policy, so that only the escaping keeps the program's markup from running.
    let page = page.replacen("http-equiv=\"Content-Security-Policy\"", "", 1);
    fs::write(folder.path().join("report.html"), page).unwrap();
    let frame = FRAME.replace("WIDTH", &width.to_string()).replace("SCHEME", scheme);
    fs::write(folder.path().join("frame.html"), frame).unwrap();

    let mut chromium = Command::new(std::env::var_os("CHROMIUM").unwrap_or("chromium".into()));
    chromium
        .args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"])
        .args(["--disable-background-networking", "--disable-component-update"])
        .args(["--allow-file-access-from-files", "--hide-scrollbars", "--dump-dom"])
        .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"))
        .arg(format!("--user-data-dir={}/profile", text(folder.path())))
        .arg(format!("--window-size={width},3600"))
        .arg(format!("--screenshot={}/{name}-{width}-{scheme}.png", text(&shots)))
        .arg(format!("file://{}/frame.html", text(folder.path())));
    let dom = support::succeed(&mut chromium);
    let result = dom.split_once("<output>").and_then(|(_, rest)| rest.split_once("</output>"));
    serde_json::from_str(result.expect(&dom).0).expect(&dom)
}

#[test]
#[ignore = "needs Chromium, on PATH or in $CHROMIUM"]
fn pages_fit_the_screen_and_can_be_read_in_light_and_dark() {
    let demo = finish(&mut gpudiag(&["demo", "--recorded", "--format", "html"])).exits(0).out;
    let pages = [
        ("demo", demo),
        ("full", html::full_page(32)),
        ("candidates", html::page(&job(&["two"], &[]), 1)),
    ];
    for (name, page) in &pages {
        for (width, scheme) in [(1100, "light"), (900, "dark"), (340, "light")] {
            let seen = measure(name, page, width, scheme);
            let number = |key: &str| seen[key].as_f64().unwrap();
            let context = format!("{name}, {width}, {scheme}: {seen}");
            assert!(seen["title"].as_str().unwrap().starts_with("gpudiag: "), "{context}");
            assert_eq!(number("active"), 0.0, "{context}");
            assert!(number("width") <= width.into(), "{context}");
            assert!(number("verdictTop") < 150.0 && number("smallestDrawing") >= 8.0, "{context}");
            assert_eq!(number("brightness") < 0.1, scheme == "dark", "{context}");
            assert!(number("leastContrast") >= 4.5, "{context}");
        }
    }
}
