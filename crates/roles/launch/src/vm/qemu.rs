//! QEMU's process, with TDX or in software.

use std::fs::{self, File, Permissions};
use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use guest::Boot;
use guest::tools::{QEMU, SETPRIV, SWTPM, Tool, name_of};
use platform::kernel::kvm_has_tdx;
use protocol::Silicon;
use tdx::agent::Kind;
use tempfile::TempDir;
use tpm_device::with_short_path;

use super::module::Module;
use super::port::Port;
use crate::{Error, Host, Result};

/// For each step of a boot. Without an accelerator, one takes several seconds.
const BOOT_TIME: Duration = Duration::from_secs(300);
/// These devices are in the ACPI tables, and so in each shape that a manufacturer has published.
const MACHINE: &str = "-nodefaults -no-user-config -no-reboot -display none -nic none \
    -sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny \
    -chardev socket,id=port,fd=0 -device virtio-serial-pci,disable-legacy=on,iommu_platform=on \
    -device virtserialport,chardev=port,nr=1 \
    -device virtio-blk-pci,drive=disk,disable-legacy=on,iommu_platform=on";
/// By QEMU's `docs/system/i386/tdx.rst`.
const WITH_TDX: &str = "-accel kvm -cpu host -object tdx-guest,id=tdx,sept-ve-disable=on \
    -machine q35,kernel-irqchip=split,hpet=off,confidential-guest-support=tdx";
/// QEMU 7.2's VAES gives wrong results.
const IN_SOFTWARE: &str = "-accel tcg -cpu max,-vaes -machine q35";
const WITH_TPM: &str = "-chardev socket,id=tpm,path=tpm.sock -tpmdev emulator,id=tpm,chardev=tpm -device tpm-tis,tpmdev=tpm";
const LOG: &str = "qemu.log";

pub struct Qemu {
    pub port: Port,
    _process: Background,
    /// Only without TDX.
    pub module: Option<Module>,
    _swtpm: Option<Background>,
    dir: TempDir,
    _files: Vec<File>,
}

/// A process that ends when this is dropped, or the thread that started it ends.
pub struct Background(Child);

impl Qemu {
    /// Starts a guest whose disk is at `place` in `disk`. A real one has a TPM only if `tries_tpm`.
    pub fn start(
        host: &Host,
        boot: &Boot,
        (disk, place): (File, Range<u64>),
        tries_tpm: bool,
    ) -> Result<Self> {
        // The package chooses it, and the daemon needs some too.
        let system = rustix::system::sysinfo();
        let most_mib = (system.totalram * u64::from(system.mem_unit) / 4 * 3) >> 20;
        if u64::from(boot.size.memory_mib) > most_mib {
            return Err(Error::GuestTooLarge { wanted_mib: boot.size.memory_mib, most_mib });
        }
        let mut qemu = Background::command(QEMU)?;
        let failed = |why: io::Error| QEMU.failed(why);
        let mut dir = tempfile::Builder::new();
        dir.prefix("bellerophon-").permissions(Permissions::from_mode(0o700));
        let (dir, mut _files) = (dir.tempdir().map_err(failed)?, Vec::new());
        // These have no names, so a signal does not leave them behind.
        for (option, bytes) in
            [("-bios", &boot.firmware), ("-kernel", &boot.kernel), ("-initrd", &boot.initrd)]
        {
            let file = tempfile::tempfile().and_then(|it| it.write_all_at(bytes, 0).map(|()| it));
            let file = file.map_err(disk::Error::io("write", dir.path()))?;
            qemu.args([option, &name_of(&file)]);
            _files.push(file);
        }
        let (module, cpu) = match host.silicon() {
            Silicon::Emulated => (Some(Module::start(host, boot, dir.path())?), IN_SOFTWARE),
            Silicon::Hardware if kvm_has_tdx() => (None, WITH_TDX),
            Silicon::Hardware => return Err(Error::NoTdx),
        };
        let _swtpm = (tries_tpm && module.is_none()).then(|| start_swtpm(dir.path(), "tpm.sock"));
        let _swtpm = _swtpm.transpose()?;
        qemu.args(WITH_TPM.split(' ').filter(|_| tries_tpm || module.is_some()));
        // By its descriptor: the daemon may replace the file, and a name may have a comma.
        let file = format!("file.driver=file,file.locking=off,file.filename={}", name_of(&disk));
        let (offset, size) = (place.start, place.end - place.start);
        qemu.args(cpu.split(' ')).args(MACHINE.split(' '));
        qemu.args([
            "-m",
            &format!("{}M", boot.size.memory_mib),
            "-smp",
            &boot.size.cpus.to_string(),
        ]);
        qemu.arg("-drive").arg(format!(
            "id=disk,if=none,read-only=on,driver=raw,offset={offset},size={size},{file}"
        ));
        qemu.arg("-append").arg(std::ffi::OsStr::from_bytes(&boot.command_line));

        let (ours, theirs) = UnixStream::pair().map_err(failed)?;
        ours.set_read_timeout(Some(BOOT_TIME)).map_err(failed)?;
        let _process = Background::start(qemu.stdin(OwnedFd::from(theirs)), dir.path(), LOG)
            .map_err(failed)?;
        _files.push(disk);
        Ok(Self { port: Port(ours), _process, module, _swtpm, dir, _files })
    }

    /// The body of the agent's first frame. Before that, any failure is more likely QEMU's.
    pub fn wait_for_agent(&self) -> Result<Vec<u8>> {
        self.port.expect(Kind::Ready).map_err(|_| {
            let log = fs::read_to_string(self.dir.path().join(LOG)).unwrap_or_default();
            let hint = "its guest did not boot. Check the firmware and the kernel, and give it more memory";
            QEMU.failed(format_args!("{hint}. {}", log.lines().last().unwrap_or_default())).into()
        })
    }
}

/// Starts a new TPM in `dir`, with its control socket at `control` and its commands' at `swtpm.sock`.
pub fn start_swtpm(dir: &Path, control: &str) -> Result<Background> {
    let mut command = Background::command(SWTPM)?;
    command.args("socket --tpm2 --tpmstate dir=. --server type=unixio,path=swtpm.sock".split(' '));
    command.args(["--ctrl", &format!("type=unixio,path={control}")]);
    let mut swtpm =
        Background::start(&mut command, dir, "swtpm.log").map_err(|why| SWTPM.failed(why))?;
    let started = Instant::now();
    while with_short_path(&dir.join(control), |it| UnixStream::connect(it)).is_err() {
        if !matches!(swtpm.0.try_wait(), Ok(None)) || started.elapsed() > BOOT_TIME {
            return Err(SWTPM
                .failed(fs::read_to_string(dir.join("swtpm.log")).unwrap_or_default())
                .into());
        }
        thread::sleep(Duration::from_millis(2));
    }
    Ok(swtpm)
}

impl Background {
    fn command(tool: Tool) -> Result<Command> {
        let mut command = Command::new(SETPRIV.find()?);
        command.args(["--pdeathsig", "KILL", "--"]).arg(tool.find()?).stdin(Stdio::null());
        Ok(command)
    }

    /// Runs `command` in `dir`, where it writes to `log`.
    fn start(command: &mut Command, dir: &Path, log: &str) -> io::Result<Self> {
        let log = File::create(dir.join(log))?;
        command.current_dir(dir).stdout(Stdio::null()).stderr(log).spawn().map(Self)
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
