//! A sandbox that goes down when this process ends, however it does.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::Result;
use real::{Guest, Ready};
use tempfile::TempDir;
use toolchain::stdout;

pub struct Sandbox {
    pub dir: PathBuf,
    bellerophon: PathBuf,
    /// Cleans up once its input closes. In a group of its own, it outlives a Ctrl-C.
    keeper: Child,
}

impl Sandbox {
    /// `target` is cargo's folder, with the release build in it.
    pub fn up(target: &Path) -> Result<Self> {
        const CLEAN_UP: &str = r#"read _; "$0" sandbox down "$1" >/dev/null 2>&1; rm -rf "$1""#;
        // Not in /tmp, which may be memory: `pack` must pay for a real disk.
        let dir = TempDir::new_in(target)?.keep();
        let bellerophon = target.join("release/bellerophon");
        let mut keeper = Command::new("sh");
        keeper.args(["-c", CLEAN_UP]).arg(&bellerophon).arg(&dir);
        let keeper = keeper.stdin(Stdio::piped()).process_group(0).spawn()?;
        let sandbox = Self { dir, bellerophon, keeper };
        for args in [&["sandbox", "up", "."][..], &["keygen", "developer.pem"]] {
            stdout(Command::new(&sandbox.bellerophon).current_dir(&sandbox.dir).args(args))?;
        }
        Ok(sandbox)
    }

    pub fn pack(&self, guest: &Guest) -> Result<Ready> {
        guest.pack(&self.bellerophon, &self.dir)
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.keeper.wait();
    }
}
