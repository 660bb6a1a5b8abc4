//! Draws the chart of docs/performance.md, as SVG, from the rows that the other parts print.

use std::fmt::Write;

use crate::servers::{DURABLE, UNSAVED};

/// The measures of the picture, in pixels.
const WIDTH: f64 = 760.0;
const LABELS: f64 = 360.0;
const LONGEST_BAR: f64 = 350.0;
const ROW: f64 = 24.0;

/// One bar for each row that compares a rate with Redis's. All other lines are ignored.
pub fn draw(output: &str) -> String {
    let groups = [
        ("Times as fast as Redis with nothing saved", "#2f6fb7", ratios(output, UNSAVED)),
        ("Times as fast as Redis with appendfsync always", "#b8620e", ratios(output, DURABLE)),
    ];
    let all_rows = groups.iter().flat_map(|(_, _, rows)| rows);
    let highest = all_rows.map(|(_, ratio)| *ratio).fold(0.0, f64::max);
    assert!(highest > 0.0, "give it the output of the parts redis, strict and members");
    let scale = LONGEST_BAR / highest.max(1.0);
    let mut body = String::new();
    let mut y = 0.0;
    let mut add = |element: String| writeln!(body, "{element}").unwrap();
    for (title, colour, rows) in groups {
        y += ROW * 1.5;
        add(format!(r#"<text x="16" y="{y}" font-weight="bold">{title}</text>"#));
        let top = y + 6.0;
        for (work, ratio) in rows {
            y += ROW;
            let bar = ratio * scale;
            let middle = y - 5.0;
            let end = LABELS + bar.max(scale) + 6.0;
            add(format!(r#"<text x="16" y="{y}">{work}</text>"#));
            add(format!(
                r#"<path d="M{LABELS} {middle}h{bar:.1}" stroke="{colour}" stroke-width="16"/>"#
            ));
            add(format!(r#"<text x="{end:.1}" y="{y}">{ratio:.2}</text>"#));
        }
        let x = LABELS + scale;
        let bottom = y + 8.0;
        add(format!(r#"<path d="M{x:.1} {top}V{bottom}" stroke="black" stroke-dasharray="3"/>"#));
        y += ROW;
        add(format!(r#"<text x="{x:.1}" y="{y}" text-anchor="middle">Redis</text>"#));
    }
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="white"/>
{body}</svg>
"#,
        y + ROW / 2.0
    )
}

/// The work and the median ratio of each row that compares a rate with this peer's.
fn ratios<'o>(output: &'o str, peer: &str) -> Vec<(&'o str, f64)> {
    let row = |line: &'o str| match line.split('|').map(str::trim).collect::<Vec<_>>()[..] {
        [_, work, _, other, ratio, _] if other.starts_with(peer) && other.contains("M/s") => {
            Some((work, ratio.split(' ').next()?.parse().ok()?))
        }
        _ => None,
    };
    output.lines().filter_map(row).collect()
}
