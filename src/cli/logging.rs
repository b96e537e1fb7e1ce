//! Logs on stderr.

use std::sync::atomic::{AtomicBool, Ordering};

use tracing::Level;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt as _, util::SubscriberInitExt as _};

use super::Output;
use crate::report::progress::AboveBars;

static JSON: AtomicBool = AtomicBool::new(false);

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct LogArgs {
    /// The form of log lines
    #[arg(long, global = true, value_enum, default_value_t, value_name = "FORMAT")]
    log_format: Output,
    /// The least that is logged: error, warn, info, debug or trace
    #[arg(long, global = true, default_value = "info", value_name = "LEVEL")]
    log_level: Level,
}

impl LogArgs {
    pub fn install(&self) {
        // Only our own lines, at any level: kube logs whole response bodies, and those may be Secrets.
        let logs = tracing_subscriber::registry().with(Targets::new().with_target("plumbline", self.log_level));
        let lines = tracing_subscriber::fmt::layer().with_writer(|| AboveBars).log_internal_errors(false);
        match self.log_format {
            Output::Json => logs.with(lines.json().flatten_event(true).with_span_list(false)).init(),
            Output::Text => {
                let colored = anstream::AutoStream::choice(&std::io::stderr()) != anstream::ColorChoice::Never;
                logs.with(lines.with_target(false).with_ansi(colored)).init();
            }
        }
        JSON.store(self.log_format == Output::Json, Ordering::Relaxed);
    }
}

pub fn is_json() -> bool {
    JSON.load(Ordering::Relaxed)
}
