//! Columns and counts, for what the commands print.

/// Lays rows out in columns. A column widens when later rows need it to, so a table can be printed in pages.
pub struct Columns<const N: usize> {
    widths: [usize; N],
    widest: usize,
}

impl<const N: usize> Columns<N> {
    /// A cell that is longer than `widest` pushes the rest of its own line aside, and widens no other.
    pub fn new(widest: usize) -> Self {
        Self { widths: [0; N], widest }
    }

    /// A line for each row.
    pub fn lines(&mut self, rows: &[[String; N]]) -> String {
        for row in rows {
            for (width, cell) in self.widths.iter_mut().zip(row) {
                *width = cell.chars().count().min(self.widest).max(*width);
            }
        }
        let mut text = String::new();
        for row in rows {
            let padded =
                row.iter().zip(self.widths).map(|(cell, width)| format!("{cell:width$}  "));
            text += padded.collect::<String>().trim_end();
            text += "\n";
        }
        text
    }
}

/// A number with its noun, as in "1 tag" and "2 tags".
pub fn count(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
