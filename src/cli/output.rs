//! Results on stdout.

use std::io::{self, BufWriter, Write};

use serde::Serialize;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Output {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct OutputArgs {
    /// The form of the result
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT", hide_env = true)]
    pub output: Output,
}

/// Buffered stdout. Once its reader has left (`| head`) it drops what it is given, so that the command still
/// finishes and its exit code still tells how it went. Flush it: dropping it hides a full disk.
pub struct Stdout {
    buffer: BufWriter<io::Stdout>,
    closed: bool,
}

pub fn stdout() -> Stdout {
    Stdout { buffer: BufWriter::with_capacity(64 * 1024, io::stdout()), closed: false }
}

impl Stdout {
    pub fn is_closed(&self) -> bool {
        self.closed
    }

    fn unless_closed(&mut self, write: impl FnOnce(&mut BufWriter<io::Stdout>) -> io::Result<()>) -> io::Result<()> {
        if !self.closed {
            match write(&mut self.buffer) {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => self.closed = true,
                other => return other,
            }
        }
        Ok(())
    }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.unless_closed(|buffer| buffer.write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.unless_closed(Write::flush)
    }
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    let mut out = stdout();
    serde_json::to_writer_pretty(&mut out, value)?;
    writeln!(out)?;
    out.flush()
}

/// YAML documents, or one JSON `List`: `kubectl apply -f -` takes either.
pub fn print_manifests(objects: &[Value], output: Output) -> anyhow::Result<()> {
    if output == Output::Json {
        return Ok(print_json(&json!({"apiVersion": "v1", "kind": "List", "items": objects}))?);
    }
    let mut out = stdout();
    for object in objects {
        out.write_all(crate::render::yaml_document(object).as_bytes())?;
    }
    Ok(out.flush()?)
}
