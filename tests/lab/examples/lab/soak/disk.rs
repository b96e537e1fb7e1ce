//! A small file system in memory, which only this process and its children see, and which may be filled.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail};
use plumbline_lab::Scratch;
use plumbline_lab::process::{command, run};

const SIZE: u64 = 32 << 20;
const INSIDE: &str = "LAB_HAS_MOUNT_NAMESPACE";

/// Starts this program again under `unshare`, unless that has happened.
pub fn enter_own_mount_namespace() -> Result<()> {
    if std::env::var_os(INSIDE).is_some() {
        return Ok(());
    }
    let mut unshare = Command::new("unshare");
    unshare.arg("--mount").args((!rustix::process::geteuid().is_root()).then_some("--map-root-user"));
    let error = unshare.arg(std::env::current_exe()?).args(std::env::args_os().skip(1)).env(INSIDE, "1").exec();
    Err(error).context("the soak needs Linux and unshare")
}

pub struct Disk(Scratch);

impl Disk {
    pub fn mount() -> Result<Self> {
        let folder = Scratch::new()?;
        run(command("mount")?.args(["-t", "tmpfs", "-o", &format!("size={SIZE}"), "tmpfs"]).arg(folder.path()))?;
        Ok(Self(folder))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Takes all the room that is left. It never writes more than the size that was mounted.
    pub fn fill(&self) -> Result<()> {
        let mut filler = File::options().create(true).append(true).open(self.0.join("filler"))?;
        match io::copy(&mut io::repeat(0).take(SIZE), &mut filler) {
            Err(error) if error.kind() == io::ErrorKind::StorageFull => Ok(()),
            other => bail!("the cache's disk did not fill up: {other:?}"),
        }
    }

    pub fn free(&self) -> Result<()> {
        Ok(fs::remove_file(self.0.join("filler"))?)
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = command("umount").and_then(|mut umount| run(umount.arg("--lazy").arg(self.path())));
    }
}
