//! Aligned columns.

use anstyle::Style;

use super::style::{self, paint};

pub type Row = Vec<(Style, String)>;

/// Remembers its widths, so that the rows of a watch line up with those before them.
pub struct Table {
    /// Taken when it is printed.
    header: Option<Row>,
    widths: Vec<usize>,
    indent: &'static str,
}

impl Table {
    pub fn new(indent: &'static str, titles: &[&str]) -> Self {
        let header = titles.iter().map(|title| (style::FAINT, (*title).to_owned())).collect();
        Self { header: Some(header), widths: vec![0; titles.len()], indent }
    }

    pub fn render(&mut self, rows: Vec<Row>) -> String {
        let rows: Vec<_> = self.header.take().into_iter().chain(rows).collect();
        let width_of = |text: &str| style::line(text).chars().count();
        for row in &rows {
            self.widths.iter_mut().zip(row).for_each(|(width, (_, text))| *width = width_of(text).max(*width));
        }
        let mut table = String::new();
        for row in &rows {
            let mut line = self.indent.to_owned();
            for ((style, text), width) in row.iter().zip(&self.widths) {
                if !text.is_empty() {
                    line += &paint(*style, text);
                }
                line.extend(std::iter::repeat_n(' ', width - width_of(text) + 2));
            }
            table.extend([line.trim_end(), "\n"]);
        }
        table
    }
}
