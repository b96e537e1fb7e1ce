//! Tests of the planner as a whole, and of the rules that it rests on. No I/O.

mod effects;
mod model;
mod progress;
mod records;
mod versions;
