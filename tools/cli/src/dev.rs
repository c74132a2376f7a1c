//! `bellerophon dev` and `bellerophon test`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use debugger::{Debugger, Ending, Event, Resource, Subject};
use developer::Volume;
use failure::{Code, Coded};
use launch::Services;
use toolchain::Profile;

use crate::error::{Error, Result};
use crate::program::{Contents, Mount, ProgramFile, STATE, VOLUME};
use crate::{build, ui, volume};

#[derive(clap::Args)]
pub struct Dev {
    /// A crate's folder, an ELF from `bellerophon build`, or a wasm32-wasip1 command
    #[arg(value_name = "CRATE_DIR|PROGRAM")]
    program: PathBuf,
    /// Which program, if the crate has several
    #[arg(long, value_name = "NAME")]
    bin: Option<String>,
    #[command(flatten)]
    build: BuildOptions,
    #[command(flatten)]
    contents: Contents,
    #[command(flatten)]
    storage: Storage,
    /// The program's arguments
    #[arg(last = true)]
    args: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct Test {
    /// The folder with the crate's Cargo.toml
    crate_dir: PathBuf,
    #[command(flatten)]
    build: BuildOptions,
    #[command(flatten)]
    contents: Contents,
    #[command(flatten)]
    storage: Storage,
    /// The test harness's arguments, such as a filter or --nocapture
    #[arg(last = true)]
    args: Vec<OsString>,
}

#[derive(clap::Args)]
struct BuildOptions {
    /// Build the crate optimised
    #[arg(long)]
    release: bool,
    /// The crate's features to turn on
    #[arg(long, value_name = "LIST")]
    features: Vec<String>,
}

#[derive(clap::Args)]
struct Storage {
    /// A folder that the program finds at PATH, as a volume
    #[arg(long = "volume", value_name = "DIR::PATH", value_parser = VOLUME)]
    volumes: Vec<Mount>,
    /// The folder that keeps its state, under a key that everyone has. The program finds it at PATH
    #[arg(long, value_name = "DIR::PATH", value_parser = STATE)]
    state: Option<Mount>,
}

impl Dev {
    pub fn run(self) -> Result<()> {
        let Self { mut program, bin, build, contents, storage, args } = self;
        if program.is_dir() {
            program = build::program(&program, build.profile(), bin, build.for_cargo())?;
        }
        let subject = prepare(&program, &contents, &storage)?;
        match debug(&start(), subject, &program, &args)? {
            Ending::Status(0) => Ok(()),
            Ending::Status(status) => Err(launch::Error::ProgramExited(status).into()),
            Ending::Stopped => Err(Error::new(Code::ProgramFaulted, "the program did not finish")),
        }
    }
}

impl Test {
    pub fn run(self) -> Result<()> {
        let Self { crate_dir, build, mut contents, storage, args } = self;
        let suites = build::tests(&crate_dir, build.profile(), build.for_cargo())?;
        contents.sizes = contents.sizes.or_those_in(&crate_dir.join("Cargo.toml"))?;
        let (debugger, mut failed) = (start(), Vec::new());
        for suite in &suites {
            let name = suite.file_name().unwrap_or_default().display().to_string();
            ui::tell(format_args!("Running {name}"));
            if debug(&debugger, prepare(suite, &contents, &storage)?, suite, &args)?
                != Ending::Status(0)
            {
                failed.push(name);
            }
        }
        match &failed[..] {
            [] => Ok(()),
            _ => Err(Error::new(
                Code::ProgramFailed,
                format!("tests failed in {}", failed.join(", ")),
            )),
        }
    }
}

impl BuildOptions {
    fn profile(&self) -> Profile {
        if self.release { Profile::TraceableRelease } else { Profile::Debug }
    }

    fn for_cargo(&self) -> Vec<OsString> {
        self.features.iter().map(|list| format!("--features={list}").into()).collect()
    }
}

impl Storage {
    fn open(&self) -> Result<Services> {
        let mut services = Services::default();
        for Mount { dir, path } in &self.volumes {
            // Once it is open, it needs no name.
            let scratch =
                tempfile::tempdir().map_err(disk::Error::io("write in", &std::env::temp_dir()))?;
            let file = scratch.path().join("volume");
            Volume::new(dir, &volume::name_of(dir), crate::now().0)?.for_development(&file)?;
            services.add_volume(
                File::open(&file).map_err(disk::Error::io("read", &file))?,
                0,
                &[],
                path,
            )?;
        }
        if let Some(Mount { dir, path }) = &self.state {
            services.set_state(dir, path)?;
        }
        Ok(services)
    }
}

fn start() -> Debugger {
    ui::tell("note: this is a debug enclave on an emulated CPU. It hides nothing, and has no key");
    Debugger::new(tell)
}

fn prepare(path: &Path, contents: &Contents, storage: &Storage) -> Result<Subject> {
    let file = ProgramFile::load(path)?;
    let program = file.fill(file.program(contents, &[], true)?, contents)?;
    let image = ui::progress("Preparing", || program.for_development());
    let (image, elf) = image.map_err(|error| file.explain(error))?;
    let module = file.is_wasm().then(|| file.bytes.clone());
    Ok(Subject { image, elf: elf.into(), module, services: storage.open()? })
}

fn debug(debugger: &Debugger, subject: Subject, name: &Path, args: &[OsString]) -> Result<Ending> {
    let args = [name.as_os_str()].into_iter().chain(args.iter().map(OsString::as_os_str));
    debugger.run(subject, &Vec::from_iter(args.map(OsStrExt::as_bytes))).map_err(|error| {
        let code = match &error {
            debugger::Error::Cpu(error) => error.code(),
            _ => Code::BadProgram,
        };
        Error::new(code, format!("cannot debug {}: {error}", name.display()))
    })
}

fn tell(event: Event) {
    let lack = match event {
        // These are the developer's own words, so nothing in them is concealed.
        Event::Report(text) => return drop(writeln!(io::stderr(), "{text}")),
        Event::Lacks(Resource::Heap) => "the heap is exhausted; raise --heap",
        Event::Lacks(Resource::Stack) => "the stack is exhausted; raise --stack",
        Event::Lacks(Resource::Threads) => {
            "all of the enclave's threads are in use; raise --threads"
        }
        Event::Lacks(Resource::RoomForFiles) => {
            "written files have filled their room; raise --heap"
        }
    };
    ui::tell(format_args!("note: {lack}"));
}
