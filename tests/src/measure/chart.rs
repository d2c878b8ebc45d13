//! Draws ratios as bars from the baseline, on a logarithmic axis.

use super::Ratio;

const WIDTH: f64 = 1_060.0;
const ROW: f64 = 30.0;
const TOP: f64 = 50.0;
const AXIS_LEFT: f64 = 450.0;
const AXIS_WIDTH: f64 = 530.0;

pub(super) fn draw(ratios: &[Ratio]) -> String {
    let rows: Vec<_> =
        ratios.iter().filter_map(|ratio| Some((ratio, ratio.target_speed()?))).collect();
    let powers = || rows.iter().flat_map(|(ratio, target)| [ratio.speed(), *target]).map(f64::log2);
    let least = powers().fold(-1.0, f64::min).floor();
    let most = powers().fold(1.0, f64::max).ceil();
    let x = |speed: f64| (AXIS_LEFT + AXIS_WIDTH * (speed.log2() - least) / (most - least)).round();
    let bottom = TOP + ROW * rows.len() as f64;
    let height = bottom + ROW;

    let mut svg = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="13">"#
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.to_owned(),
        text(
            10.0,
            25.0,
            "start",
            "Speed, in multiples of the baseline's. A black mark is the target.",
        ),
    ];
    for speed in (least as i32..=most as i32).map(|power| 2f64.powi(power)) {
        svg.push(rectangle(x(speed), TOP, 1.0, bottom - TOP, "lightgray"));
        svg.push(text(x(speed), bottom + 18.0, "middle", &format!("{speed}×")));
    }
    for (index, &(ratio, target)) in rows.iter().enumerate() {
        let y = TOP + ROW * index as f64;
        let speed = ratio.speed();
        let from = x(speed.min(1.0));
        let to = x(speed.max(1.0));
        let colour = if speed >= target { "steelblue" } else { "darkorange" };
        svg.extend([
            text(AXIS_LEFT - 15.0, y + 19.0, "end", &ratio.work),
            rectangle(from, y + 7.0, (to - from).max(1.0), 16.0, colour),
            rectangle(x(target) - 1.0, y + 3.0, 2.0, 24.0, "black"),
            text(WIDTH - 10.0, y + 19.0, "end", &format!("{speed:.2}×")),
        ]);
    }
    svg.join("\n") + "\n</svg>\n"
}

fn text(x: f64, y: f64, anchor: &str, text: &str) -> String {
    format!(r#"<text x="{x}" y="{y}" text-anchor="{anchor}">{text}</text>"#)
}

fn rectangle(x: f64, y: f64, width: f64, height: f64, colour: &str) -> String {
    format!(r#"<rect x="{x}" y="{y}" width="{width}" height="{height}" fill="{colour}"/>"#)
}
