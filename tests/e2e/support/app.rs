//! A sandbox with an app, and a folder for its volumes.

use std::fs;
use std::os::unix::fs::symlink;

use super::{Outcome, PROBE, Sandbox, bellerophon, finish};

pub const TO: &str = "--manufacturer manufacturer.toml --for machine-1/card.toml";

impl Sandbox {
    /// Makes `app.key`, `app.toml`, the folder `data`, its volume `data.vol`, and the probe as `v1.pkg`.
    pub fn with_app(self) -> Self {
        self.run("app new -o app.key --public app.toml").ok();
        fs::create_dir_all(self.dir.join("data/chimera-folder")).unwrap();
        self.write("data/chimera-folder/iobates.txt", "Sing, Muse, of the horse with wings\n");
        self.write("data/empty", "");
        self.write("data/large", Self::large());
        symlink("chimera-folder/iobates.txt", self.dir.join("data/link")).unwrap();
        self.pack_volume("data.vol", "--serial 7").ok();
        self.pack(&PROBE, "v1.pkg", "--app app.key");
        self
    }

    /// More chunks than are fetched at once, and no two alike.
    pub fn large() -> Vec<u8> {
        (0..300_000u32).flat_map(u32::to_le_bytes).collect()
    }

    pub fn pack_volume(&self, volume: &str, options: &str) -> Outcome {
        self.run(&format!("volume pack data --app app.key {TO} -o {volume} {options}"))
    }

    /// Has the probe in `package` read a file of `volume`.
    pub fn read_volume(&self, package: &str, volume: &str, file: &str) -> Outcome {
        self.run(&format!(
            "run {package} --host machine-1 --volume {volume}::/volume -- volume-file {file}"
        ))
    }

    /// Has the probe in `package` count one more run in the folder `state`.
    pub fn count(&self, package: &str, state: &str) -> Outcome {
        self.run(&format!("run {package} --host machine-1 --state {state}::/state -- count"))
    }

    /// Has the probe in `package` do `job` on the file `input`.
    pub fn feed(&self, package: &str, job: &str, input: &str) -> Outcome {
        finish(
            &mut bellerophon(&self.dir, &format!("run {package} --host machine-1 -- {job}")),
            &self.read(input),
        )
    }

    /// Every file of a folder, in order.
    pub fn snapshot(&self, folder: &str) -> Vec<(std::path::PathBuf, Vec<u8>)> {
        let mut files = self.files(folder);
        files.sort();
        files
    }
}
