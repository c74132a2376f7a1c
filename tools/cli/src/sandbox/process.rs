//! A sandbox's processes, each with a log and a file that names it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use disk::Access;
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

use crate::error::{Error, Result};

const START_TIME: Duration = Duration::from_secs(60);
const STEP_TIME: Duration = Duration::from_secs(120);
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
    /// The signal that has asked this process to end, or 0.
    interruption: Arc<AtomicUsize>,
}

impl Processes {
    pub fn new(dir: &Path, lifetime: Lifetime) -> Self {
        Self { dir: dir.into(), lifetime, interruption: Arc::default() }
    }

    /// Does `work`, and `undo` if that fails. SIGINT and SIGTERM make it fail, and end this
    /// process only after `undo`.
    pub fn all_or_none(
        &self,
        work: impl FnOnce() -> Result<()>,
        undo: impl FnOnce(),
    ) -> Result<()> {
        let is_over = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, Arc::clone(&is_over))
                .and_then(|_| {
                    flag::register_usize(signal, Arc::clone(&self.interruption), signal as usize)
                })
                .map_err(Error::environment)?;
        }
        let outcome = work().and_then(|()| self.go_on()).inspect_err(|_| undo());
        is_over.store(true, SeqCst);
        if let signal @ 1.. = self.interruption.load(SeqCst) {
            let _ = low_level::emulate_default_handler(signal as i32);
        }
        outcome
    }

    pub fn is_running(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    /// Starts `command` unless `name` is running, and waits until it is `ready`.
    pub fn start(&self, name: &str, mut command: Command, ready: impl Fn() -> bool) -> Result<()> {
        if self.is_running(name) {
            return Ok(());
        }
        if self.lifetime == Lifetime::Detached {
            command.process_group(0);
        }
        let mut child = self.spawn(name, &mut command)?;
        let pid = Pid::from_child(&child);
        // Nothing could stop it later.
        self.record(name, pid).inspect_err(|_| drop(child.kill()))?;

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
        match patience::wait(&mut self.spawn("setup", &mut command)?, STEP_TIME) {
            Ok(status) if status.success() => Ok(()),
            Ok(_) => Err(self.failure("setup", &format!("`{shown}` failed"))),
            Err(error) => Err(Error::environment(format!("`{shown}` did not end: {error}"))),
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

    fn go_on(&self) -> Result<()> {
        (self.interruption.load(SeqCst) == 0).then_some(()).ok_or(Error::environment("interrupted"))
    }

    fn record(&self, name: &str, pid: Pid) -> Result<()> {
        let (started, folder) =
            (start_time(pid).unwrap_or_default(), self.folder().unwrap_or_default());
        let record =
            |out: &mut dyn Write| writeln!(out, "{} {started} {folder}", pid.as_raw_nonzero());
        disk::create_dir(&self.dir.join("run"), Access::Public)?;
        Ok(disk::write(&self.pid_file(name), Access::Public, |out| record(out))?)
    }

    /// The process, if it is still the one that we started: ids are reused, and folders are copied.
    fn find(&self, name: &str) -> Option<Pid> {
        let record = fs::read_to_string(self.pid_file(name)).ok()?;
        let mut fields = record.split_whitespace();
        let (number, started) = (fields.next()?.parse::<u32>().ok()?, fields.next()?);
        let pid = Pid::from_raw(number.try_into().ok()?)?;
        let is_ours = match fields.next() {
            Some(folder) => folder == self.folder()?,
            // The first release's record names no folder.
            None => match fs::read_link(format!("/proc/{number}/cwd")) {
                Ok(workplace) => workplace.starts_with(self.dir.canonicalize().ok()?),
                Err(_) => true,
            },
        };
        (is_ours && start_time(pid)? == started).then_some(pid)
    }

    /// Names this folder even after it is moved, and no copy of it.
    fn folder(&self) -> Option<String> {
        self.dir.metadata().ok().map(|folder| format!("{}:{}", folder.dev(), folder.ino()))
    }

    fn spawn(&self, log: &str, command: &mut Command) -> Result<std::process::Child> {
        self.go_on()?;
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
