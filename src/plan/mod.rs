//! Decides what to write. No I/O: the management cluster comes in as a [`World`], and the time as a value.
//!
//! ```text
//! Rendered + World ─▶ propose ─▶ Situation ─▶ admit ─▶ Admission ─▶ steps ─▶ UnitPlan
//!                    (one unit)              (the fleet, the time)       └─▶ assess ─▶ status
//! ```
//!
//! Every change that may cost machines sits behind a [`Gate`]. `admit` gives each gate a verdict, and nothing else
//! lets one through.

mod admit;
mod assess;
mod custody;
mod edit;
mod gates;
mod groups;
mod guest;
mod history;
mod impact;
mod kubekit;
mod ledger;
mod live_object;
mod packed;
mod propose;
mod prune;
mod situation;
mod steps;
mod templates;
#[cfg(test)]
mod tests;
mod versions;
mod world;

pub use admit::{Admission, Circumstances, Verdict, admit, is_order};
pub use assess::{assess, assess_stalled};
pub use custody::is_custodian;
pub use guest::{GuestState, with_derived};
pub use history::note_writes;
pub use kubekit::{Clearance, Findings, VmProposal};
pub use ledger::{Ledger, Place};
pub use live_object::{LiveObject, Topic};
pub use propose::{Context, Proposal, propose, propose_for_orphan};
pub use situation::*;
pub use steps::{outline, steps};
pub use world::{Observed, Stall, TypeState, View, Want, World, any_version};
