//! A task's calendar: its runs plotted against its fire times, so that missed fire times are visible.

mod grid;
mod scale;
mod view;

pub use grid::{CalendarGrid, CalendarRange, CalendarRuns, MAX_CALENDAR_ENTRIES};
pub use scale::{SCALE_SAMPLE_SIZE, Scale};
pub use view::CalendarView;
