//! Draws the sweeps, one panel for each kernel.

use std::path::Path;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use super::{Column, SIZES, Sweep};
use crate::backend::Backend;
use crate::report::chart::{FONT, colour_of};

const PANEL: (u32, u32) = (310, 230);
const PANELS_ACROSS: usize = 3;

pub fn draw_all(folder: &Path, sweeps: &[(&str, Sweep)]) -> Result<()> {
    let charts: [(&str, Column); 3] = [
        ("spills", ("Executed spills and reloads in one call, for each live value", |it| Some(it.stack_accesses()))),
        ("run", ("Nanoseconds for one call, for each live value", |it| it.run_ns)),
        ("compile", ("Microseconds to compile, for each live value", |it| Some(it.compile_us))),
    ];
    for (name, column) in charts {
        let path = folder.join(format!("pressure-{name}.svg"));
        draw(&path, column, name == "compile", sweeps)?;
        eprintln!("wrote {}", path.display());
    }
    Ok(())
}

fn draw(path: &Path, (title, figure): Column, logarithmic: bool, sweeps: &[(&str, Sweep)]) -> Result<()> {
    let sweeps: Vec<_> = sweeps.iter().filter(|(_, sweep)| figure(&sweep[0].1[0]).is_some()).collect();
    let rows = sweeps.len().div_ceil(PANELS_ACROSS).max(1);
    let size = (PANEL.0 * PANELS_ACROSS as u32, PANEL.1 * rows as u32 + 64);
    let page = SVGBackend::new(path, size).into_drawing_area();
    page.fill(&WHITE)?;
    let (head, body) = page.split_vertically(64);
    head.draw(&Text::new(title, (12, 10), (FONT, 22)))?;
    for (x, backend) in (12..).step_by(150).zip([Backend::O2, Backend::Speed, Backend::LlcO2]) {
        let (name, colour) = (backend.full_name(), colour_of(backend.full_name()));
        head.draw(&PathElement::new([(x, 46), (x + 22, 46)], colour.stroke_width(3)))?;
        head.draw(&Text::new(name, (x + 28, 40), (FONT, 16)))?;
    }
    for (panel, (name, sweep)) in body.split_evenly((rows, PANELS_ACROSS)).iter().zip(sweeps) {
        let line = |(backend, points): &(Backend, Vec<super::Point>)| {
            let point = |(size, point)| {
                let each = figure(point)? / size as f64;
                Some(((size as f64).log2(), if logarithmic { each.max(1.0).log10() } else { each }))
            };
            (*backend, SIZES.into_iter().zip(points).filter_map(point).collect())
        };
        draw_panel(panel, name, logarithmic, &sweep.iter().map(line).collect::<Vec<_>>())?;
    }
    Ok(page.present()?)
}

type Line = (Backend, Vec<(f64, f64)>);

fn draw_panel(panel: &DrawingArea<SVGBackend<'_>, Shift>, name: &str, logarithmic: bool, lines: &[Line]) -> Result<()> {
    let highest = lines.iter().flat_map(|(_, points)| points).map(|point| point.1).fold(0.1, f64::max);
    let top = if logarithmic { highest.ceil() } else { highest * 1.1 };
    let mut builder = ChartBuilder::on(panel);
    builder.caption(name, (FONT, 17)).margin(10).x_label_area_size(34).y_label_area_size(36);
    let mut chart = builder.build_cartesian_2d(2.0..8.0, 0.0..top)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.1))
        .label_style((FONT, 14))
        .x_desc("live values")
        .x_labels(7)
        .y_labels(if logarithmic { top as usize + 1 } else { 6 })
        .x_label_formatter(&|x: &f64| format!("{}", x.exp2()))
        .y_label_formatter(&|&y| format!("{}", if logarithmic { 10f64.powf(y) } else { (y * 100.0).round() / 100.0 }))
        .draw()?;
    // Tiedown's line goes on top.
    for (backend, points) in lines.iter().rev() {
        let colour = colour_of(backend.full_name());
        chart.draw_series(LineSeries::new(points.iter().copied(), colour.filled().stroke_width(2)).point_size(2))?;
    }
    Ok(())
}
