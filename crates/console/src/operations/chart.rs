//! Bars over time, with the same figures as a table. The bars stretch to fit, so their labels are outside the SVG.

use maud::{Markup, html};

use super::span::Span;

/// Of the SVG's own units.
const SLOT_WIDTH: usize = 10;
const HEIGHT: f64 = 100.0;
/// So that a little never looks like nothing.
const LEAST_HEIGHT: f64 = 1.5;

pub struct Chart {
    pub title: &'static str,
    pub span: Span,
    /// Stacked, with the first at the bottom.
    pub series: Vec<Series>,
    pub format: fn(f64) -> String,
}

pub struct Series {
    pub name: &'static str,
    pub class: &'static str,
    /// One for each step of the span.
    pub values: Vec<f64>,
}

impl Chart {
    /// `total` stands beside the title.
    pub fn draw(&self, total: Markup) -> Markup {
        let labels = self.span.labels();
        let sums: Vec<f64> = (0..labels.len()).map(|at| self.sum_below(self.series.len(), at)).collect();
        let (peak_at, peak) =
            sums.iter().copied().enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default();
        let top = round_up(peak);
        let unit = if self.span.is_by_day() { "day" } else { "hour" };
        let summary = match peak > 0.0 {
            true => format!(
                "{} by the {unit}. The most was {}, for {} UTC.",
                self.title,
                (self.format)(peak),
                labels[peak_at]
            ),
            false => format!("{} by the {unit}: none.", self.title),
        };
        html! {
            figure.card.chart data-key=(self.title) {
                figcaption { h2 { (self.title) } span.total { (total) } }
                div.plot {
                    div.scale aria-hidden="true" { span { @if peak > 0.0 { ((self.format)(top)) } } span { "0" } }
                    svg role="img" aria-label=(summary)
                        viewBox=(format!("0 0 {} {HEIGHT}", labels.len() * SLOT_WIDTH)) preserveAspectRatio="none"
                    {
                        @for (at, label) in labels.iter().enumerate() { (self.bar(at, label, top)) }
                    }
                    div.times aria-hidden="true" {
                        span { (labels[0]) }
                        span { (labels[labels.len() / 2]) }
                        span { (labels[labels.len() - 1]) " UTC" }
                    }
                }
                details {
                    summary {
                        "Figures" span.spoken { " of " (self.title) }
                        @if self.series.len() > 1 {
                            span.legend aria-hidden="true" {
                                @for series in &self.series { span class=(series.class) { (series.name) } }
                            }
                        }
                    }
                    (self.figures(&labels))
                }
            }
        }
    }

    fn sum_below(&self, level: usize, at: usize) -> f64 {
        self.series[..level].iter().fold(0.0, |sum, series| sum + series.values[at])
    }

    fn bar(&self, at: usize, label: &str, top: f64) -> Markup {
        let height_of = |level| match self.sum_below(level, at) {
            sum if sum > 0.0 => (sum / top * HEIGHT).max(LEAST_HEIGHT),
            _ => 0.0,
        };
        html! {
            g {
                title {
                    (label) " UTC"
                    @for series in &self.series { "\n" (series.name) ": " ((self.format)(series.values[at])) }
                }
                rect.slot x=(at * SLOT_WIDTH) width=(SLOT_WIDTH) height=(HEIGHT) {}
                @for (level, series) in self.series.iter().enumerate().filter(|(_, series)| series.values[at] > 0.0) {
                    @let (from, to) = (height_of(level), height_of(level + 1));
                    rect class=(series.class) x=(at * SLOT_WIDTH + 1) width=(SLOT_WIDTH - 2)
                        y=(format!("{:.2}", HEIGHT - to)) height=(format!("{:.2}", to - from)) {}
                }
            }
        }
    }

    fn figures(&self, labels: &[String]) -> Markup {
        html! {
            table {
                thead { tr { th { "From, in UTC" } @for series in &self.series { th.number { (series.name) } } } }
                tbody {
                    @for (at, label) in labels.iter().enumerate().rev() {
                        tr {
                            td { (label) }
                            @for series in &self.series { td.number { ((self.format)(series.values[at])) } }
                        }
                    }
                }
            }
        }
    }
}

pub fn whole(number: f64) -> String {
    crate::frame::text::count(number.round() as i64)
}

/// To a number with one significant digit.
fn round_up(number: f64) -> f64 {
    if number <= 0.0 {
        return 1.0;
    }
    let unit = 10_f64.powf(number.log10().floor());
    (number / unit).ceil() * unit
}
