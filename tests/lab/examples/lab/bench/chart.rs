//! The main measures against fleet size, as SVG: a panel for each, with logarithmic axes.

use super::report::{Measure, Report, figure};
use super::{commands, daemon};

const SHOWN: [&str; 9] = [
    daemon::PUSH,
    daemon::REPAIR,
    daemon::MEMORY,
    daemon::FIRST_SYNC,
    daemon::RESTART,
    daemon::PLAN,
    commands::VALIDATE,
    commands::RENDER,
    commands::PLAN_BASE,
];
const COLUMNS: usize = 3;
const WIDTH: f64 = 300.0;
const HEIGHT: f64 = 190.0;
/// The plot's edges within a panel.
const LEFT: f64 = 40.0;
const RIGHT: f64 = 260.0;
const TOP: f64 = 55.0;
const BOTTOM: f64 = 145.0;

pub fn draw(report: &Report) -> String {
    let measures = SHOWN.iter().filter_map(|name| report.measures.iter().find(|measure| measure.name == *name));
    let panels: Vec<_> = measures
        .enumerate()
        .map(|(index, measure)| {
            let (x, y) = ((index % COLUMNS) as f64 * WIDTH, (index / COLUMNS) as f64 * HEIGHT);
            format!("<g transform=\"translate({x} {y})\">\n{}</g>\n", panel(measure))
        })
        .collect();
    let (width, height) = (COLUMNS as f64 * WIDTH, panels.len().div_ceil(COLUMNS) as f64 * HEIGHT + 20.0);
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="11" text-anchor="middle" fill="#222">
<rect width="100%" height="100%" fill="#fff"/>
{}<text x="{}" y="{}" fill="#666">Clusters in the fleet. Both axes are logarithmic; lower is better.</text>
</svg>
"##,
        panels.concat(),
        width / 2.0,
        height - 10.0,
    )
}

/// Maps `values` onto 0 to 1. The scale spans at least a factor of ten, so that noise looks flat.
fn scale(values: impl Iterator<Item = f64> + Clone) -> impl Fn(f64) -> f64 {
    let log = |value: f64| value.max(0.01).log10();
    let low = values.clone().map(log).fold(f64::MAX, f64::min);
    let span = (values.map(log).fold(f64::MIN, f64::max) - low).max(1.0);
    move |value| (log(value) - low) / span
}

fn panel(measure: &Measure) -> String {
    let across = scale(measure.values.keys().map(|size| *size as f64));
    let up = scale(measure.values.values().copied());
    let (mut line, mut marks) = (String::new(), String::new());
    for (size, value) in &measure.values {
        let (x, y) = (LEFT + across(*size as f64) * (RIGHT - LEFT), BOTTOM - up(*value) * (BOTTOM - TOP));
        line += &format!("{x:.1},{y:.1} ");
        marks += &format!(
            r##"<circle cx="{x:.1}" cy="{y:.1}" r="3" fill="#1f6feb"/><text x="{x:.1}" y="{:.1}">{}</text><text x="{x:.1}" y="{}" fill="#666">{size}</text>"##,
            y - 9.0,
            figure(*value, measure.unit),
            BOTTOM + 26.0,
        );
    }
    format!(
        r##"<text x="{}" y="22" font-size="13" font-weight="bold">{}</text>
<path d="M{LEFT} {}H{RIGHT}" stroke="#bbb"/>
<polyline points="{line}" fill="none" stroke="#1f6feb" stroke-width="2"/>
{marks}
"##,
        WIDTH / 2.0,
        measure.name.replace('`', ""),
        BOTTOM + 12.0,
    )
}
