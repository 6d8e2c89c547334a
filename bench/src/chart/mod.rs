//! Writes charts as SVG. Positions are percentages, so a chart fits any box and its text keeps
//! its size. Colours and strokes are left to a style sheet, by each shape's class.

mod axis;

use std::fmt;

pub use self::axis::Axis;

/// Beyond this many labels along the bottom, every other one has the class `minor`.
const NARROW_LABELS_MAX: usize = 5;

/// In the values of the two axes.
pub type Point = [f64; 2];

pub enum Shape {
    /// `None` leaves a gap.
    Path(Vec<Option<Point>>),
    Line(Point, Point),
    /// Between opposite corners.
    Rect(Point, Point),
    Dot(Point),
    /// `shift` is in pixels, to the right.
    Text {
        at: Point,
        shift: f64,
        text: String,
    },
}

pub struct Chart {
    x: Axis,
    y: Axis,
    /// Each with its class. Later ones lie on top.
    shapes: Vec<(String, Shape)>,
}

impl Shape {
    pub fn text(at: Point, shift: f64, text: &str) -> Self {
        let text = text.to_owned();
        Self::Text { at, shift, text }
    }
}

impl Chart {
    pub fn new(x: Axis, y: Axis) -> Self {
        let shapes = Vec::new();
        Self { x, y, shapes }
    }

    pub fn x(&self) -> &Axis {
        &self.x
    }

    pub fn y(&self) -> &Axis {
        &self.y
    }

    pub fn add(&mut self, class: &str, shape: Shape) {
        self.shapes.push((class.to_owned(), shape));
    }

    /// For an HTML page, whose style sheet gives it its size. Its labels lie outside that.
    pub fn inline(&self, title: &str) -> String {
        let title = escape(title);
        format!("<svg role=\"img\" aria-label=\"{title}\">\n{self}</svg>")
    }

    /// From the top left.
    fn percent(&self, [x, y]: Point) -> Point {
        [self.x.percent(x), 100.0 - self.y.percent(y)]
    }

    fn draw(&self, f: &mut fmt::Formatter<'_>, class: &str, shape: &Shape) -> fmt::Result {
        match shape {
            Shape::Path(points) => {
                // A path knows no percentages, so it gets a box of 100 by 100 that is stretched.
                let open = r#"<svg viewBox="0 0 100 100" preserveAspectRatio="none">"#;
                write!(f, r#"{open}<path class="{class}" d=""#)?;
                for stretch in points.split(Option::is_none) {
                    for (index, &point) in stretch.iter().flatten().enumerate() {
                        let command = if index == 0 { 'M' } else { 'L' };
                        let [x, y] = self.percent(point);
                        write!(f, "{command}{x:.2} {y:.2}")?;
                    }
                }
                writeln!(f, r#""/></svg>"#)
            }
            &Shape::Line(from, to) => {
                let ([x1, y1], [x2, y2]) = (self.percent(from), self.percent(to));
                writeln!(
                    f,
                    r#"<line class="{class}" x1="{x1:.2}%" y1="{y1:.2}%" x2="{x2:.2}%" y2="{y2:.2}%"/>"#
                )
            }
            &Shape::Rect(from, to) => {
                let ([x1, y1], [x2, y2]) = (self.percent(from), self.percent(to));
                let (x, y) = (x1.min(x2), y1.min(y2));
                let (width, height) = ((x2 - x1).abs(), (y2 - y1).abs());
                writeln!(
                    f,
                    r#"<rect class="{class}" x="{x:.2}%" y="{y:.2}%" width="{width:.2}%" height="{height:.2}%"/>"#
                )
            }
            &Shape::Dot(at) => {
                let [x, y] = self.percent(at);
                writeln!(
                    f,
                    r#"<circle class="{class}" cx="{x:.2}%" cy="{y:.2}%" r="4"/>"#
                )
            }
            Shape::Text { at, shift, text } => {
                label(f, class, self.percent(*at), [*shift, 4.0], text)
            }
        }
    }
}

/// The grid, its labels and the shapes, for the inside of an `svg` element.
impl fmt::Display for Chart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ([left, right], [bottom, top]) = (self.x.range(), self.y.range());
        for &(y, ref text) in self.y.ticks() {
            self.draw(f, "grid", &Shape::Line([left, y], [right, y]))?;
            label(f, "tick side", self.percent([left, y]), [-8.0, 4.0], text)?;
        }
        for (index, &(x, ref text)) in self.x.ticks().iter().enumerate() {
            let is_minor = self.x.ticks().len() > NARROW_LABELS_MAX && index % 2 == 1;
            let class = if is_minor { "tick minor" } else { "tick" };
            self.draw(f, "grid", &Shape::Line([x, bottom], [x, top]))?;
            label(f, class, self.percent([x, bottom]), [0.0, 19.0], text)?;
        }
        (self.shapes.iter()).try_for_each(|(class, shape)| self.draw(f, class, shape))
    }
}

fn label(
    f: &mut fmt::Formatter<'_>,
    class: &str,
    [x, y]: Point,
    [dx, dy]: [f64; 2],
    text: &str,
) -> fmt::Result {
    let text = escape(text);
    writeln!(
        f,
        r#"<text class="{class}" x="{x:.2}%" y="{y:.2}%" dx="{dx}" dy="{dy}">{text}</text>"#
    )
}

/// A file of its own, on a background of the class `paper`. Each chart comes with its top left
/// corner and its size, in pixels.
pub fn document(
    title: &str,
    style: &str,
    [width, height]: [f64; 2],
    charts: &[(Chart, [f64; 2], [f64; 2])],
) -> String {
    let place = |(chart, [x, y], [width, height]): &(Chart, [f64; 2], [f64; 2])| {
        let frame = format!(r#"x="{x}" y="{y}" width="{width}" height="{height}""#);
        format!("<svg {frame} overflow=\"visible\">\n{chart}</svg>\n")
    };
    let (title, charts) = (escape(title), charts.iter().map(place).collect::<String>());
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" role="img">
<title>{title}</title>
<style>{style}</style>
<rect class="paper" width="100%" height="100%" rx="6"/>
{charts}</svg>
"#
    )
}

/// For SVG and HTML, between tags or in an attribute in double quotes.
pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}
