//! Running a whole process, and what that cost.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use wait4::Wait4;

pub struct Ended {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: String,
    pub time: Duration,
    /// Of resident memory.
    pub peak_mib: f64,
}

impl Ended {
    /// Fails, with the process's messages, unless it exited with `code`.
    pub fn with_code(self, code: i32) -> Result<Self> {
        let Self { status, stderr, .. } = &self;
        ensure!(status.code() == Some(code), "{status}, not {code}\n{}", stderr.trim_end());
        Ok(self)
    }

    /// Fails unless the process printed `expected`.
    pub fn with_stdout(self, expected: &[u8]) -> Result<Self> {
        let [printed, wanted] = [&self.stdout, expected].map(<[u8]>::escape_ascii);
        ensure!(self.stdout == expected, "it printed\n  {printed}\ninstead of\n  {wanted}");
        Ok(self)
    }
}

/// Runs `command` to its end, with no input.
pub fn measure(command: &mut Command) -> Result<Ended> {
    // Files, since a pipe would fill while we wait.
    let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
    command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    // Linux counts a parent's peak memory towards a child's. This resets ours.
    fs::write("/proc/self/clear_refs", "5").context("cannot reset the peak of memory")?;
    let started = Instant::now();
    let child = command.spawn().with_context(|| format!("cannot run {command:?}"))?;
    let (ended, time) = (child.wait4()?, started.elapsed());
    Ok(Ended {
        status: ended.status,
        stdout: contents(stdout)?,
        stderr: String::from_utf8_lossy(&contents(stderr)?).into_owned(),
        time,
        peak_mib: ended.rusage.maxrss as f64 / f64::from(1 << 20),
    })
}

fn contents(mut file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}
