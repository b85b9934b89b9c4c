//! `top`. Evidence becomes a snapshot once a second, and a thread of its own draws the latest.

mod app;
mod figures;
mod names;
mod rows;
mod screen;
mod snapshot;
mod table;
#[cfg(test)]
mod tests;
mod view;

pub use self::{
    screen::Screen,
    snapshot::{Meter, Snapshot},
    table::table,
};
