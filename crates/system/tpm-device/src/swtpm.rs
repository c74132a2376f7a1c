//! A software TPM, for tests and simulation. It keeps its secrets in a plain file, so it
//! protects nothing from the host.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tpm::Transport;

use crate::Device;

/// The name of swtpm's socket in its state folder.
pub const SOCKET: &str = "swtpm.sock";

const LOG: &str = "swtpm.log";
const START_TIMEOUT: Duration = Duration::from_secs(30);
/// TPM2_GetTestResult, which changes nothing.
const PING: [u8; 10] = [0x80, 0x01, 0, 0, 0, 10, 0, 0, 0x01, 0x7c];

/// The command that runs a started TPM 2.0 in the foreground. `state_dir` must exist; if it is
/// empty, the TPM is a new one.
pub fn command(state_dir: &Path) -> Command {
    let mut command = Command::new("swtpm");
    // Relative paths keep the socket's address short, and commas out of swtpm's options.
    command
        .current_dir(state_dir)
        .args(["socket", "--tpm2", "--flags", "not-need-init,startup-clear"])
        .args(["--tpmstate", "dir=.,mode=0600"])
        .args(["--server", &format!("type=unixio,path={SOCKET},mode=0600")])
        .stdin(Stdio::null());
    command
}

/// A running swtpm. Dropping it kills it, which to the TPM is a power cut.
#[derive(Debug)]
pub struct Swtpm {
    child: Child,
    socket: PathBuf,
}

impl Swtpm {
    /// Runs swtpm in `state_dir`, which is created if need be, and waits until it answers.
    pub fn start(state_dir: &Path) -> io::Result<Self> {
        fs::create_dir_all(state_dir)?;
        // swtpm logs each disconnection, so a pipe would fill up and stall it.
        let log = File::create(state_dir.join(LOG))?;
        let spawned = command(state_dir).stdout(Stdio::null()).stderr(log).spawn();
        let child = spawned.map_err(|error| match error.kind() {
            ErrorKind::NotFound => io::Error::new(error.kind(), "swtpm is missing; install it"),
            _ => error,
        })?;
        let mut swtpm = Self { child, socket: state_dir.join(SOCKET) };
        let deadline = Instant::now() + START_TIMEOUT;
        while let Err(error) = swtpm.device().exchange(&PING) {
            swtpm.check_running()?;
            if Instant::now() > deadline {
                return Err(error);
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok(swtpm)
    }

    /// A new connection to this TPM. Only one is served at a time.
    pub fn device(&self) -> Device {
        Device::new(self.socket.clone())
    }

    fn check_running(&mut self) -> io::Result<()> {
        let Some(status) = self.child.try_wait()? else { return Ok(()) };
        let complaint = fs::read_to_string(self.socket.with_file_name(LOG))?;
        Err(io::Error::other(format!("swtpm stopped ({status}): {}", complaint.trim())))
    }
}

impl Drop for Swtpm {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
