//! The status page in a real browser.

use std::process::Command;

use super::*;

/// With `SCREENSHOT=path`, this also makes the picture in the manual.
#[test]
#[ignore = "needs Chromium and Playwright"]
fn the_status_page_shows_thousands_of_tags_as_text() {
    let tags: String = (0..3000).map(|n| format!("[tags.'tenant:{n:04}']\n")).collect();
    let own = "[tags.order]\n[tags.message]\nkind = 'snowflake'\n[tags.invoice]\nmax = 999999\n[users.default]\npassword = 'p'\nrole = 'admin'\n";
    let node = Node::run(&format!("{}{own}{tags}", http::HTTP));
    let mut client = node.client();
    client.expect(
        "AUTH p => OK\nSET invoice 870000 => OK\nNEXTIDS <script>alert(1)</script> 10 => […]",
    );
    let mut browser = Command::new("node");
    browser
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/page/check.cjs"))
        .arg(format!("http://{}/", node.logged_address("http")));
    let browser = std::thread::spawn(move || support::process::run(&mut browser));
    let started = Instant::now();
    while !browser.is_finished() && started.elapsed() < Duration::from_secs(300) {
        let wave = (started.elapsed().as_secs_f64() / 4.0).sin() + 1.5;
        client.call(&format!("NEXTIDS order {}", (wave * 800.0) as u32));
        client.call(&format!("NEXTIDS message {}", (200.0 / wave) as u32));
        std::thread::sleep(Duration::from_millis(20));
    }
    assert_eq!(browser.join().unwrap(), "ok\n");
}
