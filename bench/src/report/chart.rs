//! The chart of compile time against run time, and the look that all charts share.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

use super::results::{Axis, Point};

pub const FONT: &str = "sans-serif";

/// A colour for a backend's maker, which colour-blind readers can tell from the others.
pub fn colour_of(backend: &str) -> RGBColor {
    match backend.split(' ').next() {
        Some("Tiedown") => RGBColor(0, 114, 178),
        Some("Cranelift") => RGBColor(230, 159, 0),
        _ => RGBColor(90, 90, 90),
    }
}

/// Draws each backend that has both of its times, if any has.
pub fn draw_tiers<'a>(path: &Path, points: impl Iterator<Item = &'a Point>) -> Result<()> {
    let (compiling, running): (Vec<_>, Vec<_>) = points.partition(|point| point.axis == Axis::Compile);
    let place = |point: &'a Point| {
        let run = running.iter().find(|other| other.backend == point.backend)?;
        Some((&*point.backend, point.time.log2(), run.time))
    };
    let mut places: Vec<_> = compiling.into_iter().filter_map(place).collect();
    places.sort_by(|a, b| a.1.total_cmp(&b.1));
    let (Some(first), Some(last)) = (places.first(), places.last()) else { return Ok(()) };
    let (left, right) = ((first.1 - 0.5).floor(), (last.1 + 0.5).ceil());
    let (best, worst) = places.iter().fold((1.0f64, 1.0f64), |(low, high), it| (low.min(it.2), high.max(it.2)));

    let page = SVGBackend::new(path, (930, 520)).into_drawing_area();
    page.fill(&WHITE)?;
    let mut builder = ChartBuilder::on(&page);
    builder.caption("Compile time against run time, on the corpus. Lower left is better", (FONT, 22));
    builder.margin(16).x_label_area_size(50).y_label_area_size(60);
    let mut chart = builder.build_cartesian_2d(left..right, best - 0.15..worst + 0.15)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.1))
        .label_style((FONT, 16))
        .x_desc("compile time, where Tiedown -O2 is 1")
        .y_desc("run time, where Tiedown -O2 is 1")
        .x_labels((right - left) as usize + 1)
        .x_label_formatter(&|x: &f64| format!("{}", (x.exp2() * 1000.0).round() / 1000.0))
        .draw()?;
    // Labels go above and below in turn, since neighbours may be close.
    chart.draw_series(places.iter().zip([-22, 10].into_iter().cycle()).map(|(&(backend, x, y), down)| {
        let label = Text::new(backend.to_owned(), (-3 * backend.len() as i32, down), (FONT, 16));
        EmptyElement::at((x, y)) + Circle::new((0, 0), 6, colour_of(backend).filled()) + label
    }))?;
    Ok(page.present()?)
}
