//! A bar chart in SVG, which reads on light and dark pages.

use std::time::Duration;

use crate::figures::show;

const WIDTH: usize = 720;
const ROW: usize = 28;
const TITLE: usize = 36;
const LABELS: usize = 170;
/// The longest bar leaves room for its figure.
const LONGEST: f64 = (WIDTH - LABELS - 80) as f64;
const INK: &str = "#768390";
const OURS: &str = "#2f81f7";

/// The first bar is ours. They are drawn from the shortest.
pub fn draw(title: &str, bars: &[(&str, Duration)]) -> String {
    let longest = bars.iter().map(|bar| bar.1).max().unwrap_or_default();
    let mut sorted = bars.to_vec();
    sorted.sort_by_key(|bar| bar.1);
    let draw_bar = |(place, (name, time)): (usize, &(&str, Duration))| {
        let (top, length) = (TITLE + place * ROW, LONGEST * time.div_duration_f64(longest));
        let colour = if *name == bars[0].0 { OURS } else { INK };
        let (baseline, end) = (top + 14, LABELS as f64 + length + 8.0);
        format!(
            "<g fill='{colour}'><text x='{}' y='{baseline}' text-anchor='end'>{name}</text>\
             <rect x='{LABELS}' y='{top}' width='{length:.1}' height='18' rx='2'/>\
             <text x='{end:.1}' y='{baseline}'>{}</text></g>\n",
            LABELS - 10,
            show(*time)
        )
    };
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{}' role='img' \
         font-family='system-ui, sans-serif' font-size='14'>\n<title>{title}</title>\n\
         <text x='{LABELS}' y='18' fill='{INK}' font-weight='600'>{title}</text>\n{}</svg>\n",
        TITLE + bars.len() * ROW,
        String::from_iter(sorted.iter().enumerate().map(draw_bar))
    )
}
