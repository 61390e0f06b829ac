//! A chart's vertical axis: round tick values, and the mapping from values to pixels.

const PLOT_HEIGHT: f64 = 110.0;
const TARGET_STEP_COUNT: f64 = 4.0;
/// Larger magnitudes are not plotted, because the axis arithmetic could overflow.
pub const MAX_MAGNITUDE: f64 = 1e100;

/// Spans `min_tick * step` to `max_tick * step`, where `step` is 1, 2 or 5 times a power of ten.
pub struct Axis {
    step: f64,
    min_tick: i32,
    max_tick: i32,
}

impl Axis {
    /// Creates an axis that includes zero and all `values`.
    pub fn from_values(values: impl IntoIterator<Item = f64>) -> Self {
        let (min, max) = values.into_iter().fold((0.0, 0.0), |(min, max), value| (value.min(min), value.max(max)));
        let min_step = if max - min > 1.0 / MAX_MAGNITUDE { (max - min) / TARGET_STEP_COUNT } else { 1.0 };
        let power_of_ten = 10f64.powf(min_step.log10().floor());
        let step = [1.0, 2.0, 5.0].into_iter().map(|factor| factor * power_of_ten).find(|step| *step >= min_step);
        let step = step.unwrap_or(10.0 * power_of_ten);
        let min_tick = (min / step).floor() as i32;
        Self { step, min_tick, max_tick: ((max / step).ceil() as i32).max(min_tick + 1) }
    }

    /// Returns the distance of `value` from the top of the plot, in pixels.
    pub fn compute_y(&self, value: f64) -> f64 {
        PLOT_HEIGHT * (f64::from(self.max_tick) - value / self.step) / f64::from(self.max_tick - self.min_tick)
    }

    pub fn iter_ticks(&self) -> impl Iterator<Item = f64> {
        (self.min_tick..=self.max_tick).map(|tick| f64::from(tick) * self.step)
    }
}

/// Formats `value` compactly, as in `1.5k`, `2M` or `1.0e20`.
pub fn format_tick(value: f64) -> String {
    if value.abs() >= 1e15 || (value != 0.0 && value.abs() < 0.001) {
        return format!("{value:.1e}");
    }
    let units = [(1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")];
    let (divisor, suffix) = units.into_iter().find(|(divisor, _)| value.abs() >= *divisor).unwrap_or((1.0, ""));
    format!("{}{suffix}", (value / divisor * 1000.0).round() / 1000.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list_tick_labels(values: &[f64]) -> Vec<String> {
        Axis::from_values(values.iter().copied()).iter_ticks().map(format_tick).collect()
    }

    #[test]
    fn ticks_are_round_and_include_zero() {
        assert_eq!(list_tick_labels(&[700.0, 1250.0]), ["0", "500", "1k", "1.5k"]);
        assert_eq!(list_tick_labels(&[-3.0, 4.0]), ["-4", "-2", "0", "2", "4"]);
        assert_eq!(list_tick_labels(&[0.3]), ["0", "0.1", "0.2", "0.3"]);
        assert_eq!(list_tick_labels(&[0.0]), ["0", "1"]);
    }

    #[test]
    fn every_value_is_inside_the_plot() {
        for values in [[0.0, 0.0], [-9e99, 9e99], [1e-200, 2e-200], [-5.0, -1.0], [0.004, 123_456.0]] {
            let axis = Axis::from_values(values);
            assert!(values.iter().all(|value| (0.0..=PLOT_HEIGHT).contains(&axis.compute_y(*value))), "{values:?}");
        }
    }

    #[test]
    fn extreme_ticks_use_scientific_notation() {
        assert_eq!([2e15, 0.0005, -2.5e9].map(format_tick), ["2.0e15", "5.0e-4", "-2.5B"]);
    }
}
