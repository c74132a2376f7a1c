//! Running `bellerophon`, and judging how it ended.

use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Stdio};

#[must_use]
#[derive(Debug)]
pub struct Outcome {
    pub status: i32,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

/// The command with these words, in `dir`, and on the clock of any sandbox there.
pub fn bellerophon(dir: &Path, words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_bellerophon"));
    command.current_dir(dir).args(words.split_whitespace());
    command.env("XDG_CONFIG_HOME", super::cache().join("config"));
    super::time::share_clock(&mut command, dir);
    command
}

pub fn finish(command: &mut Command, input: &[u8]) -> Outcome {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        // A program may end without reading.
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output().unwrap()
    });
    let stderr = String::from_utf8(output.stderr).unwrap();
    let status = output.status.code().unwrap_or_else(|| panic!("{}: {stderr}", output.status));
    Outcome { status, stdout: output.stdout, stderr }
}

impl Outcome {
    #[track_caller]
    pub fn ok(self) -> Done {
        assert_eq!(self.status, 0, "{}", self.stderr);
        Done(self)
    }

    /// It failed with `status`, said `words`, and gave no result.
    #[track_caller]
    pub fn fails(self, status: i32, words: &str) -> String {
        assert_eq!(self.status, status, "{}", self.stderr);
        assert!(self.stderr.contains(words), "expected {words:?} in: {}", self.stderr);
        assert_eq!(String::from_utf8_lossy(&self.stdout), "");
        self.stderr
    }
}

pub struct Done(pub Outcome);

impl Done {
    pub fn text(&self) -> &str {
        str::from_utf8(&self.0.stdout).unwrap()
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(self.text()).unwrap()
    }
}

/// A process that is killed when this is dropped.
pub struct Background(pub Child);

impl Background {
    pub fn start(command: &mut Command) -> Self {
        Self(
            command
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
