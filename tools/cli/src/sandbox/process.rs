//! A sandbox's processes, each with a log and a file that names it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use disk::Access;
use rustix::process::{Pid, Signal, kill_process};

use crate::error::{Error, Result};

const START_TIME: Duration = Duration::from_secs(60);
const STOP_TIME: Duration = Duration::from_secs(10);

/// Whether processes share this one's terminal signals.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    /// They go on until they are stopped.
    Detached,
    /// Ctrl-C ends them too.
    Attached,
}

pub struct Processes {
    dir: PathBuf,
    lifetime: Lifetime,
}

impl Processes {
    pub fn new(dir: &Path, lifetime: Lifetime) -> Self {
        Self { dir: dir.into(), lifetime }
    }

    /// Starts `command` unless `name` is running, and waits until it is `ready`.
    pub fn start(&self, name: &str, mut command: Command, ready: impl Fn() -> bool) -> Result<()> {
        if self.find(name).is_some() {
            return Ok(());
        }
        if self.lifetime == Lifetime::Detached {
            command.process_group(0);
        }
        let mut child = self.spawn(name, &mut command)?;
        let pid = Pid::from_child(&child);
        let record = format!("{} {}\n", pid.as_raw_nonzero(), start_time(pid).unwrap_or_default());
        disk::create_dir(&self.dir.join("run"), Access::Public)?;
        disk::write(&self.pid_file(name), Access::Public, |out| out.write_all(record.as_bytes()))?;

        let mut ended = || !matches!(child.try_wait(), Ok(None));
        if wait_until(START_TIME, || ended() || ready()) && !ended() {
            Ok(())
        } else {
            self.stop(name)?;
            Err(self.failure(name, &format!("{name} did not start")))
        }
    }

    /// Runs one step of the set-up.
    pub fn run_to_end(&self, shown: &str, mut command: Command) -> Result<()> {
        writeln!(self.log("setup")?, "$ {shown}").map_err(Error::environment)?;
        match self.spawn("setup", &mut command)?.wait() {
            Ok(status) if status.success() => Ok(()),
            _ => Err(self.failure("setup", &format!("`{shown}` failed"))),
        }
    }

    /// Ends `name` if it is running, and waits until it has gone.
    pub fn stop(&self, name: &str) -> Result<()> {
        for signal in [Signal::TERM, Signal::KILL] {
            if let Some(pid) = self.find(name) {
                // It may end by itself at this moment.
                let _ = kill_process(pid, signal);
            }
            if wait_until(STOP_TIME, || self.find(name).is_none()) {
                let _ = fs::remove_file(self.pid_file(name));
                return Ok(());
            }
        }
        Err(Error::environment(format!("{name} does not stop; another user may have started it")))
    }

    /// The process, if it is still the one that we started: ids are reused.
    fn find(&self, name: &str) -> Option<Pid> {
        let record = fs::read_to_string(self.pid_file(name)).ok()?;
        let (pid, started) = record.trim().split_once(' ')?;
        let pid = Pid::from_raw(pid.parse::<u32>().ok()?.try_into().ok()?)?;
        (start_time(pid)? == started).then_some(pid)
    }

    fn spawn(&self, log: &str, command: &mut Command) -> Result<std::process::Child> {
        if command.get_current_dir().is_none() {
            command.current_dir(&self.dir);
        }
        command.stdin(Stdio::null()).stdout(self.log(log)?).stderr(self.log(log)?);
        command.spawn().map_err(|error| {
            let program = command.get_program().display();
            Error::environment(match error.kind() {
                io::ErrorKind::NotFound => {
                    format!("{program} is not installed; run `sudo apt-get install {program}`")
                }
                _ => format!("cannot run {program}: {error}"),
            })
        })
    }

    fn log(&self, name: &str) -> Result<File> {
        disk::create_dir(&self.dir.join("logs"), Access::Public)?;
        let path = self.log_file(name);
        let file = File::options().create(true).append(true).open(&path);
        file.map_err(|error| {
            Error::environment(format!("cannot write {}: {error}", path.display()))
        })
    }

    fn failure(&self, log: &str, what: &str) -> Error {
        let path = self.log_file(log);
        let log = fs::read_to_string(&path).unwrap_or_default();
        let last = log.lines().last().unwrap_or_default().trim_start_matches("error: ");
        Error::environment(format!("{what}: {last} (see {})", path.display()))
    }

    fn log_file(&self, name: &str) -> PathBuf {
        self.dir.join("logs").join(format!("{name}.log"))
    }

    fn pid_file(&self, name: &str) -> PathBuf {
        self.dir.join("run").join(format!("{name}.pid"))
    }
}

/// When the process started, unless it has ended (proc_pid_stat(5), fields 3, 20 and 22).
fn start_time(pid: Pid) -> Option<String> {
    let stat = fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_nonzero())).ok()?;
    let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
    // Its files stay open until its last thread has gone.
    let ended = *fields.first()? == "Z" && *fields.get(17)? == "1";
    fields.get(19).filter(|_| !ended).map(|time| time.to_string())
}

fn wait_until(limit: Duration, mut done: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + limit;
    while !done() {
        if Instant::now() > deadline {
            return false;
        }
        thread::sleep(Duration::from_millis(5));
    }
    true
}
